"""Messages in each format, as dicts. `test_messages_sdks.py` has the SDKs' own objects."""

import datetime
import io
import json
import re
from collections import UserDict

import pytest

from memspool import InvalidInput
from memspool.history.importing.hermes_messages import conversation
from memspool.ingest.cleaning import Cleaner
from memspool.ingest.messages.reasoning import without_reasoning
from memspool.ingest.transcript import clean_all, digest, turn_of
from support.chat import assistant, exchanges, tool_use, user

CLEANER = Cleaner(2**23)
ASKED, ANSWER, WHERE = "Which wood?", "Use pine.", {"shed": 2}
TURN = [
    ("user", ASKED),
    ("assistant", "", "stock", '{"shed": 2}'),
    ("tool", "pine"),
    ("assistant", ANSWER),
]
CALL = {"name": "stock", "args": WHERE, "id": "c1"}
FORMATS = {
    "responses": [
        {"role": "developer", "content": "Be brief"},
        user([{"type": "input_text", "text": ASKED}]),
        {"type": "reasoning", "id": "r", "summary": [{"type": "summary_text", "text": "hmm"}]},
        {"type": "function_call", "call_id": "c1", "name": "stock", "arguments": '{"shed": 2}'},
        {"type": "function_call_output", "call_id": "c1", "output": "pine"},
        assistant([{"type": "output_text", "text": ANSWER}], type="message"),
    ],
    "anthropic": [
        user(ASKED),
        assistant([{"type": "tool_use", "id": "c1", "name": "stock", "input": WHERE}]),
        user([{"type": "tool_result", "tool_use_id": "c1", "content": "pine"}]),
        assistant([{"type": "thinking", "thinking": "hmm"}, {"type": "text", "text": ANSWER}]),
    ],
    "gemini": [
        {"parts": [{"text": ASKED}]},
        {"role": "model", "parts": [{"functionCall": CALL, "thoughtSignature": "hmm"}]},
        {"role": "user", "parts": [{"functionResponse": {"id": "c1", "response": "pine"}}]},
        {"role": "model", "parts": [{"text": "hmm", "thought": True}, {"text": ANSWER}]},
    ],
    "langchain": [
        {"role": "human", "content": ASKED},
        {"type": "ai", "content": "", "tool_calls": [CALL]},
        {"type": "tool", "data": {"content": "pine", "tool_call_id": "c1"}},
        {"role": "ai", "content": f"<think>hmm</think>{ANSWER}"},
    ],
    "bedrock": [
        user([{"text": ASKED}]),
        assistant([{"toolUse": {"toolUseId": "c1", "name": "stock", "input": WHERE}}]),
        user([{"toolResult": {"toolUseId": "c1", "content": "pine"}}]),
        assistant([{"reasoningContent": {"reasoningText": {"text": "hmm"}}}, {"text": ANSWER}]),
    ],
}


class Gadget:
    def __repr__(self):
        return "Gadget(words of the user's)"


def outline(messages):
    return [
        (m.role, m.text, *(each for c in m.tool_calls for each in (c.name, c.arguments)))
        for m in messages
    ]


def test_each_format_gives_the_same_turn_once_by_every_way_in(home, offline):
    for name, messages in FORMATS.items():
        assert outline(clean_all(CLEANER, messages)[0]) == TURN, name
        assert outline(turn_of(CLEANER, ASKED, ANSWER, messages)[0]) == TURN, name
        session = offline.session(name, name)
        session.sync_turn(ASKED, ANSWER, messages)
        session.end(messages)
        offline.session(f"only the end of {name}", name).end(messages)
        file = io.BytesIO(json.dumps(messages).encode())
        assert offline.import_history(file, user_id=f"importer of {name}")["broken"] == 0
    assert home.turns() == [[ASKED, "", "pine", ANSWER]] * 3 * len(FORMATS)
    assert b"hmm" not in home.state_bytes()


def test_words_beside_a_tool_result_are_the_users(home, offline):
    *start, results, reply = FORMATS["anthropic"]
    both = user([{"type": "text", "text": "I am allergic to cedar"}, *results["content"]])
    session = offline.session("s")
    session.sync_turn(ASKED, reply["content"], [*start, both, reply])
    session.end([*start, both, reply])
    assert home.turns() == [[ASKED, "", "pine", "I am allergic to cedar", ANSWER]]
    assert "User: I am allergic to cedar" in offline.session("t").prefetch("allergic to cedar?")
    said, _ = turn_of(CLEANER, both, reply, ())
    assert outline(said) == [TURN[2], ("user", "I am allergic to cedar"), TURN[3]]


def test_geminis_history_of_a_streamed_reply_is_one_message(home, offline):
    pieces = [{"text": "hmm", "thought": True}, {"text": "Use pi"}, {"text": "ne."}, {"text": ""}]
    history = [user(ASKED), *({"role": "model", "parts": [piece]} for piece in pieces)]
    offline.session("s").sync_turn(ASKED, ANSWER, history)
    offline.session("s").end(history)
    offline.session("t").sync_turn(ASKED, [{"candidates": [{"content": c}]} for c in history[1:]])
    assert home.turns() == [[ASKED, ANSWER]] * 2


