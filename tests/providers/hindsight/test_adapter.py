import json
import time
from datetime import datetime
from types import SimpleNamespace

import pytest

from memspool.providers import Job, Message, Misconfigured, Origin, Turn
from memspool.providers.hindsight import retain
from memspool.testing import Contract, HttpContract, HttpRig
from support.chat import assistant, tool_use, user
from support.hindsight_fake import FakeHindsight, configure
from support.openapi import check_traffic
from support.server import LOSE_REPLY, Reply


@pytest.fixture
def fake():
    with FakeHindsight() as fake:
        yield fake


@pytest.fixture
def use(fake, make_bench, home):
    def use(home=home, **settings):
        configure(home.path, **{"mode": "local_external", "api_url": fake.url, **settings})
        return make_bench(home.configure(provider="hindsight"))

    return use


@pytest.fixture
def later(monkeypatch):
    """Moves the clock by which an operation's age is told."""

    def later(seconds):
        clock = SimpleNamespace(time=lambda: time.time() + seconds)
        monkeypatch.setattr(retain, "time", clock)

    return later


def say(bench, *texts, session="s"):
    for text in texts:
        bench.client.session(session).sync_turn(text, "Noted")


def step(bench):
    bench.advance(61)
    bench.sweep()


def test_a_turn_is_sent_in_hermess_form_with_its_tool_calls(use, fake):
    bench = use(
        retain_tags="ops, infra",
        retain_source="laptop",
        retain_user_prefix="Owner",
        observation_scopes="per_tag",
    )
    session = bench.client.session("s1", "u7", "telegram")
    messages = [user("Free?"), *tool_use("c1", "41 GB", '{"cmd": "df"}'), assistant("41 GB left")]
    session.sync_turn("Free?", "41 GB left", messages=messages, author="u7")
    assert bench.drain()
    [item] = fake.items()
    [turn] = json.loads(item["content"])
    assert [(message["role"], message["content"]) for message in turn] == [
        ("user", "Owner: Free?"),
        ("assistant", 'Assistant: Called run with {"cmd": "df"}'),
        ("tool", "Tool: Result of run: 41 GB"),
        ("assistant", "Assistant: 41 GB left"),
    ]
    assert turn[0]["name"] == "u7"
    assert item["tags"] == ["ops", "infra", "session:s1"]
    assert item["observation_scopes"] == "per_tag"
    assert item["context"] == "conversation between Hermes Agent and the User"
    known = {"source": "laptop", "user_id": "u7", "platform": "telegram"}
    assert item["metadata"].items() >= known.items()


def test_what_hermes_knows_of_the_chat_is_sent_along(use, fake):
    labels = {"chat_id": "c9", "parent_session_id": "s0", "agent_identity": "work"}
    origin = Origin(session_id="s1", labels=labels)
    turn = Turn((Message("user", "Hello"),))
    steps = SimpleNamespace(get=lambda name: None, record=lambda name, value: None)
    job = Job(key="k", batch_key="k", origin=origin, created_at=0, payload=turn, steps=steps)
    with use(bank_id_template="{profile}").context.adapter("hindsight") as adapter:
        adapter.sync_turns([job])
    [item] = fake.items("work")
    assert (item["tags"], item["metadata"]["chat_id"]) == (["session:s1", "parent:s0"], "c9")


def test_what_the_memory_tools_return_is_not_retained_again(use, fake):
    bench = use()
    call, result = tool_use("c1", "1. Likes figs")
    call["tool_calls"][0]["function"]["name"] = "hindsight_recall"
    messages = [user("Snack?"), call, result, assistant("Fruit")]
    bench.client.session("s").sync_turn("Snack?", "Fruit", messages=messages)
    assert bench.drain()
    [turn] = json.loads(fake.items()[0]["content"])
    assert [message["content"] for message in turn] == ["User: Snack?", "Assistant: Fruit"]


def test_a_late_turn_has_the_date_on_which_it_was_said(use, fake):
    bench = use()
    bench.advance(-86_400)
    say(bench, "The trip is tomorrow")
    bench.advance(86_400)
    assert bench.drain()
    said = datetime.fromisoformat(fake.items()[0]["timestamp"]).timestamp()
    assert said == pytest.approx(time.time() - 86_400, abs=3600)


