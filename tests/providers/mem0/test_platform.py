import json
import re
import uuid

import pytest

from memspool.events import Origin
from memspool.journal.records import job_actions, undo
from memspool.providers.outcomes import Misconfigured
from memspool.testing import ContractWithDeleteTool, HttpContract
from support.chat import assistant, user
from support.erasing import forget
from support.mem0_platform_fake import KEY, FakePlatform
from support.mem0_rig import Mem0HttpRig
from support.mem0_users import SeveralUsersOfAFake
from support.openapi import check_traffic
from support.server import LOSE_REQUEST, Reply


@pytest.fixture
def cloud(make_bench):
    with FakePlatform() as fake:
        yield fake


@pytest.fixture
def connect(make_bench, home, cloud):
    def connect(**settings):
        home.write("mem0.json", json.dumps(cloud.settings(**settings)))
        return make_bench(home.configure(provider="mem0"))

    return connect


@pytest.fixture
def bench(connect):
    return connect()


def say(bench, *texts):
    for text in texts:
        bench.client.session("s").sync_turn(text, "Noted")


def test_a_turn_is_sent_as_hermes_sends_it(bench, cloud):
    bench.client.session("s", "u7", "telegram").sync_turn("Hello", "Hi")
    assert bench.drain()
    [body] = cloud.adds
    assert body["messages"] == [user("Hello"), assistant("Hi")]
    assert (body["user_id"], body["agent_id"], body["infer"]) == ("u7", "hermes", True)
    assert body["metadata"]["channel"] == "telegram"


def test_a_queued_turn_is_pending_and_holds_the_next_until_its_event_succeeds(bench, cloud):
    cloud.polls = 4
    say(bench, "one", "two")
    assert not bench.drain(rounds=6)
    status = bench.client.status()
    assert (status["pending"], status["last_error"], len(cloud.adds)) == (2, None, 1)
    assert bench.drain()
    assert (cloud.texts(), len(cloud.adds)) == (["one", "two"], 2)
    assert bench.attempts() == ["delivered", "delivered"]


def test_a_failed_event_is_sent_again_and_its_reason_stays_in_the_journal(bench, cloud, home):
    cloud.failures = [f"could not read 'private words' for {KEY}"]
    say(bench, "one")
    assert not bench.drain(rounds=3)
    assert bench.client.status()["last_error"] == "Mem0 failed to process a write"
    assert bench.drain()
    assert (cloud.texts(), bench.attempts()) == (["one"], ["unknown", "delivered"])
    assert b"could not read" in home.state_bytes()
    assert KEY.encode() not in home.state_bytes()


def test_a_failed_verbatim_write_is_not_taken_as_stored(bench, cloud):
    cloud.failures = ["no room"]
    bench.client.session("s").mirror("add", "user", "Likes figs")
    assert bench.drain()
    assert (cloud.texts(), bench.attempts()) == (["Likes figs"], ["unknown", "delivered"])


@pytest.mark.parametrize("fault", [500, 401, 404])
def test_a_failed_poll_is_repeated_and_the_turn_is_not(bench, cloud, fault):
    cloud.fail(fault, when=lambda request: request.is_poll)
    say(bench, "one")
    assert bench.drain()
    assert (cloud.texts(), len(cloud.adds)) == (["one"], 1)


@pytest.mark.parametrize(("done", "sent"), [(True, 1), (False, 2)])
def test_an_event_that_is_gone_is_read_back(bench, cloud, done, sent):
    say(bench, "one")
    bench.sweep()
    _, event = cloud.events.popitem()
    if done:
        cloud.work(event)
    assert bench.drain()
    assert (cloud.texts(), len(cloud.adds)) == (["one"], sent)


def test_an_event_that_never_ends_is_given_up(bench, cloud, monkeypatch):
    monkeypatch.setattr("memspool.providers.mem0.platform._MOST_POLLS", 3)
    cloud.fail(*[Reply(200, {"status": "RUNNING"})] * 3, when=lambda request: request.is_poll)
    say(bench, "one")
    assert bench.drain()
    assert (cloud.texts(), bench.attempts()) == (["one"], ["unknown", "delivered"])


@pytest.mark.parametrize("reply", [None, Reply(200, b""), Reply(200, {"status": "PENDING"})])
def test_a_queued_turn_with_a_useless_reply_gets_time_before_the_read_back(bench, cloud, reply):
    cloud.fault = lambda request: cloud.route(request) and (reply or LOSE_REQUEST)
    say(bench, "one")
    bench.sweep()
    cloud.fault = lambda request: None
    bench.advance(20)
    bench.sweep()
    for event in cloud.events.values():
        cloud.work(event)
    assert bench.drain()
    assert (cloud.texts(), len(cloud.adds)) == (["one"], 1)


