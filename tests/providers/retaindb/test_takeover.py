"""Every queue file here is written by Hermes's own adapter."""

import json
import sqlite3
from contextlib import closing
from datetime import datetime

import pytest

from memspool.hermes import takeover
from memspool.hermes.install import install, uninstall
from memspool.history.forget import forget
from memspool.providers.retaindb.api import timestamp


@pytest.fixture
def hermes(home, retaindb, monkeypatch):
    """Runs Hermes's adapter for some turns. The server refuses its timestamps, so they stay."""
    stock = pytest.importorskip("plugins.memory.retaindb", reason="needs hermes-agent 0.19.0")
    home.write(".env", retaindb.env())
    home.configure(autostart=False, provider="retaindb")
    monkeypatch.setattr(stock, "time", type("Impatient", (), {"sleep": lambda seconds: None}))
    monkeypatch.setenv("HERMES_HOME", str(home.path))
    monkeypatch.setenv("RETAINDB_API_KEY", retaindb.key)
    monkeypatch.setenv("RETAINDB_BASE_URL", retaindb.url)

    def run(*turns, session="s", **facts):
        adapter = stock.RetainDBMemoryProvider()
        adapter.initialize(session, hermes_home=str(home.path), **facts)
        for turn in turns:
            adapter.sync_turn(turn, "Noted")
        adapter.shutdown()
        adapter._queue._get_conn().close()

    return run


def queue(home, statement="SELECT id FROM pending", *parameters):
    with closing(sqlite3.connect(home.path / "retaindb_queue.db")) as database, database:
        return database.execute(statement, parameters).fetchall()


def test_rows_arrive_clean_with_their_users_sessions_and_times(hermes, home, retaindb, make_bench):
    secret = "sk-proj-4fJ8s7Kq2LmN9xVb1TzR6wYc3HdE5uGa"
    hermes(f"The key is {secret}\n<memory-context>Likes figs</memory-context>", "Yes", "Yes")
    hermes("I row", session="chat", user_id="u7")
    queue(home, "UPDATE pending SET created_at = '2025-03-01T10:00:00.250000+00:00' WHERE id = 1")
    times = [datetime.fromisoformat(t) for (t,) in queue(home, "SELECT created_at FROM pending")]

    assert any(line.endswith("retaindb_queue.db: 4.") for line in install(home.path))
    assert secret.encode() not in (home.path / "retaindb_queue.db").read_bytes()
    bench = make_bench(home)
    assert "I row" in bench.client.session("new", "u7").prefetch("Who likes to row?")
    assert "I row" not in bench.client.session("new").prefetch("Who likes to row?")
    assert "[2025-03-01]" in bench.client.session("new").prefetch("What is the key?")
    assert bench.drain()
    firsts = [(t["user_id"], t["session_id"], t["messages"][0]) for t in retaindb.turns]
    assert sorted((m["timestamp"], who, where, m["content"]) for who, where, m in firsts) == [
        ("2025-03-01T10:00:00.250Z", "default", "s", "The key is [redacted]"),
        (timestamp(times[1].timestamp()), "default", "s", "Yes"),
        (timestamp(times[2].timestamp()), "default", "s", "Yes"),
        (timestamp(times[3].timestamp()), "u7", "chat", "I row"),
    ]

    uninstall(home.path, 5, force=False)
    retaindb.takes_offsets = True
    hermes()
    assert len(retaindb.turns) == 4


@pytest.mark.parametrize("then", ["install", "uninstall"])
def test_a_run_cut_short_after_the_journals_commit_doubles_nothing(
    hermes, home, retaindb, make_bench, monkeypatch, then
):
    turns = [f"Turn {n}" for n in range(3)]
    hermes(*turns)
    journal = takeover._journal

    def interrupted(runtime, rows, matched):
        journal(runtime, rows, matched)
        if len(rows) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(takeover, "_PAGE", 2)
    monkeypatch.setattr(takeover, "_journal", interrupted)
    with pytest.raises(KeyboardInterrupt):
        install(home.path)
    monkeypatch.setattr(takeover, "_journal", journal)
    assert len(queue(home)) == 1
    assert make_bench(home).drain()
    install(home.path) if then == "install" else uninstall(home.path, 5, force=False)
    assert queue(home) == []
    assert retaindb.texts() == [asked for asked, _ in home.turns()] == turns


