"""Limits, pauses and background work, as two workers of one journal meet them."""

import pytest

from memspool.events import Message, Origin, Turn
from memspool.journal.queue import streams
from memspool.journal.records.events import Appender
from support.command import run


@pytest.fixture
def two(make_bench, home, mem0):
    def make(**settings):
        home.use_mem0(mem0).configure(**settings)
        return make_bench(home), make_bench(home)

    return make


def add_history(bench, count):
    with bench.context.database.write() as tx:
        appender = Appender(tx, "default", "mem0", background=True)
        for n in range(count):
            appender.append(Origin(session_id=f"old{n}"), Turn((Message("user", f"old {n}"),)))


def hold(bench, stream):
    with bench.context.database.write() as tx:
        assert streams.acquire(tx, stream.id, "default", 15)


def test_concurrency_counts_every_workers_leases(two, mem0):
    first, second = two(max_concurrent_writes=2)
    for n in range(3):
        first.client.session(f"s{n}").sync_turn(f"turn {n}", "x")
    *held, last = first.due()
    for stream in held:
        hold(first, stream)
    assert second.run(last).delivered == 0
    second.advance(16)  # as if the first had died
    assert second.run(last).delivered == 1


def test_the_rate_holds_across_workers_and_spends_no_attempt(two, mem0):
    benches = two(max_writes_per_minute=1)
    for n in range(6):
        benches[0].client.session(f"s{n % 2}").sync_turn(f"turn {n}", "x")
    for minute in range(1, 7):
        for bench in benches:
            bench.sweep()
        assert len(mem0.requests) == minute
        for bench in benches:
            bench.advance(60)
    assert benches[0].attempts() == ["delivered"] * 6


def test_history_leaves_slots_free_and_under_a_limit_goes_last(two, home, mem0):
    first, second = two()
    add_history(first, 6)
    first.client.session("s").sync_turn("live", "x")
    live, *old = first.due()
    for stream in old[:4]:
        hold(first, stream)
    assert [second.run(stream).delivered for stream in (old[4], live)] == [0, 1]

    home.configure(max_concurrent_writes=5)
    second.advance(16)
    second.client.session("s").sync_turn("live again", "x")
    second.due()
    assert [second.run(stream).delivered for stream in (old[4], live, old[4])] == [0, 1, 1]


def test_pause_and_resume(bench, home, mem0):
    session = bench.client.session("s")
    session.sync_turn("The cat is called Miso", "x")
    session.sync_turn("two", "x")
    mem0.fault = lambda request: run(home, "pause") and None
    [stream] = bench.due()
    assert bench.run(stream).delivered == 1
    mem0.fault = lambda request: None
    assert (bench.due(), bench.run(stream).delivered, bench.client.flush(600)) == ([], 0, False)

    bench.serve()
    assert "paused" in session.call_tool("mem0_add", {"content": "Tea"})["result"]
    assert "Miso" in str(session.call_tool("mem0_search", {"query": "cat"}))
    assert "memspool resume" in run(home, "status", code=1).stdout
    assert "delivering again" in run(home, "resume").stdout
    assert bench.client.flush(60)
    assert sorted(mem0.texts()) == ["Tea", "The cat is called Miso", "two"]
    assert "not paused" in run(home, "resume").stdout


def test_a_raised_rate_holds_at_once(two, home, mem0):
    bench, _ = two(max_writes_per_minute=0.1)
    for text in ("one", "two"):
        bench.client.session("s").sync_turn(text, "x")
    bench.sweep()
    assert mem0.texts() == ["one"]
    home.configure(max_writes_per_minute=6000)
    bench.sweep()
    assert mem0.texts() == ["one", "two"]