def test_hermess_document_of_the_session_is_kept_and_an_end_resends_nothing(use, fake):
    fake.plant("Said before the switch", document="s")
    bench = use()
    say(bench, "one", "two")
    bench.client.session("s").end(
        [user("one"), assistant("Noted"), user("two"), assistant("Noted")]
    )
    assert bench.drain()
    assert fake.texts("hermes") == ["Said before the switch", "one", "two"]


def test_turns_are_gathered_and_the_rest_go_at_the_end(use, fake):
    bench = use(retain_every_n_turns="5")
    for n in range(7):
        say(bench, f"turn {n}")
        bench.sweep()
        assert len(fake.retains) == (n >= 4)
    bench.client.session("s").end()
    assert bench.drain()
    assert [len(json.loads(item["content"])) for item in fake.items()] == [5, 2]
    assert fake.texts() == [f"turn {n}" for n in range(7)]


@pytest.mark.parametrize(
    ("fault", "outcome"),
    [
        (LOSE_REPLY, "unknown"),
        (Reply(200, {"success": False}), "unknown"),
        (Reply(404, {"detail": "Not Found"}), "misconfigured"),
    ],
)
def test_a_write_is_resent_under_the_same_operation_id(use, fake, fault, outcome):
    bench = use()
    fake.fail(fault)
    say(bench, "Hello")
    assert bench.drain()
    assert bench.attempts() == [outcome, "delivered"]
    assert fake.retains[0] == fake.retains[1]
    assert (len(fake.operations), fake.texts()) == (1, ["Hello"])


@pytest.mark.parametrize("settings", [{}, {"retain_async": "false"}])
def test_without_operation_ids_the_document_id_keeps_one_copy(use, fake, settings):
    fake.old = True
    bench = use(**settings)
    fake.fail(LOSE_REPLY)
    say(bench, "Hello")
    assert bench.drain()
    assert [body["async"] for body in fake.retains] == [not settings] * 2
    assert len({body["items"][0]["document_id"] for body in fake.retains}) == 1
    assert fake.texts() == ["Hello"]


def test_an_operation_is_polled_to_its_end_before_the_next_turn(use, fake):
    fake.polls = 2
    bench = use()
    say(bench, "one", "two")
    step(bench)
    step(bench)
    status = bench.client.status()
    assert (status["pending"], status["last_error"], len(fake.retains)) == (2, None, 1)
    fake.fail(Reply(200, {"status": "puzzled"}), when=lambda request: True)
    assert bench.drain()
    assert (fake.texts(), len(fake.retains)) == (["one", "two"], 2)


def test_a_failed_operation_is_shown_and_redone(use, fake):
    bench = use()
    fake.fails = lambda item: True
    say(bench, "one", "two")
    for _ in range(7):
        step(bench)
        assert "check its language model" in bench.client.status()["last_error"]
    assert fake.texts() == []
    fake.fails = lambda item: False
    fake.fail(LOSE_REPLY)
    assert bench.drain()
    assert (fake.texts(), len(fake.operations)) == (["one", "two"], 2)


def test_a_turn_that_always_fails_leaves_its_batch_and_can_be_retried(use, fake, home):
    bench = use(home.configure(batch_turns=3))
    fake.fails = lambda item: "poison" in item["content"]
    say(bench, "before", "poison", "after")
    for n in range(60):
        say(bench, f"other {n}", session="t")
        step(bench)
        if "after" in fake.texts():
            break
    assert [text for text in fake.texts() if "other" not in text] == ["before", "after"]
    [(dead,)] = home.sql("SELECT id FROM deliveries WHERE state = 'dead'")

    fake.fails = lambda item: False
    home.run("jobs", "retry", str(dead))
    assert bench.drain()
    assert [text for text in fake.texts() if "other" not in text] == ["before", "after", "poison"]


def test_an_operation_that_the_server_forgot_is_sent_again(use, fake):
    fake.polls = 1
    bench = use()
    say(bench, "Hello")
    step(bench)
    fake.operations.clear()
    assert bench.drain()
    assert (bench.attempts(), fake.texts()) == (["unknown", "delivered"], ["Hello"])


def test_a_failed_operation_that_cannot_be_redone_is_sent_anew(use, fake):
    bench = use()
    fake.fails = lambda item: len(fake.operations) == 1
    fake.fault = lambda request: 409 if request.path.endswith("/retry") else None
    say(bench, "Hello")
    assert bench.drain()
    assert (len(fake.operations), fake.texts()) == (2, ["Hello"])


