"""Real workers on PostgreSQL and Redis."""

import itertools
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from support.fleet import Fleet, calls
from support.waiting import until

pytestmark = pytest.mark.slow

SESSIONS = ("a", "b", "c", "d")


@pytest.fixture
def fleet(with_redis, tmp_path):
    with Fleet(tmp_path) as fleet:
        yield fleet


def staffed(client, count):
    until(lambda: len(client.status()["workers"]) == count)


def talk(client, stop):
    """Turns in four sessions and one changing entry, until `stop`. Returns what was accepted."""
    accepted = {name: [] for name in SESSIONS}
    client.session("a", "ann").mirror("add", "user", "Count is <0>")
    for n in itertools.count(1):
        for name in SESSIONS:
            client.session(name, "ann").sync_turn(f"{name} says {n}", "noted")
            accepted[name].append(f"{name} says {n}")
        client.session("a", "ann").mirror("replace", "user", f"Count is <{n}>", f"<{n - 1}>")
        if stop.wait(0.15):
            break
    return accepted


def test_nothing_is_lost_or_reordered_as_workers_and_servers_fail(fleet):
    quick = {"lease_seconds": 3, "settle_seconds": 1}
    homes, clients, providers = zip(*(fleet.mem0_profile(n, **quick) for n in "xy"), strict=True)
    workers = [fleet.worker(*homes) for _ in range(3)]  # which create the schema together
    for client in clients:
        staffed(client, 3)

    def flows():
        marks = [(provider, len(provider.adds) + 8) for provider in providers]
        until(lambda: all(len(provider.adds) >= mark for provider, mark in marks))

    @contextmanager
    def in_mid_call():
        """A worker that is waiting for the provider, which then stores what it was sent."""
        release, held = threading.Event(), []
        for provider in providers:
            provider.fault = lambda request: held.append(request) or (release.wait(60) and None)
        until(lambda: len(held) >= 2 * (len(SESSIONS) + 1))
        yield max((w for w in workers if w.poll() is None), key=lambda w: calls(w, *providers))
        for provider in providers:
            provider.fault = lambda request: None
        release.set()

    def abandoned():
        return homes[0].sql("SELECT COUNT(*) FROM attempts WHERE outcome = 'unknown'")[0][0]

    stop = threading.Event()
    with ThreadPoolExecutor() as pool:
        agents = [pool.submit(talk, client, stop) for client in clients]
        try:
            flows()
            with in_mid_call() as killed:
                killed.kill()
                killed.wait()
            until(abandoned)
            flows()

            with in_mid_call() as frozen:
                before = abandoned()
                frozen.send_signal(signal.SIGSTOP)
            until(lambda: abandoned() > before)
            flows()
            frozen.send_signal(signal.SIGCONT)
            until(lambda: "went to another worker" in fleet.log.read_text())

            fleet.redis.kill()
            fleet.redis.wait()
            until(lambda: "broker is out of reach" in fleet.log.read_text())
            fleet.start_redis()
            flows()

            fleet.postgres.kill()
            until(lambda: all(client.status()["spooled"] >= 10 for client in clients))
            fleet.postgres.start()
            flows()
        finally:
            stop.set()

    for agent, client, provider in zip(agents, clients, providers, strict=True):
        assert client.flush(120)
        for name, accepted in agent.result().items():
            assert [text for text in provider.said() if text.startswith(f"{name} ")] == accepted
        changes = [r.body["text"] for r, _ in provider.replies if r.method == "PUT"]
        assert list(dict.fromkeys(changes)) == [f"Count is <{n + 1}>" for n in range(len(accepted))]
        assert [text for text in provider.texts() if "Count" in text] == changes[-1:]
        assert {request.headers["x-api-key"] for request in provider.requests} == {provider.key}
        assert (client.status()["dead"], client.status()["spooled"]) == (0, 0)
    assert [worker.poll() for worker in workers if worker is not killed] == [None, None]
    for private in ("says", "the-key-of", fleet.postgres.password):
        assert private not in fleet.log.read_text()


def test_a_fleet_may_start_in_any_order(fleet):
    home, _, provider = fleet.mem0_profile("x", write_concurrency=3)
    fleet.postgres.kill()
    wrong = home.run("setup", "mem0", "--set", "api_key=not-the-key-at-all", code=1)
    assert "401" in wrong.stderr
    assert "it answers" in home.run("setup", "mem0", "--yes").stdout

    with closing(home.client()) as agent:  # which leaves its writes in the spool
        for n in range(6):
            agent.session(f"s{n}").sync_turn(f"turn {n}", "x")
    release, held = threading.Event(), []
    provider.fault = lambda request: held.append(request) or (release.wait(60) and None)
    worker = fleet.worker(home)
    until(lambda: "Waiting to start" in fleet.log.read_text())
    fleet.postgres.start()
    until(lambda: len(held) >= 3 and len(home.turns()) == 6)
    assert calls(worker, provider) == 3
    release.set()
    until(lambda: sorted(provider.texts()) == [f"turn {n}" for n in range(6)])

    home.configure(database_url=fleet.database_url.replace(fleet.postgres.password, "wrong"))
    assert "authentication failed" in home.run("worker", code=1).stderr


