"""The shapes and the faults of JSON files, read without a journal."""

import codecs
import io
import json
from datetime import datetime

import pytest

from memspool import InvalidInput
from memspool.history.importing import json_records
from memspool.history.importing.chat_log import items_of
from memspool.history.importing.fields import Broken, Chat, Said, time_in
from memspool.history.importing.json_records import walk
from support.chat import assistant, exchanges, user
from support.transfer import lines

MESSAGES = [user("Zoë's café"), assistant("Noted"), user("Port 8443"), assistant("Done.")]
SHARED = [
    {"from": "human" if m["role"] == "user" else "gpt", "value": m["content"]} for m in MESSAGES
]
PRETTY = json.dumps({"id": "s", "messages": exchanges(range(3)), "user_id": "u1"}, indent=2)


@pytest.fixture(params=[24, 1 << 17], ids=["longer than the window", "short"], autouse=True)
def window(request, monkeypatch):
    monkeypatch.setattr(json_records, "_WINDOW", request.param)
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
        "```json\n// a note\n" + json.dumps(MESSAGES) + "\n```",
        "".join(json.dumps(message, indent=2) for message in MESSAGES),
        "\ufeff".join(map(json.dumps, MESSAGES)) + "\x1a",
        json.dumps(MESSAGES).replace("}, ", "},\r"),
        json.dumps(MESSAGES).replace("}, ", "}\n,"),
        "[\n" + json.dumps(MESSAGES) + "\n]",
    ],
    ids=range(15),
)
def test_each_shape_gives_the_same_conversation(text):
    said, _, broken = read(text)
    assert [{key: each.fields[key] for key in ("role", "content")} for each in said] == MESSAGES
    assert (len({each.chat for each in said}), broken) == (1, [])


def test_a_line_may_have_trailing_commas(monkeypatch):
    monkeypatch.setattr(json_records, "_WINDOW", 1000)
    said, _, broken = read('[{"role": "user", "content": "[1,] \\",}",}, ]\n' * 2)
    assert ([each.fields["content"] for each in said], broken) == (['[1,] ",}'] * 2, [])


def test_a_user_named_after_the_messages_is_not_missed():
    _, [chat], _ = read(PRETTY)
    assert chat.fields["user_id"] == "u1"


MALFORMED = [
    (b'{"role": "user", "content": "cut sho', "not valid JSON"),
    (b'{"role": "user", "content": "open"', "not valid JSON"),
    (b"a stray line", "not valid JSON"),
    (b'{"role": "user" "content": "no comma"}', "not valid JSON"),
    (b'{"role": "user", "content": "caf\xe9"}', "not UTF-8"),
    (b"[" * 5000, "nested too deep"),
]
NO_MESSAGES = [
    (b"42", "not a message"),
    (b'{"role": "narrator", "content": "x"}', "its role"),
    (b"[" * 20 + b"]" * 20, "nested too deep"),
]
LINES, ARRAY = (b"", b"\n", b""), (b"[", b",\n", b"]")
FIRST, SECOND = (json.dumps(message).encode() for message in MESSAGES[:2])


@pytest.mark.parametrize(
    ("around", "line", "cause"),
    [(LINES, *each) for each in MALFORMED + NO_MESSAGES] + [(ARRAY, *each) for each in NO_MESSAGES],
    ids=range(12),
)
def test_a_broken_line_costs_only_itself(line, cause, around):
    said, _, [broken] = read(around[0] + around[1].join([FIRST, line, SECOND]) + around[2])
    assert [each.fields["content"] for each in said] == ["Zoë's café", "Noted"]
    assert broken.place == "line 2"
    assert cause in broken.cause


@pytest.mark.parametrize("before", [0, 1])
@pytest.mark.parametrize("after", [1, 2])
def test_a_line_may_be_cut_anywhere(monkeypatch, before, after):
    monkeypatch.setattr(json_records, "_WINDOW", 1000)
    whole = json.dumps({"id": "cut", "messages": MESSAGES[2:]}).encode()
    for end in range(1, len(whole)):
        said, _, [broken] = read(b"\n".join([*[FIRST] * before, whole[:end], *[SECOND] * after]))
        assert (len(said), broken.place) == (before + after, f"line {before + 1}")


@pytest.mark.parametrize(
    ("line", "cause"),
    [*MALFORMED[:-1], (b"[" * 5000 + b"]" * 5000, "nested too deep")],
    ids=range(6),
)
def test_a_malformed_document_is_refused_by_line(line, cause):
    place = 4 if line.endswith(b'"open"') else 3  # only the next line shows that it is left open
    with pytest.raises(InvalidInput, match=f"^line {place}: {cause}") as refusal:
        read(b"[\n" + b",\n".join([FIRST, line, SECOND]) + b"]")
    assert "content" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (PRETTY.replace('"question 1"', '"question 1'), "line 14: not valid JSON"),
        (PRETTY.replace('"s",', "s,"), "line 2: not valid JSON"),
        (PRETTY[: PRETTY.index("answer 2")], "line 26: .*never closed"),
    ],
    ids=range(3),
)
def test_a_fault_in_an_indented_file_is_named(text, said):
    with pytest.raises(InvalidInput, match=said):
        read(text)


@pytest.mark.parametrize("indent", [None, 2])
def test_a_document_has_the_values_that_python_wrote(indent):
    numbers = [0.1, 1e300, -(2**70), float("nan"), float("inf"), float("-inf"), True, None]
    message = user('NaN, \ud83d "}] -Infinity \udc00 \U0001f408\u2028\\', extra=numbers)
    [said], _, broken = read(json.dumps([message], indent=indent))
    assert (repr(said.fields), broken) == (repr(message), [])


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
