import re

import pytest

from memspool.testing import ContractWithDeleteTool, HttpContract
from support.chat import assistant, user
from support.erasing import forget
from support.mem0_rig import Mem0HttpRig
from support.mem0_users import SeveralUsersOfAFake
from support.openapi import check_traffic
from support.server import LOSE_REPLY, Reply


def test_a_turn_is_sent_as_hermes_sends_it(bench, mem0):
    bench.client.session("s", "u7", "telegram").sync_turn("Hello", "Hi")
    bench.client.session("t").sync_turn("Local", "Hi")
    bench.drain()
    body = mem0.adds[0]
    assert body["messages"] == [user("Hello"), assistant("Hi")]
    assert (body["user_id"], body["agent_id"], body["infer"]) == ("u7", "hermes", True)
    assert body["metadata"]["channel"] == "telegram"
    assert mem0.adds[1]["user_id"] == "hermes-user"


@pytest.mark.parametrize(
    ("configured", "sent"), [("owner", "owner"), (42, "42"), ("hermes-user", "u7")]
)
def test_a_configured_user_stands_for_everyone(make_bench, home, mem0, configured, sent):
    bench = make_bench(home.use_mem0(mem0, user_id=configured))
    bench.client.session("s", "u7").sync_turn("Hello", "Hi")
    bench.drain()
    assert mem0.adds[0]["user_id"] == sent


@pytest.mark.parametrize("configured", [None, "hermes-user", "owner"])
def test_only_a_configured_user_is_declared_as_shared(make_bench, home, mem0, configured):
    reason = (
        make_bench(home.use_mem0(mem0, user_id=configured)).context.provider("mem0").cannot_isolate
    )
    assert "MEM0_USER_ID" in reason if configured == "owner" else reason is None


@pytest.mark.parametrize(
    "settings", [{"user_id": "Ann Lee"}, {"user_id": "*"}, {"agent_id": "a b"}]
)
def test_configured_ids_that_the_server_refuses_or_expands_work(make_bench, home, mem0, settings):
    mem0.plant("Another user rows", "u2")
    bench = make_bench(home.use_mem0(mem0, **settings))
    session = bench.client.session("s")
    session.sync_turn("I row", "Nice")
    assert bench.drain()
    bench.serve()
    assert [hit["memory"] for hit in session.call_tool("mem0_list", {})["results"]] == ["I row"]


def test_the_file_beats_dotenv_which_beats_the_environment(make_bench, home, mem0, monkeypatch):
    for name in ("HOST", "API_KEY", "USER_ID", "AGENT_ID"):
        monkeypatch.setenv(f"MEM0_{name}", "from-environment")
    home.write(".env", "MEM0_API_KEY=from-dotenv\nMEM0_USER_ID=from-dotenv\n")
    bench = make_bench(home.use_mem0(mem0, user_id="from-file", api_key="", agent_id=None))
    mem0.key = "from-dotenv"
    bench.client.session("s").sync_turn("Hello", "Hi")
    assert bench.drain()
    assert (mem0.adds[0]["user_id"], mem0.adds[0]["agent_id"]) == ("from-file", "from-environment")


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"host": None}, "platform needs a key"),
        ({"mode": "OSS"}, "needs oss.llm, oss.embedder, oss.vector_store"),
        ({"host": "localhost:8888"}, "not an http"),
        ({"api_key": "two\nlines"}, "MEM0_API_KEY"),
    ],
)
def test_unusable_settings_hold_the_work(make_bench, home, mem0, settings, said):
    bench = make_bench(home.use_mem0(mem0, **settings))
    bench.client.session("s").sync_turn("Hello", "Hi")
    bench.sweep()
    status = bench.client.status()
    assert said in status["last_error"]
    assert (status["pending"], mem0.requests) == (1, [])


def test_each_turn_keeps_its_author(make_bench, home, mem0):
    bench = make_bench(home.use_mem0(mem0).configure(batch_turns=5))
    chat = bench.client.session("group")
    chat.sync_turn("I row", "Nice", author="u1")
    chat.sync_turn("I fence", "Nice", messages=[user("I fence", name="u2"), assistant("Nice")])
    bench.drain()
    authors = [(body["metadata"]["author"], body["messages"][0]["content"]) for body in mem0.adds]
    assert authors == [("u1", "I row"), ("u2", "I fence")]
    recalled = bench.client.session("later").prefetch("Who can row or fence?")
    assert "u1: I row" in recalled
    assert "u2: I fence" in recalled


def test_a_server_that_takes_nothing_makes_a_dead_letter_not_a_loop(bench, mem0):
    mem0.fault = lambda request: 413
    bench.client.session("s").sync_turn("The garden needs work. " * 400, "Noted")
    assert bench.drain()
    assert bench.client.status()["dead"] == 1


JAPANESE = "".join(f"倉庫の{n}番目の棚には青い鍵が置いてあります。" for n in range(340))


def test_text_with_more_tokens_than_the_embedder_takes_is_split(bench, mem0):
    session = bench.client.session("s")
    session.sync_turn(JAPANESE, "Noted")
    session.sync_turn("Next", "Noted")
    assert bench.drain()
    assert "".join(mem0.texts()) == f"{JAPANESE}Next"
    forget(bench.client, session="s")
    assert bench.drain()
    assert mem0.texts() == []


def test_an_entry_that_outgrows_the_embedder_is_replaced_in_parts(bench, mem0):
    session = bench.client.session("s")
    session.mirror("add", "memory", "Short")
    session.mirror("replace", "memory", JAPANESE, "Short")
    assert bench.drain()
    assert "".join(mem0.texts()) == JAPANESE


