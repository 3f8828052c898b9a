"""The metrics, as Prometheus's own parser reads them."""

import threading
from contextlib import contextmanager

import pytest
from prometheus_client import generate_latest

from memspool.errors import JournalError, MemspoolError
from memspool.events import Message, Origin, Turn
from memspool.history.prune import prune
from memspool.journal.queue import providers
from memspool.journal.records.events import Appender
from memspool.workers.monitoring.endpoint import Endpoint, listen
from memspool.workers.monitoring.metrics import JournalMetrics
from support.monitor import Samples, fetch

TURN = Turn((Message("user", "question"),))


def collector(*benches):
    return JournalMetrics([(bench.context.database, bench.context.profile) for bench in benches])


def scrape(*benches):
    return Samples(generate_latest(collector(*benches)).decode())


def test_an_outage_shows_as_backlog_age_and_breaker_and_afterwards_as_lag(bench, mem0):
    assert scrape(bench)("backlog_jobs", profile="default", provider="mem0") == 0
    for n in range(4):
        bench.client.session(f"s{n % 3}").sync_turn(f"private question {n}", "private answer")
    with mem0.outage():
        bench.sweep()
    bench.advance(1000)
    during = scrape(bench)
    assert during("backlog_jobs") == 4
    assert 1000 <= during("oldest_pending_seconds") < 1200
    assert (during("breaker_state", state="open"), during("breaker_state", state="closed")) == (
        1,
        0,
    )
    assert during("delivery_failures_total") == 3
    assert "private" not in str(during.all)

    assert bench.drain()
    after = scrape(bench)
    assert (after("backlog_jobs"), after("oldest_pending_seconds")) == (0, 0)
    assert after("breaker_state", state="closed") == 1
    assert after("delivery_lag_seconds_bucket", le="300.0") == 0
    assert after("delivery_lag_seconds_bucket", le="1800.0") == 4
    assert after("delivery_lag_seconds_count") == 4
    assert 4000 <= after("delivery_lag_seconds_sum") < 4 * 1800


def test_dead_letters_a_held_provider_and_a_pause_show(bench, mem0):
    mem0.fail(422, 401)
    for text in ("rejected", "held"):
        bench.client.session("s").sync_turn(text, "x")
        bench.sweep()
    assert scrape(bench)("paused") == 0
    with bench.context.database.write() as tx:
        providers.pause(tx, "default")
    metric = scrape(bench)
    assert (metric("dead_letters"), metric("backlog_jobs"), metric("paused")) == (1, 1, 1)
    assert metric("breaker_state", state="held") == 1


def test_counters_outlive_a_prune(bench, mem0):
    mem0.fail(503)
    bench.client.session("s").sync_turn("question", "answer")
    bench.client.session("s").end()
    assert bench.drain()
    before = scrape(bench)
    bench.advance(2 * 86400)
    assert prune(bench.client._runtime, "1d")["turns"] == 1
    after = scrape(bench)
    for name, value in {"delivery_lag_seconds_count": 2, "delivery_failures_total": 1}.items():
        assert before(name) == after(name) == value


def test_an_imported_turn_waits_from_its_import_on(bench):
    with bench.context.database.write() as tx:
        appender = Appender(tx, "default", "mem0", at=tx.now - 10**8, background=True)
        appender.append(Origin(session_id="old"), TURN)
    assert scrape(bench)("backlog_jobs") == 1
    assert scrape(bench)("oldest_pending_seconds") < 1000
    assert bench.drain()
    assert 0 < scrape(bench)("delivery_lag_seconds_sum") < 1000


def test_cache_lookups_are_counted_with_no_commit_of_their_own(make_bench, home, mem0, monkeypatch):
    bench = make_bench(home.use_mem0(mem0).configure(recall_wait=60))
    mem0.plant("The cat is called Miso")
    session = bench.client.session("s")
    database, commits = bench.client._runtime.database, []
    write = database.write
    monkeypatch.setattr(database, "write", lambda **how: commits.append(how) or write(**how))

    assert bench.client.session("early").prefetch("cat") == ""  # no worker yet
    assert commits == []
    bench.serve(deliveries=False)
    assert "Miso" in session.prefetch("cat")
    mem0.fault = lambda request: 503
    assert "Miso" in session.prefetch("the cat again")
    session.sync_turn("question", "answer")

    assert len(commits) == 3  # two requests to the provider, and the turn
    metric = scrape(bench)
    assert [metric("cache_lookups_total", result=r) for r in ("miss", "fresh", "hit")] == [1, 1, 1]


def test_a_profile_that_nobody_serves_is_reported(bench):
    with bench.context.database.write() as tx:
        Appender(tx, 'wo"rk\n', "honcho").append(Origin(session_id="s"), TURN)
    bench.serve(deliveries=False)
    metric = scrape(bench)
    assert metric("backlog_jobs", profile='wo"rk\n', provider="honcho") == 1
    assert metric("backlog_jobs", profile="default") == 0
    assert (metric("workers", profile='wo"rk\n'), metric("workers", profile="default")) == (0, 1)


@pytest.mark.sqlite
def test_two_journals_with_one_profile_name_give_distinct_series(bench, make_bench, make_home):
    other = make_bench(make_home("other"))
    other.client.session("s").sync_turn("question", "answer")
    metric = scrape(bench, other)
    assert metric("backlog_jobs", profile="default") == 0
    assert metric("backlog_jobs", profile=f"default@{other.context.database.id[:8]}") == 1


def test_a_journal_out_of_reach_is_a_metric_too(bench, monkeypatch):
    @contextmanager
    def fails():
        raise JournalError("the server is down")
        yield

    assert scrape(bench)("journal_up") == 1
    monkeypatch.setattr(bench.context.database, "read", fails)
    assert [(s.name, s.value) for s in scrape(bench).all] == [("memspool_journal_up", 0)]


def test_the_endpoint_serves_metrics_and_says_why_a_check_fails(bench):
    problems = []
    with Endpoint(listen("127.0.0.1", 0), collector(bench), {"/readyz": problems.copy}) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        port = server.socket.getsockname()[1]
        try:
            assert Samples(fetch(port, "/metrics").text)("journal_up") == 1
            assert fetch(port, "/readyz").status_code == 200
            problems.append("no broker")
            reply = fetch(port, "/readyz")
            assert (reply.status_code, reply.text) == (503, "no broker\n")
            assert fetch(port, "/other").status_code == 404
            with pytest.raises(MemspoolError, match=f"port {port} .*in use; choose another"):
                listen("127.0.0.1", port)
        finally:
            server.shutdown()
