"""The recall cache, on fakeredis and in the journal. `tests/workers` has a real Redis's outages."""

import fakeredis
import pytest
import redis

from memspool.events import Origin
from memspool.ingest import notifier
from memspool.providers.contract import Memory
from memspool.recall.cache import Answer
from support.waiting import until

URL = "unix:///nonexistent/redis.sock"  # never connected to


@pytest.fixture
def server(monkeypatch):
    """Every Redis client that this process makes talks to one fake server."""
    server = fakeredis.FakeServer()
    monkeypatch.setattr(redis.Redis, "from_url", lambda *_, **__: connect(server))
    monkeypatch.setattr(notifier, "notify", lambda *_: None)  # a bench finds its work by polling
    return server


@pytest.fixture
def cache(home, server):
    return cache_of(home, redis_url=URL)


@pytest.fixture(params=["redis", "journal"])
def either_cache(request, home, server):
    return cache_of(home, redis_url=URL if request.param == "redis" else None)


def connect(server):
    return fakeredis.FakeRedis(server=server)


def cache_of(home, **settings):
    return home.configure(autostart=False, **settings).client()._runtime.cache


def asker(user):
    return Origin(session_id="s", user_id=user)


def recent(cache, provider, user, epoch):
    with cache._database.read() as tx:
        return cache.recent(
            provider, asker(user), epoch, cache.in_journal(tx, provider, asker(user))
        )


def answer(request, epoch=0):
    return Answer(request, epoch, [Memory(f"Café {request}", str(request), standing=True)])


def test_the_ten_latest_answers_come_back_newest_first(either_cache):
    for request in [*range(10), 11, 10]:
        either_cache.add("mem0", asker("u1"), answer(request))
    assert recent(either_cache, "mem0", "u1", 0) == [answer(n) for n in range(11, 1, -1)]


def test_an_answer_is_for_one_provider_user_and_epoch(either_cache):
    either_cache.add("mem0", asker("u1"), answer(1))
    assert recent(either_cache, "mem0", "u1", 0) == [answer(1)]
    for other in [("honcho", "u1", 0), ("mem0", "u2", 0), ("mem0", "u1", 1)]:
        assert recent(either_cache, *other) == []


def test_a_key_expires_within_a_day_and_names_no_user(cache, server, home):
    cache.add("mem0", asker("someone@example.com"), answer(1))
    [key] = connect(server).keys()
    assert b"someone" not in key
    assert 0 < connect(server).ttl(key) <= 24 * 3600
    assert home.sql("SELECT * FROM recall_cache") == []


def test_a_purge_spares_other_homes(cache, server, make_home):
    other = cache_of(make_home("other"), redis_url=URL, profile="other")
    for each in (cache, other):
        each.add("mem0", asker("u1"), answer(1))
    assert cache.purge()
    assert recent(cache, "mem0", "u1", 0) == []
    assert recent(other, "mem0", "u1", 0) == [answer(1)]


def test_the_journal_takes_answers_while_redis_is_down(cache, server):
    cache.add("mem0", asker("u1"), answer(1))
    server.connected = False
    cache.add("mem0", asker("u1"), answer(2))
    assert recent(cache, "mem0", "u1", 0) == [answer(2)]
    assert not cache.redis_answers()
    assert not cache.purge()
    server.connected = True
    assert recent(cache, "mem0", "u1", 0) == [answer(2), answer(1)]


def test_the_cache_is_in_redis_and_a_removal_empties_it(server, make_bench, home, mem0):
    bench = make_bench(home.use_mem0(mem0).configure(redis_url=URL, first_recall_wait=60))
    client = bench.serve().client
    client.session("s").mirror("add", "user", "Editor is nano")
    assert client.flush(60)
    assert "nano" in client.session("s").prefetch("editor")
    stored = connect(server)
    [key] = stored.keys("memspool:recall:*")
    assert b"nano" in stored.lindex(key, 0)
    assert stored.ttl(key) > 0
    client.session("s").mirror("remove", "user", old_text="nano")
    until(lambda: not stored.exists(key))
    assert home.sql("SELECT * FROM recall_cache") == []
