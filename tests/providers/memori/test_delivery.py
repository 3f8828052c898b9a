import json
import sys

import pytest

from memspool.config.installation import extra_command
from memspool.events import ToolUse
from memspool.providers import Origin
from support import command
from support.chat import assistant, tool_use, user
from support.memori_fake import AUGMENTATION, SDK_KEY, TURN, stand_in_for_the_sdk
from support.server import LOSE_REPLY, Reply


def on(path):
    return lambda request: request.path == path


def test_a_turn_carries_its_trace_project_and_session(use, fake):
    bench = use(projectId="garden")
    bench.home.configure(isolate_users=False)
    own = tool_use("c3", "Likes figs")
    own[0]["tool_calls"][0]["function"]["name"] = "memori_recall"
    calls = [*tool_use("c1", "Rain", '{"city": "Oslo"}'), *tool_use("c1", "Sun", "{oops"), *own]
    turn = [user("Weather?"), *calls, tool_use("c4", "", "[NaN]")[0], assistant("Mixed")]
    bench.client.session("s", "u7", "telegram").sync_turn("Weather?", "Mixed", turn, author="u1")
    assert bench.drain()
    [recorded], [augmented] = fake.turns, fake.augmentations
    tools = [
        {"name": "run", "args": {"city": "Oslo"}, "result": "Rain"},
        {"name": "run", "args": {"_raw": "{oops"}, "result": "Sun"},
        {"name": "run", "args": {"_raw": "[NaN]"}, "result": None},
    ]
    assert recorded == {
        "attribution": {"entity": {"id": "ann"}, "process": {"id": "default"}},
        "project": {"id": "garden"},
        "session": {"id": "s"},
        "messages": [
            user("u1: Weather?", type="text", trace=None),
            assistant("Mixed", type="text", trace={"tools": tools}),
        ],
    }
    assert augmented["conversation"] == {"messages": recorded["messages"]}
    assert augmented["trace"] == {"tools": tools}
    assert {request.headers["x-memori-api-key"] for request in fake.requests} == {SDK_KEY}


@pytest.mark.parametrize("fault", [433, 401, LOSE_REPLY])
def test_a_failure_of_the_second_step_never_repeats_the_first(use, fake, fault):
    bench = use()
    fake.fail(fault, fault, when=on(AUGMENTATION))
    bench.client.session("s").sync_turn("one", "Noted")
    bench.sweep()
    assert (bench.client.status()["pending"], len(fake.requests)) == (1, 2)
    assert use().drain()  # as after a restart
    assert fake.said() == ["one"]
    assert fake.facts[-1] == ("ann", "hermes", "one")


def test_a_dead_letter_of_the_second_step_is_retried_from_there(use, fake):
    bench = use()
    fake.fail(422, when=on(AUGMENTATION))
    bench.client.session("s").sync_turn("one", "Noted")
    assert bench.drain()
    assert "collector answered 422" in bench.client.status()["last_error"]
    command.run(bench.home, "jobs", "retry", "1")
    assert bench.drain()
    assert (len(fake.turns), len(fake.facts)) == (1, 1)


@pytest.mark.parametrize("path", [TURN, AUGMENTATION])
def test_a_trace_too_large_for_one_host_reaches_it_in_parts(use, fake, path):
    bench = use()
    fake.fault = lambda request: 413 if on(path)(request) and len(request.content) > 5000 else None
    result, arguments = "A line of the log. " * 500, json.dumps({"text": "word " * 1000})
    turn = [user("Look"), *tool_use("c1", result, arguments), assistant("Seen")]
    bench.client.session("s").sync_turn("Look", "Seen", turn)
    assert bench.drain()
    sent = [
        [t["messages"] for t in fake.turns],
        [a["conversation"]["messages"] for a in fake.augmentations],
    ]
    parts, whole = sent if path == TURN else sent[::-1]
    calls = [call for _, said in parts if said["trace"] for call in said["trace"]["tools"]]
    assert "".join(call["result"] or "" for call in calls) == result
    assert "".join(call["args"].get("_raw", "") for call in calls) == arguments
    assert (parts[0][0]["content"], parts[-1][1]["content"], len(whole)) == ("Look", "Seen", 1)


def test_mirror_writes_stay_out_of_the_chats_session(use, fake):
    bench = use()
    bench.client.session("s").mirror("add", "user", "Likes figs")
    assert bench.drain()
    assert fake.turns[0]["session"] == {"id": "memspool-notes"}


def test_without_the_sdk_work_is_held_until_it_is_installed(use, home, fake, monkeypatch):
    monkeypatch.setitem(sys.modules, "memori", None)
    bench = use()
    bench.client.session("s").sync_turn("one", "Noted")
    bench.sweep()
    assert extra_command("memori") in bench.client.status()["last_error"]
    stand_in_for_the_sdk(monkeypatch)
    monkeypatch.delattr(sys.modules["memori.agent"], "Agent")
    assert not bench.drain(rounds=2)
    assert "SDK cannot be used" in bench.client.status()["last_error"]
    stand_in_for_the_sdk(monkeypatch)
    assert bench.drain()
    assert fake.said() == ["one"]


def test_the_vendors_key_is_not_recorded(use, home, fake):
    bench = use()
    fake.fail(Reply(403, {"message": f"No such client: {SDK_KEY}"}))
    bench.client.session("s").sync_turn("one", "Noted")
    bench.sweep()
    [(detail,)] = home.sql("SELECT detail FROM attempts")
    assert "No such client" in detail
    assert SDK_KEY not in detail


@pytest.mark.parametrize(
    "reply", [{"facts": [], "results": ["Miso"]}, {"memories": [{"id": 1, "content": "Miso"}]}]
)
def test_recall_reads_each_shape_of_reply_and_keeps_its_url_short(use, fake, reply):
    fake.fault = lambda request: Reply(200, reply)
    query, origin = f"Start {'猫' * 3000} Miso end & #?", Origin(session_id="s")
    with use().context.adapter("memori") as adapter:
        assert [memory.text for memory in adapter.recall(query, origin)] == ["Miso"]
        assert "Miso" in str(adapter.read_tool(ToolUse("memori_recall", {"query": query}), origin))
    request = fake.requests[-1]
    assert request.query["query"].startswith("Start")
    assert request.query["query"].endswith("end & #?")
    assert len(request.target) < 8000


def test_with_auto_recall_off_nothing_is_asked(use, fake):
    assert use(autoRecall="false").serve().client.session("s").prefetch("The cat?") == ""
    assert fake.requests == []


def test_an_empty_reply_confirms_a_turn_unless_it_is_a_200_to_the_first_step(use, fake):
    bench = use()
    fake.fail(*(Reply(status, b"") for status in (200, 201, 200)))
    bench.client.session("s").sync_turn("one", "Noted")
    assert bench.drain()
    assert [request.path for request in fake.requests] == [TURN, TURN, AUGMENTATION]
