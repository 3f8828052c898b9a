"""On PostgreSQL, deliveries and agents' writes wait for no lock of the whole profile."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from memspool.events import Kind
from memspool.journal.queue import streams
from memspool.tasks.delivery import deliver_due
from support.link import Link
from support.waiting import until


@pytest.fixture
def home(postgres, make_home, mem0):
    home = make_home("fleet")
    home.database_url = postgres.journal()
    return home.use_mem0(mem0).configure(database_url=home.database_url)


def queue_turns(bench, count):
    for n in range(count):
        bench.client.session(f"s{n}").sync_turn(f"turn {n}", "x")
    return bench.due()


def fill_slot(bench):
    return deliver_due(bench.context, "mem0", Kind.TURN, "task", threading.Event(), several=True)


def test_a_task_passes_over_a_locked_stream_and_delivers_the_rest(bench, make_bench, home, mem0):
    first, *_ = queue_turns(bench, 3)
    with make_bench(home).context.database.write(lock="records") as tx:
        assert streams.acquire(tx, first.id, "default", 15)
        while len(mem0.texts()) < 2:
            assert fill_slot(bench).delivered
        assert not fill_slot(bench).delivered


def test_workers_that_take_streams_together_deliver_each_once(make_bench, home, mem0):
    workers = [make_bench(home) for _ in range(3)]
    queue_turns(workers[0], 60)

    def work(bench):
        return [job for report in iter(lambda: fill_slot(bench).jobs, []) for job in report]

    with ThreadPoolExecutor(12) as pool:
        jobs = [job for delivered in pool.map(work, workers * 4) for job in delivered]
    assert (len(jobs), len(set(jobs)), len(mem0.texts())) == (60, 60, 60)


def test_forgetting_keeps_deliveries_out_and_lets_agents_write(bench, make_bench, home, mem0):
    queue_turns(bench, 1)
    with ThreadPoolExecutor(1) as pool:
        with make_bench(home).context.database.write():
            delivery = pool.submit(fill_slot, bench)
            until(lambda: home.raw_sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
            bench.client.session("t").sync_turn("meanwhile", "x")
            assert (mem0.texts(), bench.client._runtime.spool.count()) == ([], 0)
        assert delivery.result().delivered == 1


def test_round_trips(postgres, make_bench, home, mem0):
    with Link(postgres.port, delay=0) as link:
        bench = make_bench(
            home.configure(
                database_url=link.url(home.database_url), recall_wait=0, first_recall_wait=0
            )
        )
        queue_turns(bench, 20)
        bench.context.database.clock = bench.client._runtime.database.clock = None

        def fewest(call):
            """The least of some calls, as a connection or a statement is prepared only once."""
            counts = []
            for _ in range(8):
                before = link.round_trips()
                call()
                counts.append(link.round_trips() - before)
            return min(counts)

        bench._beat()
        session = bench.client.session("new")
        assert fewest(lambda: session.sync_turn("The cat is called Miso", "x")) == 1
        assert fewest(lambda: session.prefetch("What happened in the third turn?")) <= 5