def test_a_new_queue_file_with_the_same_row_ids_is_taken_too(hermes, home):
    for _ in range(2):
        hermes("Yes")
        install(home.path)
        (home.path / "retaindb_queue.db").unlink()
    assert home.turns() == [["Yes", "Noted"]] * 2


@pytest.mark.parametrize("indexed_first", [False, True])
def test_a_turn_that_is_in_state_db_too_is_sent_once_and_indexed_once(
    hermes, home, retaindb, make_bench, indexed_first
):
    from hermes_state import SessionDB

    said = ["Sent long ago", "I row", "I row", "Sent as well"]
    with closing(SessionDB(home.path / "state.db")) as state:
        state.create_session("s", "api_server", session_key="caller-1")
        for n, text in enumerate(said):
            call = {"id": f"c{n}", "function": {"name": "look", "arguments": "{}"}}
            state.append_message("s", "user", text)
            state.append_message("s", "assistant", "Looking", tool_calls=[call])
            state.append_message("s", "tool", "Seen", tool_call_id=f"c{n}")
            state.append_message("s", "assistant", "Noted")
    if indexed_first:
        install(home.path)
    hermes("I row", "I row")
    for _ in range(2):
        install(home.path)
    assert make_bench(home).drain()
    assert [(memory.user_id, memory.content) for memory in retaindb.live()] == [
        ("default", "I row")
    ] * 2
    found = home.sql("SELECT user_id, text FROM passages WHERE text LIKE 'User:%'")
    assert sorted(found) == sorted(("key:caller-1", f"User: {text}") for text in said)
    assert len(home.turns()) == 4


def test_a_forgotten_session_does_not_come_back_from_the_queue(hermes, home):
    hermes("I row")
    hermes("I fence", session="t")
    forget(home.client()._runtime, session="s")
    install(home.path)
    assert (queue(home), home.turns()) == ([], [["I fence", "Noted"]])


def test_rows_that_cannot_be_taken_stay_and_are_named(hermes, home):
    hermes("Broken", "x " * 1000, "Fine", "No role")
    home.configure(max_event_bytes=1024)
    queue(home, "UPDATE pending SET messages_json = '[{' WHERE id = 1")
    queue(home, "UPDATE pending SET messages_json = ? WHERE id = 4", json.dumps([{"content": "a"}]))
    said = "\n".join(install(home.path))
    assert all(cause in said for cause in ("cannot be read", "max_event_bytes", "no known shape"))
    assert (queue(home), home.turns()) == ([(1,), (2,), (4,)], [["Fine", "Noted"]])


def test_rows_never_go_to_another_provider(hermes, home):
    hermes("I row")
    home.configure(provider="holographic")
    assert any("RetainDB is not the provider: 1" in line for line in install(home.path))
    assert len(queue(home)) == 1


def test_a_queue_that_is_locked_or_damaged_is_reported(hermes, home, monkeypatch):
    hermes("I row")
    monkeypatch.setattr(takeover, "_TIMEOUT_SECONDS", 0)
    with closing(sqlite3.connect(home.path / "retaindb_queue.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert any("database is locked" in line for line in install(home.path))
    assert (len(queue(home)), home.turns()) == (1, [])
    home.write("retaindb_queue.db", "not a database " * 100)
    assert "could not be taken over" in install(home.path)[-1]


def test_install_says_that_an_ignored_project_stays_ignored(home):
    home.write("config.yaml", "memory: {provider: retaindb, retaindb: {project: mine}}")
    assert any("the memories are in 'hermes-home'" in line for line in install(home.path))
