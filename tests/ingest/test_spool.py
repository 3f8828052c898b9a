"""An agent whose PostgreSQL is out of reach."""

import fcntl
import os
import shutil
import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from memspool import JournalError
from memspool.ingest import spool
from support import postgres as database
from support.waiting import until
from support.wire import Wire


@pytest.fixture
def wire(postgres):
    with Wire(postgres.port) as wire:
        yield wire


@pytest.fixture
def agent(postgres, wire, make_home, mem0):
    """A home that reaches its journal through the wire. Its `sql` does not."""
    home = make_home("agent")
    home.database_url = postgres.journal()
    return home.use_mem0(mem0).configure(database_url=wire.url(home.database_url), autostart=False)


def spooled(home):
    return sorted(home.path.glob("memspool/spool/*.json"))


def talk(*texts):
    return [
        {"role": role, "content": content}
        for text in texts
        for role, content in (("user", text), ("assistant", "x"))
    ]


def test_every_kind_of_write_arrives_in_order_and_once_after_a_restart(
    agent, wire, mem0, make_bench
):
    with agent.client() as client:
        session = client.session("s", "ann")
        session.sync_turn("one", "x", key="1")
        wire.state = "down"
        session.sync_turn("one", "x", key="1")
        session.sync_turn("two", "x", talk("one", "two"))
        session.mirror("add", "user", "Port is 81")
        session.pre_compress(talk("one", "two", "three"))
    with agent.client() as client:
        session = client.session("s", "ann")
        assert "Memory" in session.system_prompt()
        assert session.prefetch("Which port?") == ""
        assert "error" in session.call_tool("mem0_search", {"query": "port"})
        session.mirror("replace", "user", "Port is 82", old_text="81")
        assert session.call_tool("mem0_add", {"content": "Tea"})["status"] == "queued"
        session.end(talk("one", "two", "three", "four"))
        assert not client.flush(0)
        assert (client.status()["spooled"], client.status()["healthy"]) == (7, False)
    assert {stat.S_IMODE(path.stat().st_mode) for path in spooled(agent)} == {0o600}
    [(back_at,)] = agent.sql("SELECT CAST(extract(epoch FROM now()) AS float8)")

    wire.state = "up"
    bench = make_bench(agent)
    until(lambda: not (agent.path / "memspool" / "spool").exists())
    assert " ".join(agent.kinds()) == (
        "sync_turn sync_turn mirror_write sync_turn pre_compress mirror_write call_tool "
        "sync_turn session_end"
    )
    assert agent.sql("SELECT MAX(created_at) FROM events")[0][0] < back_at
    assert bench.drain()
    assert sorted(mem0.texts("ann")) == ["Port is 82", "Tea", "four", "one", "three", "two"]
    assert "Port is 82" in bench.client.session("t", "ann").prefetch("Which port?")


def test_a_running_agent_forwards_by_itself_and_later_writes_wait_their_turn(agent, wire):
    session = agent.client().session("s")
    for n in range(30):
        wire.state = "down" if 5 <= n < 20 else "up"
        session.sync_turn(f"turn {n}", "x")
    until(lambda: not spooled(agent))
    assert agent.turns() == [[f"turn {n}", "x"] for n in range(30)]


def test_a_commit_whose_answer_was_lost_is_not_applied_again(agent, wire):
    client = agent.client()
    wire.lose_answer_to = b"Said once"
    client.session("s").sync_turn("Said once", "x")
    assert (len(spooled(agent)), len(agent.turns())) == (1, 1)
    wire.state = "up"
    until(lambda: not spooled(agent))
    assert agent.turns() == [["Said once", "x"]]


def test_a_server_that_stops_answering(agent, wire):
    session = agent.client().session("s")
    session.sync_turn("one", "x")
    wire.state = "frozen"
    session.sync_turn("two", "x")
    assert session.prefetch("one") == ""
    wire.state = "up"
    until(lambda: not spooled(agent))
    assert agent.turns() == [["one", "x"], ["two", "x"]]


def test_agents_and_a_clone_that_forward_together(agent, wire, make_home):
    wire.state = "down"
    with agent.client() as client:
        for n in range(50):
            client.session("s").sync_turn(f"turn {n}", "x")
    clone = make_home("profiles/clone")
    shutil.copytree(agent.path, clone.path, dirs_exist_ok=True)
    wire.state = "up"
    agents = [threading.Thread(target=home.client) for home in (agent, clone, agent)]
    for each in agents:
        each.start()
    until(lambda: not spooled(agent) and not spooled(clone))
    assert agent.turns() == [[f"turn {n}", "x"] for n in range(50)]
    assert agent.sql("SELECT DISTINCT profile FROM events") == [("default",)]


@pytest.mark.parametrize("more", [0, 25])
def test_a_refused_or_damaged_write_is_set_aside_and_holds_up_nothing(agent, wire, more):
    wire.state = "down"
    with agent.client() as client:
        session = client.session("s")
        for text in ("Likes tea", "Likes figs"):
            session.mirror("add", "user", text)
        session.mirror("remove", "user", old_text="Likes")
        session.sync_turn("torn", "x")
        for n in range(1 + more):
            session.sync_turn(f"turn {n}", "x")
    spooled(agent)[3].write_text('{"format": 1, "env')
    wire.state = "up"
    client = agent.client()
    until(lambda: not spooled(agent))
    assert agent.turns() == [[f"turn {n}", "x"] for n in range(1 + more)]
    assert agent.kinds().count("mirror_write") == 2
    assert len(list(agent.path.glob("memspool/spool-refused/*"))) == 2
    assert "refused: 2" in str(client.status()["problems"])


