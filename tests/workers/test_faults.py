"""Real workers and a real Redis, killed and frozen on the way."""

import os
import signal
import sqlite3
import threading
from contextlib import closing

import psutil
import pytest

from support.server import LOSE_REPLY
from support.waiting import until

QUICK = {"lease_seconds": 1.5, "settle_seconds": 0.3}


def test_fifty_turns_through_every_fault_arrive_once_and_in_order(home, mem0, transport):
    client = home.use_mem0(mem0).configure(**QUICK).client()
    session = client.session("s")
    turns = iter(range(50))

    def talk(count):
        for _ in range(count):
            n = next(turns)
            session.sync_turn(f"question {n}", f"answer {n}")

    talk(5)
    assert client.flush(60)
    assert client.status()["transport"] == transport

    mem0.fault = lambda request: 503
    talk(10)
    until(lambda: len(mem0.requests) >= 5 + 3)
    mem0.fault = lambda request: None
    assert client.flush(60)

    def kill_after_storing(request):
        mem0.fault = lambda request: None
        killed.append(home.kill_worker())
        return LOSE_REPLY

    killed = []
    mem0.fault = kill_after_storing
    talk(10)
    assert client.flush(60)
    assert home.worker_pid() != killed[0]

    mem0.fail(LOSE_REPLY, None, LOSE_REPLY, None, LOSE_REPLY)
    talk(10)
    assert client.flush(60)

    talk(5)
    if transport == "redis":
        home.redis_process().kill()
    talk(10)
    session.end()
    assert client.flush(60)

    assert mem0.said() == [f"{side} {n}" for n in range(50) for side in ("question", "answer")]
    assert home.sql("SELECT COUNT(*) >= 4 FROM attempts WHERE outcome = 'unknown'") == [(1,)]
    status = client.status()
    assert (status["delivered"], status["dead"], status["healthy"]) == (51, 0, True)
    assert "question" not in (home.path / "memspool" / "stack.log").read_text()


def test_a_hung_call_and_a_killed_worker(home, mem0):
    mem0.fault = lambda request: mem0.hang()
    client = home.use_mem0(mem0).configure(**QUICK).client()
    for text in ("one", "two", "three"):
        client.session("s").sync_turn(text, "x")
    until(lambda: mem0.requests)
    mem0.fault = lambda request: None
    home.kill_worker()
    assert client.flush(60)
    assert mem0.texts() == ["one", "two", "three"]


@pytest.mark.slow
def test_a_slow_call_keeps_its_lease_and_a_frozen_worker_loses_it(home, mem0):
    release = threading.Event()
    mem0.fault = lambda request: release.wait(60) and None
    client = home.use_mem0(mem0).configure(autostart=False, **QUICK).client()
    for text in ("one", "two"):
        client.session("s").sync_turn(text, "x")
    first = home.spawn("worker")
    until(lambda: mem0.requests)
    home.spawn("worker")
    [(expiry,)] = home.sql("SELECT lease_until FROM streams")
    until(lambda: home.sql("SELECT lease_until FROM streams")[0][0] > expiry + 2)
    until(lambda: len(client.status()["workers"]) == 2)
    assert len(mem0.requests) == 1

    with client._runtime.database.write():  # so that it does not freeze with the write lock
        first.send_signal(signal.SIGSTOP)
        until(lambda: psutil.Process(first.pid).status() == psutil.STATUS_STOPPED)
    release.set()
    try:
        assert client.flush(60)
    finally:
        first.send_signal(signal.SIGCONT)
    until(lambda: "went to another worker" in (home.path / "spawned.log").read_text())
    assert mem0.texts() == ["one", "two"]