def test_a_wrong_key_fails_the_check(connect):
    bench = connect(api_key="opensesame")
    with (
        bench.context.adapter("mem0") as adapter,
        pytest.raises(Misconfigured, match="MEM0_API_KEY"),
    ):
        adapter.check(Origin(session_id="s"))


def test_an_entry_that_moves_to_the_other_file_is_kept(bench, cloud):
    session = bench.client.session("s")
    session.mirror("add", "memory", "Likes figs")
    session.mirror("add", "user", "Likes figs")
    session.mirror("remove", "memory", old_text="figs")
    assert bench.drain()
    assert cloud.texts() == ["Likes figs (USER.md)"]
    session.mirror("remove", "user", old_text="figs")
    assert bench.drain()
    assert cloud.texts() == []


def test_an_entry_that_was_queued_can_be_removed(bench, cloud):
    def queue(request):
        if request.is_add:
            event_id = cloud.route(request).body["event_id"]
            cloud.events[event_id]["results"] = []
            return Reply(200, {"status": "PENDING", "event_id": event_id})
        return None

    cloud.fault = queue
    session = bench.client.session("s")
    session.mirror("add", "user", "Likes figs")
    session.mirror("remove", "user", old_text="figs")
    assert bench.drain()
    assert (len(cloud.adds), cloud.texts()) == (1, [])


def test_a_removal_is_not_taken_as_done_when_the_route_is_wrong(bench, cloud):
    session = bench.client.session("s")
    session.mirror("add", "user", "Likes figs")
    bench.drain()
    cloud.fault = lambda request: 404
    session.mirror("remove", "user", old_text="figs")
    bench.sweep()
    assert bench.client.status()["pending"] == 1


@pytest.mark.parametrize(
    ("setting", "argument", "sent"),
    [(None, None, False), ("True", None, True), (True, "false", False), ("no", True, True)],
)
def test_rerank_is_the_search_tools_default_and_never_slows_recall(
    connect, cloud, setting, argument, sent
):
    bench = connect(rerank=setting).serve()
    session = bench.client.session("s")
    session.call_tool("mem0_search", {"query": "figs", "rerank": argument})
    session.prefetch("Which fruit?")
    bench.idle()
    searches = [request.body for request in cloud.requests if "query" in request.body]
    assert [search["rerank"] for search in searches] == [sent, False]


def test_a_superseded_memory_is_listed_as_such_and_never_recalled(bench, cloud):
    cloud.plant("Lives in Lisbon")
    cloud.retire("Lives in Lisbon", "superseded", by="Lives in Berlin")
    session = bench.serve().client.session("s")
    [current] = session.call_tool("mem0_search", {"query": "lives"})["results"]
    assert current["memory"] == "Lives in Berlin"
    recalled = session.prefetch("Who lives where?")
    assert "Berlin" in recalled
    assert "Lisbon" not in recalled
    listed = session.call_tool("mem0_list", {})["results"]
    assert [hit.get("replaced_by") for hit in listed] == [current["id"], None]


@pytest.mark.parametrize("state", ["superseded", "merged"])
def test_a_retired_entry_that_is_replaced_is_current_again(bench, cloud, state):
    session = bench.client.session("s")
    session.mirror("add", "user", "Editor is nano")
    assert bench.drain()
    cloud.retire("Editor is nano", state, by="Left nano")
    session.mirror("replace", "user", "Editor is helix", "nano")
    assert bench.drain()
    states = {memory["memory"]: memory["lifecycle_state"] for memory in cloud.memories.values()}
    assert states == {"Left nano": "active", "Editor is helix": "active"}


@pytest.mark.parametrize("state", ["superseded", "merged"])
def test_an_entry_with_the_text_of_a_retired_memory_gets_one_of_its_own(bench, cloud, state):
    cloud.plant("Editor is nano")
    cloud.retire("Editor is nano", state, by="Left nano")
    bench.client.session("s").mirror("add", "user", "Editor is nano")
    assert bench.drain()
    assert cloud.texts()[-1] == "Editor is nano (USER.md)"


@pytest.mark.parametrize("hidden", ["the assistant's", "merged"])
def test_a_read_back_finds_what_a_users_list_hides(bench, cloud, hidden):
    turn = [user("I row")] if hidden == "merged" else [assistant("I recommend figs")]
    bench.client.session("s").end(turn)
    bench.sweep()
    cloud.work(cloud.events.popitem()[1])
    if hidden == "merged":
        cloud.retire("I row", "merged", by="Rows on Sundays")
    assert bench.drain()
    assert len(cloud.adds) == 1


