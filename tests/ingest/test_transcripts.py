"""A transcript handed over again adds only what is new."""

import itertools

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support.chat import assistant, exchanges, tool_use, user

OK = [user("ok"), assistant("Done.")]
SUMMARY = user("[CONTEXT COMPACTION] earlier things", _compressed_summary=True)


@pytest.fixture
def session(offline):
    return offline.session("s")


def test_the_same_key_twice_is_one_turn(home, offline, session):
    session.sync_turn("a", "b", key="1")
    session.sync_turn("a, again", "b", key="1")
    offline.session("other").sync_turn("a", "b", key="1")
    assert home.turns() == [["a", "b"], ["a", "b"]]


def test_storage_grows_with_the_conversation_not_its_square(home, session):
    transcript = []
    for n in range(60):
        transcript += [
            user(f"question {n}"),
            *tool_use(f"c{n}", f"result {n}"),
            assistant(f"answer {n}"),
        ]
        session.sync_turn(f"question {n}", f"answer {n}", transcript)
        if n % 20 == 19:
            session.pre_compress(transcript)
    session.end(transcript)
    assert home.turns() == [[f"question {n}", "", f"result {n}", f"answer {n}"] for n in range(60)]


def test_words_said_twice_stay_two_turns(home, session):
    session.sync_turn("ok", "Done.", OK)
    session.sync_turn("ok", "Done.", OK * 2)
    session.end(OK * 3)
    assert len(home.turns()) == 3
    session.sync_turn("ok", "Done.", OK * 4)
    assert len(home.turns()) == 4


def test_words_said_again_after_they_were_compressed_away(home, session):
    session.pre_compress([*OK, *exchanges([1, 2])])
    session.end([SUMMARY, *exchanges([2]), *OK])
    assert [turn[0] for turn in home.turns()] == ["ok", "question 1", "question 2", "ok"]


def test_a_stock_reply_to_a_new_message_is_kept(home, session):
    session.sync_turn("first", "Done.")
    session.end([user("second"), assistant("Done.")])
    assert home.turns() == [["first", "Done."], ["second", "Done."]]


def test_an_interrupted_turn_is_picked_up_once(home, session):
    session.sync_turn("question 1", "answer 1")
    session.sync_turn("question 2", "answer 2")
    transcript = [*exchanges([1]), user("never answered"), *exchanges([2])]
    session.pre_compress(transcript)
    session.end(transcript)
    assert home.turns()[2:] == [["never answered"]]


def test_a_compression_in_the_middle_of_a_turn_repeats_nothing(home, session):
    begun = [user("Fix it"), *tool_use("a", "long output")]
    session.pre_compress([*exchanges([1]), *begun])
    after = [
        SUMMARY,
        user("Fix it"),
        *tool_use("a", "[pruned]"),
        *tool_use("b", "more"),
        assistant("Fixed"),
    ]
    session.sync_turn("Fix it", "Fixed", after)
    session.end(after)
    assert home.turns()[1:] == [["Fix it", "", "long output"], ["", "more", "Fixed"]]


def test_a_turn_reported_late_takes_its_own_tool_calls(home, session):
    transcript = [user("one"), *tool_use("a", "A"), assistant("Done.")]
    transcript += [user("two"), *tool_use("b", "B"), assistant("Done.")]
    session.sync_turn("one", "Done.", transcript)
    session.sync_turn("two", "Done.", transcript)
    session.end(transcript)
    assert home.turns() == [["one", "", "A", "Done."], ["two", "", "B", "Done."]]


def test_a_turn_that_the_host_reworded_is_recognised_later(home, session):
    transcript = [user("[Skill loaded: deploy] ship it"), assistant("Shipped")]
    session.sync_turn("ship it", "Shipped", transcript)
    session.end(transcript)
    assert home.turns() == [["ship it", "Shipped"]]


def test_a_key_holds_for_a_turn_that_the_end_brought_first(home, session):
    session.end(exchanges([1]))
    for _ in range(2):
        session.sync_turn("question 1", "answer 1", key="k")
    assert home.kinds() == ["sync_turn", "session_end"]


def test_a_checkpoint_returns_with_all_twelve_messages_on_disk(make_bench, home, make_mem0):
    down = make_mem0(start=False)
    bench = make_bench(home.use_mem0(down))
    bench.client.session("s").pre_compress(exchanges(range(6)))
    bench.sweep()
    assert sum(map(len, home.turns())) == 12
    down.start()
    assert bench.drain()
    assert down.said() == [message["content"] for message in exchanges(range(6))]


SESSIONS = itertools.count()


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from(["sync", "end first", "compress"])))
)
def test_each_turn_is_stored_once_whatever_the_order_of_calls(home, offline, steps):
    already = len(home.turns())
    session = offline.session(f"session {next(SESSIONS)}")
    transcript = []
    for text, how in steps:
        transcript += [user(text), assistant("Done.")]
        if how == "end first":
            session.end(transcript)
        session.sync_turn(text, "Done.", transcript)
        if how == "compress":
            session.pre_compress(transcript)
    session.end(transcript)
    assert home.turns()[already:] == [[text, "Done."] for text, _ in steps]


def test_new_turns_that_repeat_what_was_compressed_away(home, session):
    session.pre_compress(exchanges([1, 2, 3, 4]))
    session.end([*exchanges([1]), SUMMARY, *exchanges([4, 2, 3])])
    assert [turn[0][-1] for turn in home.turns()] == list("123423")


def test_the_same_question_with_another_answer_is_another_turn(home, session):
    session.end([user("status?"), assistant("All green.")])
    session.end([user("status?"), assistant("Disk is full.")])
    assert home.turns() == [["status?", "All green."], ["status?", "Disk is full."]]


def test_an_end_may_overtake_many_turns(home, session):
    session.end(exchanges(range(12)))
    for n in (1, 0, *range(2, 12)):
        session.sync_turn(f"question {n}", f"answer {n}")
    assert len(home.turns()) == 12


def test_a_stock_reply_does_not_claim_the_previous_turns_tool_calls(home, session):
    earlier = [user("lights on"), *tool_use("a", "A"), assistant("Done.")]
    session.sync_turn("lights on", "Done.", earlier)
    session.sync_turn("lock the door", "Done.", earlier)
    session.end([*earlier, user("lock the door"), assistant("Done.")])
    assert home.turns()[1:] == [["lock the door", "Done."]]


def test_tool_calls_that_share_an_id_are_all_kept(home, session):
    begun = [user("Fix it"), *tool_use("call_0", "first")]
    session.pre_compress(begun)
    session.sync_turn(
        "Fix it", "Fixed", [*begun, *tool_use("call_0", "second"), assistant("Fixed")]
    )
    assert home.turns()[1] == ["", "second", "Fixed"]


def test_a_group_chats_transcript_is_shared_but_its_authors_are_not(home, offline):
    offline.session("group", "u1").sync_turn("I row", "Nice")
    chat = offline.session("group", "u2")
    chat.end([user("I row"), assistant("Nice"), user("I agree", name="u3"), assistant("Noted")])
    chat.sync_turn("I agree", "Noted", author="u2")
    assert [turn[0] for turn in home.turns()] == ["I row", "I agree", "I agree"]


def test_a_tool_result_in_a_users_message_is_not_the_users_words(home, offline, session):
    result = user([{"type": "tool_result", "tool_use_id": "a", "content": "zebra.txt"}])
    session.end([user("List files"), result, assistant("One file")])
    assert len(home.turns()) == 1
    assert offline.session("t").prefetch("zebra") == ""