def test_no_backlog_delays_hooks_tools_or_recall(home, mem0, transport):
    mem0.plant("The cat is called Miso")
    mem0.fault = lambda request: mem0.hang() if request.is_write else None
    client = home.use_mem0(mem0).configure(first_recall_wait=60, tool_wait=60).client()
    for n in range(40):
        session = client.session(f"s{n}", f"u{n}")
        session.sync_turn("hello", "x")
        session.mirror("add", "user", "stuck")
        session.end()
    until(lambda: len(mem0.requests) == 8 + 8)  # every slot for writes

    session = client.session("new")
    assert "Miso" in session.prefetch("cat")
    assert session.call_tool("mem0_search", {"query": "cat"})["count"] == 1


def test_a_provider_that_comes_up_later_and_a_url_that_is_mended(home, make_mem0):
    mem0 = make_mem0(start=False)
    client = home.use_mem0(mem0).client()
    session = client.session("s")
    session.sync_turn("one", "x")
    assert "cannot be reached" in until(lambda: client.status()["last_error"])
    assert "cannot be reached" in session.call_tool("mem0_search", {"query": "one"})["error"]
    pid = home.worker_pid()
    mem0.start()
    until(lambda: mem0.texts() == ["one"])
    assert session.call_tool("mem0_search", {"query": "one"})["count"] == 1

    home.use_mem0(mem0, host=f"{mem0.url}/wrong")
    session.sync_turn("two", "x")
    until(lambda: "Work is held: Mem0 answered 404" in str(client.status()["problems"]))
    home.use_mem0(mem0)
    until(lambda: not client.status()["pending"])
    assert (mem0.texts(), home.worker_pid()) == (["one", "two"], pid)


def test_a_store_held_by_another_process(home):
    client = home.client()
    session = client.session("s")
    assert session.call_tool("fact_store", {"action": "list"})["count"] == 0
    with closing(sqlite3.connect(home.store, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        session.mirror("add", "user", "Tea, no sugar")
        assert "locked" in until(lambda: client.status()["last_error"])
    assert "error" not in session.call_tool(
        "fact_store", {"action": "add", "content": "Tea, no sugar"}
    )
    assert client.flush(60)
    assert home.facts() == ["Tea, no sugar"]


@pytest.mark.slow
@pytest.mark.parametrize("shared_redis", [False, True])
@pytest.mark.parametrize("isolated", [False, True])
def test_a_local_store_has_one_owner_among_two_workers(home, request, shared_redis, isolated):
    if shared_redis:
        home.configure(redis_url=request.getfixturevalue("redis_server")[1])
    client = home.configure(autostart=False, tool_wait=60, isolate_users=isolated).client()
    store = home.store.with_suffix(".private.db") if isolated else home.store
    workers = [psutil.Process(home.spawn("worker").pid) for _ in range(2)]
    until(lambda: len(client.status()["workers"]) == 2)

    def use_the_store(text):
        for n in range(5):
            session = client.session("s", f"u{n}")
            session.call_tool("fact_store", {"action": "add", "content": f"{text} {n}"})
            found = session.call_tool("fact_store", {"action": "search", "query": text})
            assert found["count"] == (1 if isolated else n + 1)

    use_the_store("apples")
    everyone = [psutil.Process(os.getpid()), *workers]
    [owner] = [p for p in everyone if str(store) in {file.path for file in p.open_files()}]
    assert owner in workers
    owner.kill()
    use_the_store("pears")


def test_one_process_and_one_worker_serve_two_profiles(make_home, make_mem0):
    homes, fakes = {}, {}
    for name in "ab":
        fakes[name] = make_mem0()
        fakes[name].key = f"key-of-{name}"
        homes[name] = make_home(f"profiles/{name}").use_mem0(fakes[name]).configure(autostart=False)
        homes[name].write(".env", f"MEM0_API_KEY=key-of-{name}")
    homes["a"].spawn("worker", "--home", str(homes["b"].path))
    for name, home in homes.items():
        home.client().session("s").sync_turn(f"for {name}", "x")
    for name, home in homes.items():
        assert home.client().flush(60)
        assert fakes[name].texts() == [f"for {name}"]
    assert homes["a"].worker_pid() == homes["b"].worker_pid()