def test_a_model_that_refuses_every_request_makes_no_dead_letter(bench, mem0):
    refusal = Reply(502, {"code": "provider_bad_request"})
    mem0.fault = lambda request: refusal if request.is_add else None
    bench.client.session("s").sync_turn(JAPANESE, "Noted")
    assert not bench.drain(rounds=20)
    mem0.fault = lambda request: None
    assert bench.drain()
    assert "".join(mem0.texts()) == JAPANESE


def test_a_turn_whose_facts_the_server_could_not_parse_is_kept_in_history(bench, mem0):
    mem0.model_is_readable = False
    bench.client.session("s").sync_turn("The cat is called Miso", "Noted")
    assert bench.drain()
    assert (mem0.texts(), bench.attempts()) == ([], ["delivered"])
    assert "Miso" in bench.client.session("t").prefetch("What is the cat called?")


def test_an_id_that_only_python_reads_as_a_uuid_blocks_no_later_write(bench, mem0):
    session = bench.client.session("s")
    session.call_tool("mem0_delete", {"memory_id": f"urn:uuid:{mem0.plant('Old')}"})
    session.mirror("add", "user", "Likes figs")
    assert bench.drain()
    assert (mem0.texts(), bench.attempts()) == (["Old", "Likes figs"], ["delivered"] * 2)


def test_a_read_back_is_not_fooled_by_a_server_that_ignores_the_filter(bench, mem0):
    stranger = Reply(200, {"results": [{"id": "1", "memory": "Hello", "metadata": {}}]})
    mem0.fail(500, stranger, when=lambda request: True)
    bench.client.session("s").sync_turn("Hello", "Hi")
    assert bench.drain()
    assert mem0.texts() == ["Hello"]


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        (Reply(502, {"code": "provider_auth_failed"}), "misconfigured"),
        (Reply(502, {"code": "provider_rate_limited"}), "unavailable"),
        (Reply(502, {"code": "unknown"}), "unknown"),
        (Reply(402), "misconfigured"),
        (Reply(429, headers={"Retry-After": "soon"}), "unavailable"),
    ],
)
def test_replies_are_sorted_into_outcomes(bench, mem0, reply, outcome):
    mem0.fail(reply)
    bench.client.session("s").sync_turn("Hello", "Hi")
    assert bench.drain()
    assert bench.attempts() == [outcome, "delivered"]
    assert mem0.texts() == ["Hello"]


def test_a_removal_is_not_taken_as_done_when_the_route_is_wrong(bench, mem0):
    session = bench.client.session("s")
    session.mirror("add", "user", "Likes figs")
    bench.drain()
    mem0.fault = lambda request: 404
    session.mirror("remove", "user", old_text="figs")
    bench.sweep()
    assert bench.client.status()["pending"] == 1


def use_every_tool(bench, mem0):
    call = bench.serve().client.session("s").call_tool
    for n in range(5):
        mem0.plant(f"old memory {n}")
    mem0.plant("another user's memory", "u2")

    [added] = call("mem0_add", {"content": "Likes figs"})["memory_ids"]
    assert mem0.adds[-1]["infer"] is False
    found = call("mem0_search", {"query": "figs", "top_k": "500", "rerank": "true"})
    assert [(hit["id"], hit["memory"]) for hit in found["results"]] == [(added, "Likes figs")]
    assert mem0.requests[-1].body["top_k"] == 50

    assert "error" not in call("mem0_update", {"memory_id": added, "text": "Likes dates"})
    pages = [call("mem0_list", {"page": page, "page_size": 4}) for page in (1, 2)]
    assert [(page["count"], page["has_more"]) for page in pages] == [(4, True), (2, False)]
    assert pages[1]["results"][-1]["memory"] == "Likes dates"

    assert "error" not in call("mem0_delete", {"memory_id": added})
    assert "No memory" in call("mem0_delete", {"memory_id": added})["error"]


def test_the_five_tools(bench, mem0):
    use_every_tool(bench, mem0)
    assert bench.client.status()["healthy"]


@pytest.mark.parametrize("memory_id", ["..", "../memories?user_id=u2", "a b#c"])
def test_an_id_stays_one_segment_of_the_path(bench, mem0, memory_id):
    answer = bench.serve().client.session("s").call_tool("mem0_delete", {"memory_id": memory_id})
    assert "No memory" in answer["error"]
    [request] = mem0.requests
    assert re.fullmatch(r"/memories/[\w%]+", request.path)
    assert not request.query


def test_requests_and_the_fake_follow_the_servers_openapi(bench, mem0):
    mem0.fail(LOSE_REPLY)
    bench.client.session("s").sync_turn("Hello", "Hi")
    bench.drain()
    mem0.memories.clear()
    use_every_tool(bench, mem0)
    assert len(check_traffic("mem0-server", mem0)) == 6


class TestContract(SeveralUsersOfAFake, ContractWithDeleteTool, HttpContract):
    @pytest.fixture
    def rig(self, mem0):
        mem0.key = "opensesame"
        return Mem0HttpRig(mem0, mem0.key, "host")

    def test_an_entry_that_memspool_did_not_write_is_removed_by_its_text(self, rig, bench, session):
        rig.fake.plant("The kettle is blue")
        session.mirror("remove", "memory", old_text="The kettle is blue")
        assert bench.drain()
        assert rig.stored() == []
