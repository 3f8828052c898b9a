"""How workers share models and indexing, and how many vectors they keep in memory."""

import json
import os
import signal

import pytest

from memspool.journal.search.vectors import Stored
from memspool.recall.meaning import probes
from support.embeddings import Indexing
from support.fleet import Fleet
from support.waiting import until

CAR, ASKED = "I drive a Skoda", "What car do I have?"


def test_one_model_serves_all_of_a_workers_profiles(make_home, make_bench, endpoint):
    settings = {"embedding_url": f"{endpoint.url}/v1", "embedding_wait": 60}
    benches = [make_bench(make_home(name).configure(**settings)).serve() for name in "ab"]
    indexing = Indexing(*benches)
    try:
        benches[0].client.session("s").sync_turn(CAR, "Noted.")
        assert all(bench.client.flush(index=True) for bench in benches)
        assert [CAR in b.client.session("new").prefetch(ASKED) for b in benches] == [True, False]
    finally:
        indexing.stop()
    assert endpoint.texts().count(probes.STATEMENTS[0]) == 1


def test_an_audience_that_was_dropped_from_memory_comes_back(home, serve, endpoint, monkeypatch):
    monkeypatch.setattr("memspool.workers.meaning.resident.MEMORY_BYTES", 6000)  # room for one
    monkeypatch.setattr("memspool.workers.meaning.resident._PAGE_ROWS", 3)
    bench = serve(home)
    for user in ("ann", "bob"):
        for text in (CAR, "The door is red"):
            bench.client.session("s", user).sync_turn(text, "Noted.")
    assert bench.client.flush(index=True)
    [indexer] = bench.indexing.server._indexers.values()
    for user in ("ann", "bob", "ann"):
        until(lambda user=user: CAR in bench.client.session("new", user).prefetch(ASKED))
        assert [audience.name for audience in indexer._resident._audiences] == [user]


def test_the_first_pass_by_signs_keeps_what_is_near():
    np = pytest.importorskip("numpy", "2", reason="needs pip install '.[semantic]'")
    from memspool.recall.meaning.nearest import VectorSet

    random = np.random.default_rng(0)
    vectors, query = random.normal(size=(20_000, 100)), random.normal(size=100)
    vectors[::1000] += query
    vectors = np.rint(vectors * 15).astype(np.int8)
    rows = [Stored(n, n, 0, 0, 0, "", "", None, row.tobytes()) for n, row in enumerate(vectors)]
    held = VectorSet()
    for start in range(0, len(rows), 700):
        held = held.plus(rows[start : start + 700])
    query = (query / np.linalg.norm(query)).astype(np.float32)
    exact = vectors @ query / np.linalg.norm(vectors, axis=1)
    found = held.nearest(query, 20)
    assert list(found) == np.argsort(-exact)[:20].tolist()
    assert list(found.values()) == pytest.approx(exact[list(found)], abs=1e-4)
    assert len(held.blocks) < 10


@pytest.mark.slow
def test_one_of_a_fleets_workers_indexes_and_another_takes_over(tmp_path, endpoint, with_redis):
    with Fleet(tmp_path / "fleet") as fleet:
        served = fleet.home("workers", "p", embedding_url=f"{endpoint.url}/v1")
        agent = fleet.home("agents", "p", embedding_wait=60, embedding_model="none").client()
        for _ in range(2):
            fleet.worker(served)
        until(lambda: endpoint.texts().count(probes.TRANSLATIONS[0][0]) == 2)
        for n in range(40):
            agent.session(f"s{n}").sync_turn(f"Ticket {n} is open", f"Closed {n}.")
        assert agent.flush(120, index=True)
        assert sum("Ticket" in text for text in endpoint.texts()) == 40

        [(state,)] = served.sql("SELECT value FROM meta WHERE name = 'index of p'")
        [indexing] = [each for each in fleet.workers if each.pid == json.loads(state)["pid"]]
        os.kill(indexing.pid, signal.SIGKILL)
        indexing.wait()
        agent.session("later").sync_turn(CAR, "Noted.")
        assert agent.flush(120, index=True)
        assert CAR in agent.session("new").prefetch(ASKED)
        assert CAR not in fleet.log.read_text()