def test_forget_finds_the_assistants_facts_and_merged_ones(bench, cloud):
    finished = Reply(200, {"status": "SUCCEEDED", "results": []})
    cloud.fault = lambda request: cloud.route(request) and finished if request.is_poll else None
    bench.client.session("s", "u1").sync_turn("Has a dog", "I recommend a lead")
    bench.client.session("t", "u2").sync_turn("Has a cat", "I recommend a bell")
    assert bench.drain()
    cloud.retire("Has a dog", "merged", by="Has a dog called Rex")
    forget(bench.client, session="s")
    assert bench.drain()
    assert cloud.texts() == ["Has a cat", "I recommend a bell", "Has a dog called Rex"]


def test_an_assistants_fact_is_out_of_other_users_reach(bench, cloud):
    for name in ("u1", "u2"):  # the platform keeps the answer once, and names it to both
        bench.client.session(name, name).sync_turn(f"I am {name}", "I recommend an inhaler")
        assert bench.drain()
    [fact] = [key for key, memory in cloud.memories.items() if memory["user_id"] is None]
    forget(bench.client, user="u2")
    assert bench.drain()
    bench.serve()
    for other in (bench.client.session("s", "u2"), bench.client.session("s")):
        assert other.call_tool("mem0_search", {"query": "inhaler"})["count"] == 0
        assert "No memory" in other.call_tool("mem0_delete", {"memory_id": fact})["error"]
    assert cloud.texts() == ["I am u1", "I recommend an inhaler"]


def test_a_memory_is_dated_when_it_was_said(bench, cloud):
    say(bench, "I row")
    bench.client.session("s").mirror("add", "user", "Likes figs")
    bench.home.sql("UPDATE events SET created_at = 1741953600.5")  # as an import dates them
    assert bench.drain()
    dates = [memory["created_at"] for memory in cloud.memories.values()]
    assert dates == ["2025-03-14T12:00:00+00:00"] * 2


def test_the_five_tools(bench, cloud):
    call = bench.serve().client.session("s").call_tool
    for n in range(5):
        cloud.plant(f"old memory {n}")
    cloud.plant("another user's figs", "u2")

    [added] = call("mem0_add", {"content": "Likes figs"})["memory_ids"]
    found = call("mem0_search", {"query": "figs"})["results"]
    assert [(hit["id"], hit["memory"]) for hit in found] == [(added, "Likes figs")]
    assert "error" not in call("mem0_update", {"memory_id": added, "text": "Likes dates"})
    pages = [call("mem0_list", {"page": page, "page_size": 4}) for page in (1, 2, 3)]
    assert [(p["count"], p["has_more"]) for p in pages] == [(4, True), (2, False), (0, False)]
    assert pages[1]["results"][-1]["memory"] == "Likes dates"
    assert "error" not in call("mem0_delete", {"memory_id": added})

    for unknown in (added, str(uuid.uuid4()), "../../v1/memories/?user_id=u2"):
        assert "No memory" in call("mem0_delete", {"memory_id": unknown})["error"]
        assert "No memory" in call("mem0_update", {"memory_id": unknown, "text": "x"})["error"]
    assert bench.client.status()["healthy"]


def test_requests_and_the_fake_follow_the_platforms_openapi(bench, cloud):
    cloud.fail(LOSE_REQUEST)
    cloud.polls, cloud.failures = 2, ["busy"]
    say(bench, "one")
    assert bench.drain()
    cloud.memories.clear()
    test_the_five_tools(bench, cloud)
    for request in cloud.requests:
        for flag in ("latest_only", "include_merged"):  # in the vendor's manual, but not that file
            (request.body or {}).pop(flag, None)
    assert len(check_traffic("mem0-platform", cloud)) == 7


class PlatformRig(Mem0HttpRig):
    def stored(self):
        return [re.sub(r" \((USER|MEMORY)\.md\)$", "", text) for text in super().stored()]


class TestContract(SeveralUsersOfAFake, ContractWithDeleteTool, HttpContract):
    @pytest.fixture
    def rig(self, cloud):
        return PlatformRig(cloud, KEY, "platform_url")


@pytest.mark.parametrize("mode", ["os", "server"])
def test_a_slip_in_the_mode_sends_nothing_to_the_platform(connect, cloud, mode):
    bench = connect(mode=mode)
    say(bench, "Private")
    bench.sweep()
    assert "neither platform nor oss" in bench.client.status()["last_error"]
    assert cloud.requests == []


@pytest.mark.parametrize("how", ["discard", "undo"])
def test_taking_a_turn_from_an_accepted_batch_repeats_no_other(connect, home, cloud, how):
    home.configure(batch_turns=5)
    bench = connect()
    say(bench, "First", "Second")
    bench.sweep()
    with bench.context.database.write() as tx:
        if how == "discard":
            job_actions.discard(tx, "default", 1)
        else:
            undo.take_back(tx, "default", undo.latest(tx, "default", ["s"])[0], "last")
    assert bench.drain()
    assert len([request for request in cloud.requests if request.path.endswith("/add/")]) == 1
    assert bench.client.status()["delivered"] == (1 if how == "discard" else 2)
