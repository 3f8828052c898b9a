import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from memspool.events import Origin
from memspool.providers.outcomes import Unavailable
from support.waiting import until

VIEW = ("hermes", "hermes", "owner")
PICTURE = """## Explicit Observations

[2026-01-02 10:00:00] Rows on Sundays
[2026-01-03 10:00:00] Has two notes:
one on each line

## Deductive Observations

[2026-01-04 10:00:00] Owns a boat
   Premises:
   - Rows on Sundays

## Inductive Observations

 **Pattern** [high]: Likes water
   **Type**: preference
"""


def recall(bench, message="What now?", session="s", user=None):
    with bench.context.adapter("honcho") as adapter:
        origin = Origin(session_id=session, user_id=user, cwd="/shed")
        return [memory.text for memory in adapter.recall(message, origin)]


def base_fetches(honcho):
    return sum("search_query" in request.query for request in honcho.requests)


def test_both_layers_reach_a_first_turn(start, honcho):
    honcho.cards = {VIEW: ["Lives by a lake"], ("hermes", "hermes", "hermes"): ["Is terse"]}
    honcho.summaries["shed"] = "They planned a trip."
    honcho.think = lambda body: "Wants short answers."
    session = start().serve().client.session("s")
    session.call_tool("honcho_conclude", {"conclusion": "The cat is called Miso"})
    assert session.prefetch("What is the cat called?").splitlines()[1:] == [
        "- About the user: Lives by a lake",
        "- Honcho's reading of the user: Wants short answers.",
        "- The cat is called Miso",
        "- Earlier in this session: They planned a trip.",
        "- About you: Is terse",
    ]


def test_the_base_layer_does_not_wait_for_the_dialectic(start, honcho, home):
    honcho.cards = {VIEW: ["Lives by a lake"]}
    honcho.think, thought = lambda body: "Wants short answers.", threading.Event()
    honcho.fault = lambda request: None if not request.is_chat or thought.wait(30) else 500
    home.configure(recall_wait=0, first_recall_wait=0)
    bench = start(dialecticCadence=9).serve()
    session = bench.client.session("s")
    session.prefetch("Where do I live?")
    until(honcho.chats)
    meanwhile = session.prefetch("And where is that?")
    assert "by a lake" in meanwhile
    assert "short answers" not in meanwhile
    thought.set()
    until(lambda: "short answers" in session.prefetch("Which answers do I want?"))


def test_cadences_hold_across_workers_and_restarts(start, honcho):
    honcho.think = lambda body: f"reading {len(honcho.chats())}"
    settings = {"top": {"dialecticCadence": 1}, "dialecticCadence": "4", "contextCadence": 6}
    workers, readings = [start(**settings), start(**settings)], []
    for turn in range(12):
        if turn == 7:
            workers = [start(**settings), start(**settings)]
        readings += recall(workers[turn % 2], f"Question {turn}")
    assert [reading[-1] for reading in readings] == list("111122223333")
    assert (len(honcho.chats()), base_fetches(honcho)) == (3, 2)


def test_each_conversation_and_user_has_a_cadence_of_its_own(start, honcho):
    honcho.think = lambda body: f"on {honcho.requests[-1].path.split('/')[-2]}"
    bench = start(dialecticCadence=4)
    asked = [("s", "u1"), ("s", "u2"), ("t", "u1"), ("s", "u1"), ("s", "u2")]
    for session, user in asked:
        assert recall(bench, session=session, user=user)[0].endswith(f"on {user}")
    assert len(honcho.chats()) == 3


def test_a_nod_or_a_command_costs_nothing_and_keeps_the_context(start, honcho):
    honcho.cards = {VIEW: ["Lives by a lake"]}
    bench = start()
    first = recall(bench, "/srv/app fails to start")
    honcho.requests.clear()
    assert (
        [recall(bench, nod) for nod in ("Thanks!", "ok", "/model big")] == [first] * 3 != [[]] * 3
    )
    assert honcho.requests == []


def test_a_failed_dialectic_shows_keeps_the_base_and_is_made_up_for(start, honcho):
    honcho.cards = {VIEW: ["Lives by a lake"]}
    honcho.think = lambda body: "Wants short answers."
    honcho.fail(500, when=lambda request: request.is_chat)
    bench = start(dialecticCadence=9).serve()
    session = bench.client.session("s")
    assert "by a lake" in session.prefetch("Where do I live?")
    assert "Honcho answered 500" in str(bench.client.status())
    for _ in range(2):
        assert "short answers" in session.prefetch("And where is that?")
    assert len(honcho.chats()) == 2


def test_slow_dialectics_leave_room_for_other_recalls_and_skip_none(start, honcho):
    honcho.think, thought = lambda body: "Late", threading.Event()
    honcho.fault = lambda request: None if not request.is_chat or thought.wait(30) else 500
    bench = start(dialecticCadence=9)
    slow = [threading.Thread(target=recall, args=(bench, "Hm?", name)) for name in "ab"]
    for thread in slow:
        thread.start()
    until(lambda: len(honcho.chats()) == 2)
    recall(bench, session="c")
    assert len(honcho.chats()) == 2
    thought.set()
    for thread in slow:
        thread.join()
    assert len(honcho.chats()) == 3
    assert recall(bench, session="c") == ["Honcho's reading of the user: Late"]
    assert len(honcho.chats()) == 3