def test_a_wrong_password_loses_nothing_and_is_not_shown(agent, postgres, caplog):
    agent.configure(database_url=agent.database_url.replace(postgres.password, "not-the-password"))
    with agent.client() as client:
        client.session("s").sync_turn("kept", "x")
        said = f"{client.status()} {caplog.text}"
    assert "password authentication failed" in said
    assert "not-the-password" not in said
    agent.configure(database_url=agent.database_url).client()
    until(lambda: agent.turns() == [["kept", "x"]])


def test_writes_wait_for_an_upgrade_of_the_agent(agent):
    [(version,)] = agent.sql("SELECT version_num FROM alembic_version")
    agent.sql("UPDATE alembic_version SET version_num = '9999'")
    client = agent.client()
    client.session("s").sync_turn("kept", "x")
    with pytest.raises(JournalError, match="upgrade Memspool"):
        client.status()
    agent.sql("UPDATE alembic_version SET version_num = ?", version)
    until(lambda: agent.turns() == [["kept", "x"]])


def test_with_no_spool_either_the_write_raises(agent, wire):
    wire.state = "down"
    (agent.path / "memspool").write_text("in the way")
    with pytest.raises(JournalError, match=r"spool .* cannot be written"):
        agent.client().session("s").sync_turn("one", "x")
    (agent.path / "memspool").unlink()
    assert database.sql(agent.database_url, "SELECT COUNT(*) FROM events") == [(0,)]


def test_a_worker_waits_out_an_outage_to_record_a_delivery(agent, wire, mem0, make_bench):
    bench = make_bench(agent)
    bench.client.session("s").sync_turn("one", "x")
    mending = threading.Timer(0.5, setattr, [wire, "state", "up"])
    mem0.fault = lambda request: setattr(wire, "state", "down") or mending.start()
    assert [report.delivered for report in bench.sweep()] == [1]
    assert bench.attempts() == ["delivered"]


def test_a_write_lock_that_memspool_itself_keeps_costs_no_turn(offline, home):
    """As `forget` does on SQLite, while it rewrites a large file."""
    offline.session("s").sync_turn("The cat is called Miso", "x")
    with home.client()._runtime.database.write():
        offline.session("s").sync_turn("two", "x")
        assert len(spooled(home)) == (0 if home.database_url else 1)
        assert "Miso" in offline.session("t").prefetch("What is the cat called?")
    until(lambda: home.turns()[1:] == [["two", "x"]])


def test_many_threads_spool_at_once_as_it_is_being_forwarded(agent, wire):
    client = agent.client()

    def talk(name):
        for n in range(4):
            client.session(str(name)).sync_turn(f"{name} {n}", "x")

    wire.state = "down"
    with ThreadPoolExecutor(32) as pool:
        talking = pool.map(talk, range(32))
        until(lambda: len(spooled(agent)) >= 32)
        wire.state = "up"
        list(talking)
    until(lambda: not spooled(agent))
    said = [asked.split() for asked, _ in agent.turns()]
    for name in range(32):
        assert [n for who, n in said if who == str(name)] == ["0", "1", "2", "3"]


def spool_turns(agent, wire, numbers):
    wire.state = "down"
    client = agent.client()
    for n in numbers:
        client.session("s").sync_turn(f"turn {n}", "x")
    return client


def test_a_write_behind_a_long_spool_neither_lists_nor_forwards_it(agent, wire, monkeypatch):
    client = spool_turns(agent, wire, range(30))
    monkeypatch.setattr(client._runtime.outbox, "start", lambda: None)
    client.close()
    wire.state = "up"
    listers, names = [], spool._names
    monkeypatch.setattr(
        spool, "_names", lambda path: listers.append(threading.current_thread()) or names(path)
    )
    client.session("s").sync_turn("turn 30", "x")
    assert threading.current_thread() not in listers
    assert client._runtime.outbox.forward()
    assert agent.turns() == [[f"turn {n}", "x"] for n in range(31)]


def test_a_listing_that_misses_a_new_write_does_not_reorder_it(agent, wire, monkeypatch):
    """A directory that grows while it is read may show a later file, and not an earlier one."""
    client = spool_turns(agent, wire, range(3))
    client.close()
    missed, listdir = [spooled(agent)[1].name], os.listdir

    def torn(path):
        hidden = missed.pop() if missed else None
        return [name for name in listdir(path) if name != hidden]

    monkeypatch.setattr(os, "listdir", torn)
    assert client._runtime.spool.names() == [path.name for path in spooled(agent)]


def test_an_agent_that_froze_with_the_spools_lock_costs_no_turn(agent, wire):
    client = spool_turns(agent, wire, range(1))
    with (agent.path / "memspool" / "spool.lock").open("rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        client.session("s").sync_turn("turn 1", "x")
    wire.state = "up"
    until(lambda: not spooled(agent))
    assert agent.turns() == [["turn 0", "x"], ["turn 1", "x"]]