@pytest.mark.parametrize("old", [False, True])
def test_an_operation_that_never_ends_is_shown_and_begun_again(use, fake, later, old):
    fake.polls, fake.old = 10**6, old
    bench = use()
    say(bench, "Hello")
    step(bench)
    fake.polls = 0
    assert not bench.drain(rounds=5)
    later(1801)
    step(bench)
    assert "30 minutes" in bench.client.status()["last_error"]
    assert bench.drain()
    assert (len(fake.operations), fake.texts()) == (1 + old, ["Hello"])


def test_an_entry_is_changed_in_the_bank_that_holds_it(use, fake):
    bench = use(bank_id_template="h-{platform}")
    bench.client.session("s", platform="cli").mirror("add", "user", "Editor is nano")
    bench.client.session("t", platform="slack").mirror("replace", "user", "Editor is vi", "nano")
    assert bench.drain()
    assert (fake.texts("h-cli"), fake.texts("h-slack")) == ([], ["Editor is vi"])


def test_a_removal_is_not_taken_as_done_when_the_route_is_wrong(use, fake):
    bench = use()
    session = bench.client.session("s")
    session.mirror("add", "user", "Likes figs")
    assert bench.drain()
    fake.fault = lambda request: Reply(404, {"detail": "Not Found"})
    session.mirror("remove", "user", old_text="figs")
    bench.sweep()
    status = bench.client.status()
    assert status["pending"] == 1
    assert "api_url" in status["last_error"]


def test_each_home_writes_to_its_own_bank_with_its_own_key(use, fake, make_home):
    for name in ("work", "play"):
        home = make_home(f"profiles/{name}")
        home.write(".env", f"HINDSIGHT_API_KEY=key-{name}\n")
        bench = use(home.configure(isolate_users=False), bank_id_template="{profile}-{user}")
        fake.key = f"key-{name}"
        bench.client.session("s", "u/1").sync_turn(f"At {name}", "Noted")
        assert bench.drain()
        assert fake.texts(f"{name}-u-1") == [f"At {name}"]


def test_a_bank_id_stays_one_segment_of_the_path(use, fake):
    bench = use(bank_id="../a b?c#д")
    say(bench, "Hello")
    assert bench.drain()
    assert fake.texts("../a b?c#д") == ["Hello"]


def test_the_missions_reach_the_bank_once_before_its_first_write(use, fake):
    bench = use(bank_mission="Help with ops", bank_retain_mission="Keep decisions")
    fake.fail(400)
    say(bench, "one", "two")
    bench.sweep()
    assert "bank_mission" in bench.client.status()["last_error"]
    assert bench.drain()
    assert [r.method for r in fake.requests if r.is_write] == ["PUT", "PUT", "POST", "POST"]
    missions = {"reflect_mission": "Help with ops", "retain_mission": "Keep decisions"}
    assert fake.missions == {"hermes": missions}


def test_a_key_that_may_not_set_missions_can_still_write(use, fake, caplog):
    bench = use(bank_mission="Help with ops")
    fake.fault = lambda request: 403 if request.method == "PUT" else None
    say(bench, "one")
    assert bench.drain()
    assert fake.texts() == ["one"]
    assert "missions could not be set" in caplog.text


@pytest.mark.parametrize("everywhere", [False, True])
def test_a_bare_404_is_an_empty_bank_only_at_the_right_address(use, fake, everywhere):
    fake.fault = lambda request: 404 if everywhere or "banks" in request.path else None
    answer = use().serve().client.session("s").call_tool("hindsight_recall", {"query": "figs"})
    assert ("error" in answer) == everywhere


def use_every_tool(bench):
    call = bench.serve().client.session("s").call_tool
    assert "nothing" in call("hindsight_recall", {"query": "figs"})["result"]
    note = {"content": "Likes figs", "context": "food", "tags": ["diet", "ops"]}
    assert call("hindsight_retain", note) == {"result": "Stored."}
    assert call("hindsight_reflect", {"query": "Any figs?"}) == {"result": "Likes figs"}
    assert "nothing" in call("hindsight_recall", {"query": "?!"})["result"]
    assert call("hindsight_recall", {"query": "figs"}) == {"result": "1. Likes figs"}


