import time

import pytest

from support.chat import assistant, user
from support.openapi import check_traffic
from support.server import LOSE_REPLY, LOSE_REQUEST, Reply

LONG_TURN = ("The garden needs work. " * 400)[: 9000 - 28] + "The gate code changes in May"


def flags(honcho, peer, session="shed"):
    member = honcho.sessions["hermes", session][peer]
    return member["observe_me"], member["observe_others"]


def test_a_turn_is_two_messages_without_the_tool_traffic(start, honcho):
    bench = start()
    call = {"id": "c", "type": "function", "function": {"name": "ls", "arguments": "{}"}}
    traffic = [assistant("", tool_calls=[call]), {"role": "tool", "content": "a.txt"}]
    messages = [user("List it"), *traffic, assistant("One file")]
    bench.client.session("s").sync_turn("List it", "One file", messages, author="u1")
    assert bench.drain()
    assert honcho.said() == [("owner", "List it"), ("hermes", "One file")]
    assert honcho.messages[0]["metadata"]["author"] == "u1"
    assert (flags(honcho, "owner"), flags(honcho, "hermes")) == ((True, False), (False, True))


def test_members_do_not_join_again_and_the_servers_flags_win(start, honcho):
    bench = start(observation={"ai": {"observeOthers": False}})
    bench.client.session("s").sync_turn("Hello", "Hi")
    assert bench.drain()
    honcho.requests.clear()

    bench = start(observationMode="directional")
    bench.client.session("t").mirror("add", "user", "Likes figs")
    assert bench.drain()
    assert not [request for request in honcho.requests if request.path.endswith("/peers")]
    assert honcho.conclusions[0]["observer_id"] == "owner"


def test_a_session_with_too_many_observers_still_admits_a_user(start, honcho, home):
    home.configure(isolate_users=False)
    honcho.most_observers = 2
    bench = start(observationMode="directional")
    for name in ("u1", "u2"):
        bench.client.session("group", name).sync_turn(f"I am {name}", "Hi")
    assert bench.drain()
    assert (flags(honcho, "u1"), flags(honcho, "u2")) == ((True, True), (True, False))
    assert len(honcho.messages) == 4


def test_a_workspace_that_was_deleted_is_made_again(start, honcho):
    bench = start()
    for text in ("one", "two"):
        honcho.peers.clear()
        honcho.sessions.clear()
        bench.client.session("s").mirror("add", "user", text)
        assert bench.drain()
    assert bench.attempts() == ["delivered", "delivered"]


def test_a_wrong_address_holds_the_work_until_it_is_mended(start, honcho):
    bench = start(top={"baseUrl": f"{honcho.url}/api"})
    bench.client.session("s").sync_turn("Hello", "Hi")
    bench.sweep()
    assert "check baseUrl in" in bench.client.status()["last_error"]
    start(top={"baseUrl": f"{honcho.url}/v3/"})
    assert bench.drain()
    assert len(honcho.messages) == 2


@pytest.mark.parametrize(("fault", "setting"), [(LOSE_REPLY, 2000), (503, 25_000)])
def test_a_long_turn_arrives_in_ordered_parts(start, honcho, fault, setting):
    honcho.longest_message = 2000
    honcho.fail(fault, when=lambda request: request.is_write and len(honcho.messages) == 2)
    bench = start(messageMaxChars=setting)
    bench.client.session("s").sync_turn(LONG_TURN, "Noted")
    assert bench.drain()
    first, *rest, reply = (text for _, text in honcho.said())
    assert first + "".join(text.removeprefix("[continued] ") for text in rest) == LONG_TURN
    assert reply == "Noted"
    assert setting > 2000 or all(text.startswith("[continued] ") for text in rest)


def test_a_conclusion_over_the_token_limit_is_split(start, honcho):
    bench, text = start(), "备份服务器在二楼。" * 800
    bench.client.session("s").mirror("add", "memory", text)
    assert bench.drain()
    assert "".join(honcho.facts()) == text


def test_the_tokenizers_own_mark_loses_no_turn(start, honcho):
    bench = start()
    bench.client.session("s").sync_turn("What is <|endoftext|> for?", "A mark")
    assert bench.drain()
    assert honcho.said()[0] == ("owner", "What is <| endoftext |> for?")


