"""What every adapter must do. A new provider joins by adding a rig to `RIGS`."""

import json
import sqlite3
from contextlib import closing, contextmanager

import jsonschema
import pytest

from memspool.config.settings import PROVIDER_NAMES
from memspool.providers.outcomes import Unknown
from memspool.tasks import calls
from support.chat import exchanges


class HolographicRig:
    def __init__(self, home, request):
        self.home = home.configure(holographic={"auto_extract": True})

    def stored(self):
        return self.home.facts()

    def add(self, text):
        return "fact_store", {"action": "add", "content": text}

    def search(self, text):
        return "fact_store", {"action": "search", "query": text}

    def remove(self, hit):
        return "fact_store", {"action": "remove", "fact_id": hit["fact_id"]}

    @contextmanager
    def outage(self):
        with closing(sqlite3.connect(self.home.store, isolation_level=None)) as other:
            other.execute("BEGIN EXCLUSIVE")
            yield


class Mem0Rig:
    def __init__(self, home, request):
        self.fake = request.getfixturevalue("mem0")
        self.home = home.use_mem0(self.fake)

    def stored(self):
        return self.fake.texts()

    def add(self, text):
        return "mem0_add", {"content": text}

    def search(self, text):
        return "mem0_search", {"query": text}

    def remove(self, hit):
        return "mem0_delete", {"memory_id": hit["id"]}

    @contextmanager
    def outage(self):
        self.fake.fault = lambda request: 503
        yield
        self.fake.fault = lambda request: None


RIGS = {"holographic": HolographicRig, "mem0": Mem0Rig}


@pytest.fixture(params=PROVIDER_NAMES)
def rig(request, home, make_bench):
    rig = RIGS[request.param](home, request)
    rig.bench = make_bench(home.configure(recall_history=False, recall_wait=30, tool_wait=30))
    rig.session = rig.bench.client.session("s")
    return rig


@pytest.fixture
def lose_each_first_reply(monkeypatch):
    """Each write takes effect, and the worker does not get to hear of it."""
    send, tried = calls.send, set()

    def forgetful(site, lease, batch):
        outcome = send(site, lease, batch)
        if batch[0].id in tried:
            return outcome
        tried.add(batch[0].id)
        return Unknown("the reply was lost")

    monkeypatch.setattr(calls, "send", forgetful)


def test_it_describes_itself(rig):
    tools = rig.bench.client.tools()
    assert len({tool["name"] for tool in tools}) == len(tools) > 0
    for tool in tools:
        assert set(tool) == {"name", "description", "parameters"}
        jsonschema.Draft202012Validator.check_schema(tool["parameters"])
        assert all("type" in field for field in tool["parameters"]["properties"].values())
    assert any(tool["name"] in rig.session.system_prompt() for tool in tools)


def test_a_conversation_leaves_each_fact_once(rig, lose_each_first_reply):
    rig.session.sync_turn("I prefer tabs", "Noted")
    transcript = [
        {"role": "user", "content": "I prefer tabs"},
        {"role": "assistant", "content": "Noted"},
    ]
    transcript += [{"role": "user", "content": "We decided on Rust"}]
    rig.session.pre_compress(transcript)
    rig.session.end(transcript)
    assert rig.bench.drain()
    assert rig.stored() == ["I prefer tabs", "We decided on Rust"]


@pytest.mark.parametrize("replies_lost", [False, True])
def test_mirror_add_replace_remove(rig, request, replies_lost):
    if replies_lost:
        request.getfixturevalue("lose_each_first_reply")
    steps = [
        (("add", "user", "Editor is nano"), ["Editor is nano"]),
        (("add", "user", "Editor is nano"), ["Editor is nano"]),
        (("replace", "user", "Editor is helix", "nano"), ["Editor is helix"]),
        (("remove", "user", "", "helix"), []),
    ]
    for change, expected in steps:
        rig.session.mirror(*change)
        assert rig.bench.drain()
        assert rig.stored() == expected


