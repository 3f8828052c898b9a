"""What is particular to each provider's list. The contract suite has what they all share."""

import json
import time

import pytest

from memspool.providers import Origin
from memspool.providers.listing import epoch_seconds
from memspool.providers.outcomes import Unavailable
from support import hindsight_fake
from support.mem0_fake import FakeMem0
from support.mem0_platform_fake import FakePlatform
from support.openapi import check_traffic
from support.server import Reply
from support.supermemory_fake import FakeSupermemory

OWNER = Origin(session_id="s")
ANN = Origin(session_id="s", user_id="ann", isolated=True)


def listed(bench, origin=OWNER, limit=1000):
    name = bench.context.profile.settings.provider
    assert bench.context.provider(name).lists
    with bench.context.adapter(name) as adapter:
        return adapter.list_memories(origin, limit)


def texts(bench, origin=OWNER, limit=1000):
    return [memory.text for memory in listed(bench, origin, limit)]


@pytest.mark.parametrize(
    "date", ["2026-01-01T00:00:00Z", "2026-01-01 00:00:00", "2025-12-31T16:00:00.000-08:00"]
)
def test_a_date_is_in_utc_unless_it_names_a_zone(date):
    assert epoch_seconds(date) == 1767225600


class TestHolographic:
    @pytest.fixture
    def bench(self, make_bench, home):
        bench = make_bench(home.configure(provider="holographic"))
        for user, text in ((None, "Shared"), ("ann", "Private"), (None, "Doubtful")):
            call = bench.client.session("s", user).call_tool
            call("fact_store", {"action": "add", "content": text})
            assert bench.drain()
        return bench

    def test_a_user_gets_their_own_facts_and_the_shared_ones_with_their_dates(self, bench):
        assert texts(bench) == ["Doubtful", "Shared"]
        assert sorted(texts(bench, ANN)) == ["Doubtful", "Private", "Shared"]
        assert all(abs(memory.updated_at - time.time()) < 600 for memory in listed(bench, ANN))

    def test_a_fact_below_the_trust_threshold_is_left_out(self, bench):
        [doubtful] = listed(bench, limit=1)
        change = {"action": "update", "fact_id": int(doubtful.ref), "trust_delta": -0.4}
        bench.client.session("s").call_tool("fact_store", change)
        assert bench.drain()
        assert texts(bench) == ["Shared"]


class TestMem0:
    def test_the_platform_is_read_in_pages_less_what_it_has_replaced(self, make_bench, home):
        with FakePlatform() as cloud:
            home.write("mem0.json", json.dumps(cloud.settings()))
            bench = make_bench(home.configure(provider="mem0"))
            for n in range(450):
                cloud.plant(f"Fact {n}", timestamp=1741953600)
            cloud.retire("Fact 0", "superseded", by="Fact 2")
            cloud.retire("Fact 1", "merged", by="Fact 2")
            found = [(memory.text, memory.updated_at) for memory in listed(bench)]
            assert found == [(f"Fact {n}", 1741953600) for n in range(2, 450)]
            assert len(cloud.requests) == 3
            assert len(listed(bench, limit=250)) == 250
            assert len(cloud.requests) == 5

    def test_the_server_is_asked_once_for_no_more_than_it_lists(self, make_bench, home):
        with FakeMem0() as server:
            home.write("mem0.json", json.dumps({"host": server.url}))
            for n in range(1001):
                server.plant(f"Fact {n}")
            assert len(listed(make_bench(home.configure(provider="mem0")), limit=2000)) == 1000
            assert len(server.requests) == 1


class TestHindsight:
    @pytest.fixture
    def fake(self, make_bench):
        with hindsight_fake.FakeHindsight() as fake:
            yield fake

    @pytest.fixture
    def use(self, fake, make_bench, home):
        def use(**settings):
            hindsight_fake.configure(home.path, mode="local_external", api_url=fake.url, **settings)
            return make_bench(home.configure(provider="hindsight"))

        return use

    @pytest.mark.parametrize("settings", [{"prefetch_method": "reflect"}, {"recall_tags": "ops"}])
    def test_a_reflection_and_a_recall_by_tags_are_waited_for(self, use, settings):
        assert not use(**settings).context.provider("hindsight").lists

    def test_both_banks_are_listed_once_each_the_newest_first(self, use, fake):
        bench = use(recall_prompt_preamble="Remembered:")
        for user, text in ((None, "Both"), ("ann", "Both"), ("ann", "Private"), (None, "Shared")):
            bench.client.session("s", user).mirror("add", "user", text)
            assert bench.drain()
            bench.advance(60)
        fake.requests.clear()
        assert texts(bench, ANN) == ["Shared", "Private", "Both"]
        assert len(fake.requests) == 2
        assert texts(bench, ANN, 2) == ["Shared", "Private"]
        check_traffic("hindsight", fake)

    @pytest.mark.parametrize(("types", "found"), [("world", []), ("World,Observation", ["Tea"])])
    def test_only_the_types_that_are_recalled_are_listed(self, use, fake, types, found):
        fake.plant("Tea")
        assert texts(use(recall_types=types)) == found

    def test_a_malformed_list_is_an_error(self, use, fake, monkeypatch):
        monkeypatch.setattr(fake, "route", lambda _: Reply(200, {"items": [{"id": "1"}]}))
        with pytest.raises(Unavailable, match="something other than memories"):
            listed(use())


class TestSupermemory:
    @pytest.fixture
    def fake(self, make_bench):
        with FakeSupermemory() as fake:
            yield fake

    @pytest.fixture
    def bench(self, fake, make_bench, home):
        fake.configure(home.path, search_mode="memories")
        return make_bench(home.configure(provider="supermemory"))

    def test_a_search_that_takes_in_passages_is_waited_for(self, fake, make_bench, home):
        fake.configure(home.path)
        bench = make_bench(home.configure(provider="supermemory"))
        assert not bench.context.provider("supermemory").lists

    def test_a_user_gets_what_recall_finds_in_their_container_and_the_shared_one(self, bench, fake):
        fake.lasting = ["Is a rower"]
        for user in (None, "ann", "bob"):
            bench.client.session("s", user).mirror("add", "user", f"The key of {user}")
        assert bench.drain()
        assert texts(bench) == ["The key of None"]
        assert texts(bench, ANN) == ["The key of ann", "The key of None"]
        with bench.context.adapter("supermemory") as adapter:
            found = [memory for memory in adapter.recall("key", ANN) if not memory.standing]
        assert listed(bench, ANN) == found
        assert found[0].updated_at == 1767225600

    def test_it_is_read_in_a_bounded_number_of_pages_less_earlier_versions(self, bench, fake):
        for n in range(350):
            fake.plant(f"Fact {n}")
        fake.replaced = {"Fact 349"}
        assert texts(bench) == [f"Fact {n}" for n in range(348, -1, -1)]
        assert len(fake.requests) == 4
        assert len(listed(bench, limit=100)) == 100
        fake.replaced = {f"Fact {n}" for n in range(350)}
        fake.requests.clear()
        assert listed(bench, limit=100) == []
        assert len(fake.requests) == 2
        check_traffic("supermemory-v5", fake)
