"""The clock goes back an hour, and no wait gets longer for it."""

import pytest

from memspool.journal.queue import jobs, streams, workers
from support.queue import next_batch
from support.server import Reply

HOUR = 3600


def sweep_after(bench, seconds):
    bench.due()  # a worker's heartbeat is such a write
    bench.advance(seconds)
    bench.sweep()


@pytest.mark.parametrize("sessions", [1, 3], ids=["back-off", "breaker"])
@pytest.mark.parametrize("flush", [True, False])
def test_after_a_503(bench, mem0, sessions, flush):
    with mem0.outage():
        for number in range(sessions):
            bench.client.session(f"s{number}").sync_turn("one", "x")
        bench.sweep()
    bench.advance(-HOUR)
    if flush:
        bench.client.flush(0)
    sweep_after(bench, 0 if flush else 16)
    assert mem0.texts() == ["one"] * sessions


def test_a_turn_that_no_worker_has_seen(bench, mem0):
    bench.client.session("s").sync_turn("one", "x")
    bench.advance(-HOUR)
    bench.sweep()
    assert mem0.texts() == ["one"]


def test_retry_after_is_neither_lengthened_nor_cut_short(bench, mem0):
    mem0.fail(Reply(429, headers={"Retry-After": "120"}))
    bench.client.session("s").sync_turn("one", "x")
    bench.sweep()
    bench.advance(-HOUR)
    bench.client.flush(0)
    sweep_after(bench, 60)
    assert mem0.texts() == []
    sweep_after(bench, 61)
    assert mem0.texts() == ["one"]


def test_a_lease_and_a_ring_last_as_long_as_before(bench, mem0):
    for session in "st":
        bench.client.session(session).sync_turn(session, "x")
    leased, notified = bench.due()
    with bench.context.database.write() as tx:
        lease = streams.acquire(tx, leased.id, "default", 100)
        [job] = next_batch(tx, lease)
        jobs.begin(tx, lease, [job.id], job.batch_key)
        streams.claim(tx, [notified])
    bench.advance(-HOUR)
    sweep_after(bench, 3)
    assert mem0.texts() == ["t"]
    bench.advance(100)
    assert leased.id in [stream.id for stream in bench.due()]


def test_a_rate_limit(bench, home, mem0):
    home.configure(max_writes_per_minute=6)
    bench.client.session("s").sync_turn("one", "x")
    bench.sweep()
    bench.advance(-HOUR)
    bench.client.session("t").sync_turn("two", "x")
    sweep_after(bench, 11)
    assert mem0.texts() == ["one", "two"]


def test_an_idle_session_gets_its_end(bench, home):
    home.configure(session_idle_seconds=100)
    bench.client.session("s").sync_turn("one", "x")
    bench.advance(-HOUR)
    sweep_after(bench, 50)
    assert home.kinds() == ["sync_turn"]
    sweep_after(bench, 51)
    assert home.kinds() == ["sync_turn", "session_end"]


def test_a_silent_worker_is_missed(bench):
    with bench.context.database.write() as tx:
        workers.beat(tx, "gone", "default", 0)
    bench.advance(-HOUR)
    assert bench.client.status()["workers"]
    bench.advance(13)
    assert bench.client.status()["workers"] == []


def test_an_earlier_success_is_no_strike_during_an_outage(bench, mem0):
    bench.client.session("s").sync_turn("one", "x")
    bench.sweep()
    bench.advance(-HOUR)
    with mem0.outage():
        bench.client.session("s").sync_turn("two", "x")
        for _ in range(15):
            sweep_after(bench, 16)
    assert bench.drain()
    assert mem0.texts() == ["one", "two"]