@pytest.mark.parametrize(("frequency", "sizes"), [(5, [10, 4]), ("session", [14])])
def test_write_frequency_gathers_turns_and_a_lost_reply_doubles_none(
    start, honcho, frequency, sizes
):
    bench = start(writeFrequency=frequency)
    session = bench.client.session("s")
    honcho.fail(LOSE_REPLY)
    for number in range(7):
        session.sync_turn(f"turn {number}", "ok")
        bench.sweep()
        assert number >= 4 or not honcho.messages
    session.end()
    assert bench.drain()
    assert [len(r.body["messages"]) for r in honcho.requests if r.is_write] == sizes
    assert [text for _, text in honcho.said()][::2] == [f"turn {n}" for n in range(7)]


def test_only_a_late_turn_carries_its_date(start, honcho):
    bench = start()
    bench.client.session("s").sync_turn("now", "ok")
    bench.advance(-86400 * 400)
    bench.client.session("s").sync_turn("then", "ok")
    assert bench.drain()
    recent, late = (r.body["messages"][0] for r in honcho.requests if r.is_write)
    assert "created_at" not in recent
    assert late["created_at"][:7] == time.strftime("%Y-%m", time.gmtime(time.time() - 86400 * 400))


@pytest.mark.parametrize("fault", [LOSE_REQUEST, LOSE_REPLY])
def test_an_earlier_conclusion_with_the_same_text_is_not_taken_for_a_lost_one(start, honcho, fault):
    bench = start()
    session = bench.client.session("s")
    session.mirror("add", "memory", "Likes figs")
    assert bench.drain()
    honcho.fail(fault)
    session.mirror("add", "user", "Likes figs")
    assert bench.drain()
    first, _ = honcho.conclusions
    session.mirror("remove", "user", old_text="figs")
    assert bench.drain()
    assert honcho.conclusions == [first]


def test_an_entry_that_hermes_mirrored_is_replaced_by_its_exact_text(start, honcho):
    bench = start().serve()
    session = bench.client.session("s")
    for text in ("Editor is nano", "Tea, no sugar"):
        session.call_tool("honcho_conclude", {"conclusion": text})
    session.mirror("replace", "user", "Editor is helix", "Editor is nano")
    session.mirror("remove", "user", old_text="*")
    assert bench.client.flush()
    assert honcho.facts() == ["Tea, no sugar", "Editor is helix"]


@pytest.mark.parametrize("off", [{"saveMessages": "false"}, {"enabled": False}])
def test_an_opt_out_journals_and_sends_nothing(start, honcho, home, off):
    bench = start(**off)
    session = bench.client.session("s")
    session.sync_turn("Hello", "Hi")
    session.mirror("add", "user", "Likes figs")
    session.end()
    assert bench.drain()
    assert (home.kinds(), honcho.requests) == ([], [])
    assert bool(bench.client.tools()) == ("saveMessages" in off)


def test_the_traffic_follows_the_vendors_schema(start, honcho):
    honcho.summaries["shed"] = "They spoke of figs."
    bench = start()
    session = bench.client.session("s")
    honcho.fail(LOSE_REPLY)
    session.sync_turn("I like figs", "Noted")
    assert bench.drain()
    bench.serve()
    session.prefetch("Hello there")
    [added] = session.call_tool("honcho_conclude", {"conclusion": "Rows"})["ids"]
    for name, arguments in [
        ("honcho_profile", {"card": ["Likes figs"]}),
        ("honcho_profile", {}),
        ("honcho_search", {"query": "figs"}),
        ("honcho_context", {}),
        ("honcho_conclude", {"list": True, "query": "figs"}),
        ("honcho_conclude", {"delete_id": added}),
    ]:
        assert "error" not in session.call_tool(name, arguments)
    bench.client.session("s", "u@x.com").prefetch("Hello there")
    assert len(check_traffic("honcho", honcho)) == 20


def test_peers_join_though_the_server_shows_unset_flags_for_strangers(start, honcho):
    unset = Reply(200, {"observe_me": None, "observe_others": None})
    honcho.fault = lambda request: unset if request.path.endswith("/config") else None
    bench = start()
    bench.client.session("s").mirror("add", "user", "Likes figs")
    assert bench.drain()
    assert honcho.facts() == ["Likes figs"]
    assert honcho.sessions["hermes", "shed"]["owner"]["observe_me"]