def test_the_three_tools(use, fake):
    bench = use(retain_tags=["ops"], recall_tags="ops, infra", recall_budget="High")
    use_every_tool(bench)
    [item] = fake.items()
    assert (item["context"], item["tags"]) == ("food", ["ops", "diet"])
    assert fake.requests[-1].body == {
        "query": "figs",
        "budget": "high",
        "max_tokens": 4096,
        "types": ["observation"],
        "tags": ["ops", "infra"],
        "tags_match": "any",
    }
    assert bench.client.status()["healthy"]


def test_a_failed_read_is_an_error_and_the_next_one_works(use, fake):
    fake.plant("Likes figs")
    call = use().serve().client.session("s").call_tool
    for tool in ("hindsight_recall", "hindsight_reflect"):
        fake.fail(Reply(200, {"results": 7}), when=lambda request: True)
        assert "Hindsight answered" in call(tool, {"query": "figs"})["error"]
        assert "Likes figs" in call(tool, {"query": "figs"})["result"]


@pytest.mark.parametrize("method", ["recall", "reflect"])
def test_the_first_message_gets_its_own_recall(use, fake, home, method):
    fake.plant("The cat is called Miso")
    bench = use(
        home.configure(first_recall_wait=30),
        prefetch_method=method,
        recall_max_input_chars=12,
        recall_prompt_preamble="Trust these.",
    )
    context = bench.serve().client.session("s").prefetch("Which cat is mine?")
    assert context.index("Trust these.") < context.index("Miso")
    [request] = [each for each in fake.requests if each.method == "POST"]  # a listing is a GET
    assert (request.path.rpartition("/")[2], request.body["query"]) == (method, "Which cat is")


@pytest.mark.parametrize("settings", [{"memory_mode": "tools"}, {"auto_recall": "false"}])
def test_recall_can_be_left_to_the_tools(use, fake, settings):
    fake.plant("Likes figs")
    session = use(**settings).serve().client.session("s")
    assert (session.prefetch("Any figs?"), fake.requests) == ("", [])
    assert "Likes figs" in session.call_tool("hindsight_recall", {"query": "figs"})["result"]


def test_context_mode_has_no_tools(use):
    client = use(memory_mode="context").client
    assert client.tools() == []
    assert "hindsight_" not in client.session("s").system_prompt()


def test_without_auto_retain_only_the_tool_writes(use, fake, home):
    bench = use(auto_retain="False")
    session = bench.client.session("s")
    session.sync_turn("one", "Noted")
    session.mirror("add", "user", "two")
    session.pre_compress([user("three")])
    session.end([user("four")])
    session.call_tool("hindsight_retain", {"content": "five"})
    assert bench.drain()
    assert (fake.texts(), home.turns()) == (["five"], [])


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"api_key": "wrong"}, "HINDSIGHT_API_KEY"),
        ({"api_url": "localhost:8888"}, "not an http"),
        ({"api_url": "{url}/v1", "api_key": "right"}, "api_url"),
    ],
)
def test_the_check_names_the_setting_to_mend(use, fake, settings, said):
    fake.key = "right"
    bench = use(**{key: value.format(url=fake.url) for key, value in settings.items()})
    with pytest.raises(Misconfigured, match=said), bench.context.adapter("hindsight") as adapter:
        adapter.check(Origin(session_id="s"))


def test_requests_and_the_fake_follow_the_servers_openapi(use, fake, later):
    bench = use(bank_mission="Help", recall_tags="a", observation_scopes='["a", "b"]')
    session = bench.client.session("s")
    session.mirror("add", "user", "Editor is nano")
    fake.polls = 10**6
    step(bench)
    later(1801)
    session.mirror("remove", "user", old_text="nano")
    say(bench, "Hello")
    fake.polls = 0
    assert bench.drain()
    use_every_tool(bench)
    assert len(check_traffic("hindsight", fake)) == 9


class HindsightRig(HttpRig):
    provider = "hindsight"
    key = "opensesame"

    def __init__(self, fake):
        self.fake, self.url = fake, fake.url
        fake.key = self.key

    def configure_at(self, home, url):
        configure(home, api_url=url, api_key=self.key)

    def stored(self):
        return self.fake.texts()

    def add(self, text):
        return "hindsight_retain", {"content": text}

    def search(self, text):
        return "hindsight_recall", {"query": text}

    def probes(self, found):
        return [("hindsight_reflect", {"query": "locker, diagnosis, seats"})]

    def outage(self):
        return self.fake.outage()


class TestContract(Contract, HttpContract):
    @pytest.fixture
    def rig(self, fake):
        return HindsightRig(fake)