def test_a_dialectic_that_fell_due_in_an_outage_is_made_up_for_once(start, honcho):
    bench = start(dialecticCadence=9)
    with honcho.outage(), pytest.raises(Unavailable):
        recall(bench)
    with ThreadPoolExecutor() as pool:
        list(pool.map(recall, [bench] * 4))
    assert len(honcho.chats()) == 1


def test_a_removed_memory_leaves_both_layers_whatever_their_cadence(start, honcho):
    honcho.think = lambda body: " ".join(honcho.facts())
    bench = start(contextCadence=9, dialecticCadence=9)
    session = bench.client.session("s")
    session.mirror("add", "user", "Editor is nano")
    assert bench.drain()
    bench.serve()
    assert session.prefetch("Which editor?").count("nano") == 2
    session.mirror("replace", "user", "Editor is helix", "nano")
    assert bench.client.flush()
    assert session.prefetch("Which editor?") == "Remembered:\n- Editor is helix"


def test_a_cold_prompt_gives_way_to_a_warm_one_and_both_quote_the_message(start, honcho):
    bench = start()
    recall(bench, "Plan my week")
    honcho.cards = {VIEW: ["Lives by a lake"]}
    recall(bench, "Plan my week")
    cold, warm = (body["query"] for body in honcho.chats())
    assert "has no notes" in cold
    assert "has the basic facts" in warm
    assert cold.endswith("Plan my week")
    assert warm.endswith("Plan my week")


@pytest.mark.parametrize(
    ("block", "message", "levels"),
    [
        ({}, "a" * 119, ["low"]),
        ({}, "a" * 120, ["medium"]),
        ({"reasoningLevelCap": "Medium"}, "a" * 400, ["medium"]),
        ({"reasoningHeuristic": False}, "a" * 400, ["low"]),
        ({"dialecticDynamic": False, "dialecticReasoningLevel": "max"}, "a", ["max"]),
        ({"dialecticDepth": 7}, "a" * 400, ["minimal", "high", "low"]),
        ({"dialecticDepth": 2, "dialecticDepthLevels": ["max"]}, "a", ["max", "low"]),
    ],
)
def test_the_levels_of_the_passes(start, honcho, block, message, levels):
    recall(start(**block), message)
    assert [body["reasoning_level"] for body in honcho.chats()] == levels


def test_passes_build_on_each_other_within_the_input_limit(start, honcho):
    honcho.think = lambda body: f"draft-{len(honcho.chats())}"
    [reading] = recall(start(dialecticDepth=3, dialecticMaxInputChars=500), "备份 " * 660)
    _, second, third = (body["query"] for body in honcho.chats())
    assert "draft-1" in second
    assert "draft-1" in third
    assert "draft-2" in third
    assert len(third) <= 500
    assert reading.endswith("draft-3")


def test_a_full_answer_ends_the_passes_and_is_held_to_its_length(start, honcho):
    honcho.think = lambda body: "word " * 100
    [reading] = recall(start(dialecticDepth=3, dialecticMaxChars=50))
    assert len(honcho.chats()) == 1
    assert 40 < len(reading.partition(": ")[2]) <= 50


def test_a_representation_becomes_facts_with_the_fitting_one_first(start, honcho, monkeypatch):
    monkeypatch.setattr(honcho, "_picture", lambda view: PICTURE * (view == VIEW))
    assert recall(start(), "When do I row?") == [
        "Rows on Sundays",
        "**Pattern** [high]: Likes water",
        "Owns a boat",
        "Has two notes:\none on each line",
    ]
    assert 30 < len("".join(recall(start(contextTokens=10)))) <= 40


def test_first_turn_injection_fetches_the_base_once(start, honcho):
    honcho.cards = {VIEW: ["Lives by a lake"]}
    session = start(injectionFrequency="first-turn").serve().client.session("s")
    assert "by a lake" in session.prefetch("Hello there")
    assert session.prefetch("What time is it?") == ""
    assert (base_fetches(honcho), len(honcho.chats())) == (1, 2)


def test_recall_mode_chooses_context_or_tools(start, honcho):
    honcho.cards = {VIEW: ["Lives by a lake"]}
    client = start(recallMode="tools").serve().client
    assert client.session("s").prefetch("Where do I live?") == ""
    assert (len(client.tools()), honcho.requests) == (5, [])
    client = start(recallMode="context").serve().client
    assert "by a lake" in client.session("s").prefetch("Where do I live?")
    assert client.tools() == []
    assert "honcho_" not in client.session("s").system_prompt()


def test_users_who_share_a_directory_see_nothing_of_each_others_turns(start, honcho, home):
    home.configure(isolate_users=False)
    bench = start().serve()
    u1, u2 = bench.client.session("s", "u1"), bench.client.session("t", "u2")
    honcho.summaries["shed"] = "Someone rows."
    u1.sync_turn("I row", "A rower, then")
    assert bench.client.flush()
    assert "Someone rows" in u1.prefetch("What do I do?")
    u2.sync_turn("I fence", "A fencer, then")
    assert bench.client.flush()
    assert u2.prefetch("What do I do?") == bench.client.session("o").prefetch("And I?") == ""
    assert u2.call_tool("honcho_context", {}) == {
        "result": "## Recent messages\n[u2] I fence\n[assistant] A fencer, then"
    }
    del honcho.messages[:2]  # the summary outlasts the messages that a context shows
    assert u2.prefetch("And what else?") == ""
