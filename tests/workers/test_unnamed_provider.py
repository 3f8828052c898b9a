"""An agent whose home has only the fleet's URLs."""

import pytest


@pytest.fixture
def homes(postgres, make_home, mem0):
    url = postgres.database()
    agent, worker = (make_home(name) for name in ("agent", "worker"))
    for home in (agent, worker):
        home.configure(database_url=url, autostart=False)
    return agent, worker.use_mem0(mem0)


@pytest.mark.parametrize("first", ["agent", "worker"])
def test_it_writes_to_the_workers_provider(homes, make_bench, mem0, first):
    agent, worker = homes
    early = agent.client() if first == "agent" else None
    bench = make_bench(worker)
    client = early or agent.client()
    client.session("s").sync_turn("Likes figs", "Noted")
    assert bench.drain()
    assert mem0.texts() == ["Likes figs"]
    assert "mem0_search" in [tool["name"] for tool in client.tools()]
    assert not worker.store.exists()


def test_what_it_wrote_before_any_worker_ran_is_held_and_can_be_replayed(homes, make_bench, mem0):
    agent, worker = homes
    client = agent.client()
    client.session("s").sync_turn("Likes figs", "Noted")
    bench = make_bench(worker)
    bench.sweep()
    assert not worker.store.exists()
    assert "memspool switch mem0 --replay" in str(client.status()["problems"])
    client.switch("mem0", replay=True)
    bench.sweep()
    assert mem0.texts() == ["Likes figs"]