def test_a_data_sets_parts_have_their_text_under_value():
    parts = [("reasoning", "hmm"), ("text", ANSWER), ("tool_call", '{"name": "saw"}')]
    message = assistant([{"type": kind, "value": value} for kind, value in parts])
    assert outline(clean_all(CLEANER, [message])[0]) == [("assistant", ANSWER, *parts[2])]


def test_reasoning_in_tags_is_not_stored_but_a_users_tags_are(home, offline):
    asked, reply = "<think>why?</think>", "<think>hmm</think>Use pine."
    offline.session("s").sync_turn(asked, reply)
    offline.session("s").end([user(asked), assistant(reply)])
    assert home.turns() == [[asked, ANSWER]]


@pytest.mark.parametrize(
    ("reply", "kept"),
    [
        ("\n<THINKING>\na ``` b\n</THINKING>\n\nUse pine.", ANSWER),
        ("<think>a</think><think>b</think>Use pine.", ANSWER),
        ("Sure. <think>a</think> Use pine.", "Sure.\n\nUse pine."),
        ("The prompt held the opening tag.\n</think>\n\nUse pine.", ANSWER),
        ("<think>\nCut off in mid", ""),
        ("It wraps them in <think> and </think> tags.", None),
        ("<think> is a tag, and </think> ends it.", None),
        ("Like so:\n```\n<think>a</think>\n```", None),
        ("Strip `<think>a</think>` first.", None),
        ("Start with this:\n<think>\nand go on", None),
    ],
)
def test_reasoning_is_told_from_talk_about_its_tags(reply, kept):
    assert without_reasoning(reply) == (reply if kept is None else kept)


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda s: s.sync_turn("a", Gadget()), "Gadget"),
        (lambda s: s.sync_turn([Gadget()], "b"), "Gadget"),
        (lambda s: s.sync_turn("a", {"answer": "words"}), "the keys answer"),
        (lambda s: s.prefetch([Gadget()]), "Gadget"),
        (lambda s: s.sync_turn("a", "b", [user("a"), Gadget()]), "Gadget"),
        (lambda s: s.pre_compress([user("a"), assistant(Gadget())]), r"messages\[1\].*Gadget"),
        (lambda s: s.end(tool_use("c", {"found": Gadget()})), "Gadget"),
        (lambda s: s.end([user([{"type": "hologram", "of": "words"}])]), "'hologram'"),
        (lambda s: s.end([{"role": "user", "parts": [{"hologram": "words"}]}]), "hologram"),
        (lambda s: s.end([{"role": "narrator", "content": "words"}]), "'narrator'"),
        (lambda s: s.end([{"role": "user", "body": "words"}]), "the keys role, body"),
        (lambda s: s.end([{"role": "some words", "more words": 1}]), "dict"),
        (lambda s: s.end([{"type": "text", "text": "words"}]), "'text'"),
        (lambda s: s.end([{"choices": [{"delta": {"content": "words"}}]}]), "choices"),
    ],
)
def test_an_unknown_shape_is_named_and_not_quoted(home, offline, call, named):
    with pytest.raises(InvalidInput, match=named) as caught:
        call(offline.session("s"))
    assert "words" not in str(caught.value)
    assert home.kinds() == []


def test_a_strange_message_of_hermess_costs_no_turn(caplog):
    transcript = [
        user([{"type": "text", "text": ASKED}, {"type": "sticker", "id": 1}, Gadget()]),
        {"role": "narrator", "content": "Meanwhile"},
        assistant("Looking", tool_calls="none"),
        {"role": "tool", "tool_call_id": "c", "content": {"found": Gadget()}},
        assistant(ANSWER),
    ]
    asked = f'{ASKED} {{"type": "sticker", "id": 1}} [Gadget]'
    said, _ = turn_of(CLEANER, asked, ANSWER, conversation(transcript))
    assert [m.text for m in said] == [asked, "Looking", "[dict]", ANSWER]
    assert re.search("left out.*narrator", caplog.text)


def test_a_turn_reads_only_the_end_of_a_long_transcript():
    read = set()

    class Watched(UserDict):
        def __getitem__(self, key):
            read.add(id(self))
            return super().__getitem__(key)

    transcript = [Watched(message) for message in exchanges(range(2500))]
    turn_of(CLEANER, "question 2499", "answer 2499", transcript)
    assert len(read) == 2
    turn_of(CLEANER, "in no transcript", "at all", transcript)
    assert len(read) == 16


def test_digests_are_those_of_earlier_releases():
    image = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}
    transcript = [
        user([{"type": "text", "text": "a"}, image, {"type": "input_audio"}, "b", {"n": 1}]),
        *tool_use("c1", {"on": datetime.date(2025, 3, 14)}),
        {"role": "function", "name": "f", "content": [1, {"type": "row", "id": 2}]},
        assistant([{"type": "reasoning", "text": "hmm"}, {"type": "output_text", "text": "c"}]),
        {"role": " User ", "content": {"type": "invoice", "total": 3}},
    ]
    assert list(map(digest, clean_all(CLEANER, transcript)[0])) == [
        "ue1b21a9f14f25d0a",
        "t146fb2755cc8f5ad",
        "t77921a64e5e084b2",
        "tf0f15ae3e7a81165",
        "red0c0b35224af632",
        "u83c508820bf4a00f",
    ]