def test_a_fragment_finds_the_entry_in_the_right_file(rig):
    rig.session.mirror("add", "memory", "Coffee machine is upstairs")
    rig.session.mirror("add", "user", "Coffee is black")
    rig.session.mirror("add", "memory", "Same in both files")
    rig.session.mirror("add", "user", "Same in both files")
    rig.session.mirror("remove", "user", old_text="Coffee")
    rig.session.mirror("remove", "user", old_text="both")
    assert rig.bench.drain()
    assert rig.stored() == ["Coffee machine is upstairs", "Same in both files"]


def test_a_fragment_of_an_unknown_entry_removes_no_other_memory(rig):
    rig.bench.serve()
    rig.session.call_tool(*rig.add("The kettle is blue"))
    rig.session.mirror("remove", "memory", old_text="kettle")
    rig.session.mirror("replace", "memory", "The pot is red", old_text="kettle is")
    assert rig.bench.client.flush()
    assert rig.stored() == ["The kettle is blue", "The pot is red"]

    rig.session.mirror("remove", "memory", old_text="The kettle is blue")
    assert rig.bench.client.flush()
    assert rig.stored() == ["The pot is red"]


def test_a_tool_write_takes_effect_once(rig, lose_each_first_reply):
    assert rig.session.call_tool(*rig.add("Tea, no sugar"))["status"] == "queued"
    assert rig.bench.drain()
    assert rig.stored() == ["Tea, no sugar"]


def test_tools_and_recall_see_the_same_memories(rig):
    rig.bench.serve()
    assert rig.session.prefetch("What is the cat called?") == ""
    assert "error" not in rig.session.call_tool(*rig.add("The cat is called Miso"))
    assert "The cat is called Miso" in rig.session.prefetch("What is the cat called?")

    [hit] = rig.session.call_tool(*rig.search("cat"))["results"]
    assert "error" not in rig.session.call_tool(*rig.remove(hit))
    assert rig.session.prefetch("What is the cat called?") == ""
    assert rig.stored() == []


def test_an_outage_loses_nothing(rig):
    with rig.outage():
        rig.session.mirror("add", "memory", "first")
        rig.session.mirror("add", "memory", "second")
        [report] = rig.bench.sweep()
        assert report.retry_in is not None
    assert rig.bench.drain()
    assert rig.stored() == ["first", "second"]
    assert rig.bench.attempts() == ["unavailable", "delivered", "delivered"]


def test_long_text_is_never_cut(rig):
    text = " ".join(f"Sentence number {n} is here." for n in range(1500))
    rig.session.mirror("add", "memory", text)
    assert rig.bench.drain()
    assert "".join(rig.stored()) == text

    rig.session.mirror("replace", "memory", "Short now", old_text="number 1499")
    assert rig.bench.drain()
    assert rig.stored() == ["Short now"]


@pytest.mark.parametrize(
    "text", ['pre-commit "OR" NEAR( c++ *', "x'); DROP TABLE facts; -- %_", "备份服务器 Пароль 🙂"]
)
def test_text_stays_text(rig, text):
    rig.bench.serve()
    rig.session.call_tool(*rig.add(text))
    assert rig.stored() == [text]
    found = rig.session.call_tool(*rig.search(text))
    assert json.dumps(text) in json.dumps(found)


def test_a_models_mistakes_are_answered_and_leave_no_job(rig):
    for tool in rig.bench.client.tools():
        if tool["parameters"]["required"]:
            answer = rig.session.call_tool(tool["name"], {})
            assert tool["parameters"]["required"][0] in answer["error"]
    assert "no tool" in rig.session.call_tool("made_up", {})["error"]
    assert rig.home.kinds() == []


def test_hooks_with_nothing_to_say_succeed(rig):
    rig.session.pre_compress(exchanges([1]))
    rig.session.end()
    assert rig.bench.drain()
    assert rig.bench.client.status()["dead"] == 0


def test_an_entry_that_a_tool_deleted_can_be_added_again(rig):
    rig.bench.serve()
    rig.session.mirror("add", "user", "Likes figs")
    assert rig.bench.client.flush()
    [hit] = rig.session.call_tool(*rig.search("figs"))["results"]
    rig.session.call_tool(*rig.remove(hit))
    rig.session.mirror("add", "user", "Likes figs")
    assert rig.bench.client.flush()
    assert rig.stored() == ["Likes figs"]
