"""The shapes and the faults of JSON files, read without a journal."""

import codecs
import io
import json
from datetime import datetime

import pytest

from memspool import InvalidInput
from memspool.history.importing import json_text
from memspool.history.importing.chat_log import items_of
from memspool.history.importing.fields import time_in
from memspool.history.importing.items import Broken, Chat, Said
from memspool.history.importing.json_stream import walk
from support.chat import assistant, exchanges, user
from support.transfer import lines

MESSAGES = [user("Zoë's café"), assistant("Noted"), user("Port 8443"), assistant("Done.")]
SHARED = [
    {"from": "human" if m["role"] == "user" else "gpt", "value": m["content"]} for m in MESSAGES
]
PRETTY = json.dumps({"id": "s", "messages": exchanges(range(3)), "user_id": "u1"}, indent=2)


@pytest.fixture(params=[24, 1 << 17], ids=["longer than the window", "short"], autouse=True)
def window(request, monkeypatch):
    monkeypatch.setattr(json_text, "_WINDOW", request.param)
    return request.param


def read(text):
    items = list(items_of(walk(io.BytesIO(text if isinstance(text, bytes) else text.encode()))))
    return [[item for item in items if isinstance(item, kind)] for kind in (Said, Chat, Broken)]


@pytest.mark.parametrize(
    "text",
    [
        lines(*MESSAGES),
        lines(MESSAGES),
        lines({"messages": [{"role": "system", "content": "Be brief"}, *MESSAGES]}),
        json.dumps(MESSAGES, indent=4),
        json.dumps({"sessions": [{"id": 1, "messages": MESSAGES}]}),
        json.dumps([{"id": "x", "conversations": SHARED}], indent=1),
        lines({"user": "Zoë's café", "assistant": "Noted"}, *MESSAGES[2:]),
        lines(*({"Role": m["role"].upper(), "Content": m["content"]} for m in MESSAGES)),
        codecs.BOM_UTF8 + lines(*MESSAGES).replace("\n", "\r\n\r\n").encode(),
        "```json\n// a note\n" + json.dumps(MESSAGES).replace("}", ",}") + "\n```",
    ],
    ids=range(10),
)
def test_each_shape_gives_the_same_conversation(text):
    said, _, broken = read(text)
    assert [{key: each.fields[key] for key in ("role", "content")} for each in said] == MESSAGES
    assert (len({each.chat for each in said}), broken) == (1, [])


def test_a_user_named_after_the_messages_is_not_missed():
    _, [chat], _ = read(PRETTY)
    assert chat.fields["user_id"] == "u1"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"role": "user", "content": "cut sho', "not valid JSON"),
        (b'{"role": "user", "content": "open"', "not valid JSON"),
        (b"a stray line", "not valid JSON"),
        (b"42", "not a message"),
        (b'{"role": "narrator", "content": "x"}', "its role"),
        (b'{"role": "user", "content": "caf\xe9"}', "not UTF-8"),
        (b"[" * 5000, "nested too deep"),
    ],
    ids=range(7),
)
@pytest.mark.parametrize(
    "around", [(b"", b"\n", b""), (b"[", b",\n", b"]")], ids=["lines", "array"]
)
def test_a_broken_line_costs_only_itself(line, cause, around):
    first, second = (json.dumps(message).encode() for message in MESSAGES[:2])
    said, _, [broken] = read(around[0] + around[1].join([first, line, second]) + around[2])
    assert [each.fields["content"] for each in said] == ["Zoë's café", "Noted"]
    assert broken.place == "line 2"
    assert cause in broken.cause


def test_a_fault_in_an_indented_file_costs_one_message():
    said, [chat], [broken] = read(PRETTY.replace('"question 1"', '"question 1'))
    assert len(said) == 5
    assert (broken.place, chat.fields["user_id"]) == ("line 14", "u1")


def test_a_file_cut_short_keeps_what_it_has():
    said, [chat], broken = read(PRETTY[: PRETTY.index("answer 2")])
    assert (len(said), chat.fields["id"], broken[0].place) == (5, "s", "line 26")


@pytest.mark.parametrize(
    "value",
    [
        1741944600,
        "1741944600",
        1741944600_000,
        "2025-03-14T09:30:00Z",
        "2025-03-14 15:00:00+0530",
        "Fri, 14 Mar 2025 09:30:00 GMT",
    ],
)
def test_times(value):
    assert time_in({"at": value}, "at") == 1741944600


@pytest.mark.parametrize(
    ("value", "meant"),
    [
        ("20250314", "2025-03-14"),
        (20250314, "2025-03-14"),
        (20250314.0, "2025-03-14"),
        ("202503141530", "2025-03-14T15:30"),
        (20250314153007, "2025-03-14T15:30:07"),
    ],
)
def test_a_date_without_separators(value, meant):
    assert time_in({"at": value}, "at") == datetime.fromisoformat(meant).timestamp()


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf16_is_refused(encoding):
    with pytest.raises(InvalidInput, match="line 1: not UTF-8 text; save it as UTF-8"):
        read(json.dumps(MESSAGES).encode(encoding))


NO_CLEAR_DATES = [2025, "202503", "250314", "14032025", "20251345", 45730.5, "2025.03", 2099031415]


@pytest.mark.parametrize("value", ["01/02/2024", "nan", -5, True, [1], *NO_CLEAR_DATES])
def test_a_time_is_never_guessed(value):
    with pytest.raises(InvalidInput, match="its time"):
        time_in({"at": value}, "at")