def test_a_hung_provider_starves_no_other_profile_and_sigterm_hands_over(fleet):
    quick = {"lease_seconds": 600, "settle_seconds": 0}
    stuck_home, stuck, hung = fleet.mem0_profile("stuck", **quick)
    well_home, well, slow = fleet.mem0_profile("well", **quick)
    hung.fault = lambda request: hung.hang()
    for n in range(60):
        stuck.session(f"s{n}").sync_turn(f"turn {n}", "x")
    worker = fleet.worker(stuck_home, well_home)
    until(lambda: len(hung.requests) == 8)
    well.session("s").sync_turn("one", "x")
    assert well.flush(60)

    release = threading.Event()
    slow.fault = lambda request: release.wait(60) and None
    for text in ("two", "three"):
        well.session("s").sync_turn(text, "x")
    until(lambda: len(slow.requests) == 2)
    worker.terminate()
    until(lambda: "Stopping" in fleet.log.read_text())
    release.set()
    assert worker.wait(60) == 0
    assert (slow.texts(), well.status()["pending"]) == (["one", "two"], 1)

    hung.fault = lambda request: None
    fleet.worker(stuck_home, well_home)  # which would have ten minutes to wait for a lease
    assert stuck.flush(60)
    assert well.flush(60)
    assert sorted(hung.texts()) == sorted(f"turn {n}" for n in range(60))
    assert slow.texts() == ["one", "two", "three"]


def test_limits_hold_across_workers_and_follow_the_settings(fleet):
    home, client, provider = fleet.mem0_profile("x", max_concurrent_writes=2)
    under_way, most = [], []

    def slowly(request):
        under_way.append(request)
        most.append(len(under_way))
        time.sleep(0.1)
        under_way.pop()

    provider.fault = slowly
    workers = [fleet.worker(home) for _ in range(2)]
    staffed(client, 2)
    for n in range(20):
        client.session(f"s{n}").sync_turn("hello", "x")
    assert client.flush(60)
    assert max(most) == 2

    provider.fault = lambda request: None
    home.configure(max_concurrent_writes=None, max_writes_per_minute=600)
    until(lambda: fleet.log.read_text().count("new settings") == len(workers))
    began = time.monotonic()
    for n in range(21):
        client.session(f"s{n}").sync_turn("hello", "x")
    assert client.flush(60)
    assert time.monotonic() - began >= 2  # only a broken limit makes it quicker


def test_a_local_store_has_one_owner_and_moves_only_when_told_to(fleet):
    here, there = (fleet.home(machine, "x") for machine in ("here", "there"))
    client = fleet.home("agent", "x").client()
    session = client.session("s")
    owner = fleet.worker(here)
    staffed(client, 1)
    heir, _ = (fleet.worker(home) for home in (here, there))
    staffed(client, 3)
    for n in range(10):
        client.session("s", f"u{n}").mirror("add", "memory", f"Fact {n}")
    assert client.flush(60)
    assert {record["pid"] for record in fleet.records() if "job" in record} == {owner.pid}
    assert fleet.listeners() == [1, 1, 3]  # each has a queue of its own

    owner.kill()  # the worker that shares its disk takes over
    owner.wait()
    session.mirror("add", "memory", "Fact 10")
    assert client.flush(60)
    assert "Fact 10" in str(session.call_tool("fact_store", {"action": "search", "query": "10"}))
    assert (len(here.facts()), there.store.exists()) == (11, False)
    until(lambda: fleet.listeners() == [1, 3])

    heir.kill()
    heir.wait()
    here.sql("UPDATE owners SET seen_at = seen_at - 60")
    shutil.copytree(here.path, there.path, dirs_exist_ok=True)
    session.mirror("add", "memory", "Fact 11")
    assert not client.flush(3)
    assert "The holographic store is on" in str(client.status()["problems"])
    (there.path / "memspool" / "holographic.takeover").touch()
    assert client.flush(60)
    assert len(there.facts()) == 12


def test_a_process_that_freezes_with_the_write_lock_loses_it(fleet):
    home = fleet.home("agent", "x")
    frozen = home.python(
        "import memspool, time\n"
        "with memspool.Client()._runtime.database.write(): print(flush=True); time.sleep(600)"
    )
    frozen.stdout.readline()
    client = home.client()
    client.session("s").sync_turn("one", "x")
    assert client._runtime.outbox.problem is None  # only applying it has to wait
    until(lambda: home.turns() == [["one", "x"]])
