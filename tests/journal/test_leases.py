"""Fencing, and what follows when a worker dies with a lease in hand."""

import pytest

from memspool.journal.queue import jobs, streams
from memspool.journal.queue.streams import LeaseLost
from support.queue import next_batch


def take(bench):
    [stream] = bench.due()
    with bench.context.database.write() as tx:
        lease = streams.acquire(tx, stream.id, "default", 15)
        [job] = next_batch(tx, lease)
        jobs.begin(tx, lease, [job.id], job.batch_key)
    return stream, lease


def test_a_leased_stream_has_one_worker_until_the_lease_ends(bench, mem0):
    bench.client.session("s").sync_turn("one", "x")
    stream, lease = take(bench)
    bench.advance(10)
    with bench.context.database.write() as tx:
        assert streams.renew(tx, lease, 15)
    bench.advance(10)
    assert bench.due() == []
    assert bench.run(stream).delivered == 0
    assert mem0.requests == []

    bench.advance(6)
    assert bench.drain()
    assert bench.attempts() == ["unknown", "delivered"]
    with pytest.raises(LeaseLost), bench.context.database.write() as tx:
        streams.fence(tx, lease, 15)


def test_a_worker_that_lost_its_lease_records_nothing(bench, mem0):
    def overtaken(request):
        mem0.fault = lambda request: None
        bench.advance(16)
        assert bench.drain()
        return 422

    mem0.fault = overtaken
    bench.client.session("s").sync_turn("one", "x")
    [report] = bench.sweep()
    assert report.error is None
    assert bench.attempts() == ["unknown", "delivered"]
    assert bench.client.status()["dead"] == 0


def test_an_event_that_comes_during_a_delivery_is_not_missed(bench, mem0):
    def meanwhile(request):
        mem0.fault = lambda request: None
        bench.client.session("s").sync_turn("two", "x")

    mem0.fault = meanwhile
    bench.client.session("s").sync_turn("one", "x")
    assert bench.drain(rounds=3)
    assert mem0.texts() == ["one", "two"]


def test_an_idempotent_provider_is_resent_to_without_settling(make_bench, home):
    bench = make_bench(home.configure(settle_seconds=3600))
    bench.client.session("s").mirror("add", "user", "Tea, no sugar")
    take(bench)
    assert bench.drain(rounds=6)
    assert home.facts() == ["Tea, no sugar"]
