"""Turns each event into text for ByteRover's model, in parts that it takes whole.

Every curate costs several model calls. So a turn is sent without its tool traffic, which waits for
a compression, and a short turn waits for a compression or the session's end.
"""

from collections.abc import Iterable, Iterator, Sequence

from memspool.events import Message, Mirror, Turn
from memspool.text.split import split

# brv shrinks a text of 20,000 UTF-16 units, and loses its end. At three bytes a unit, this also
# stays within the 64 KiB that brv gets from one read of its input, so a part comes whole or not.
PART_UNITS = 18_000

_SHORT_CHARS = 10
_NAME_CHARS = 100
_FILES = {"user": "[User profile] ", "memory": "[Agent memory] "}
_LATE = "These came earlier in the conversation. Where a note is newer, it stands.\n"
# What passed through these is in memory already, or was removed from it on purpose.
_MEMORY_TOOLS = ("memory", "brv_query", "brv_curate", "brv_status")


_Passage = tuple[str, str]
"""A label, such as the speaker's name, and the text that follows it."""


def _units(text: str) -> int:
    """Return the length of `text` as JavaScript counts it."""
    return len(text.encode("utf-16-le")) // 2


def is_short(turn: Turn) -> bool:
    """Tell whether the user said too little for the turn to be worth a curate of its own."""
    return sum(len(m.text.strip()) for m in turn.messages if m.role == "user") < _SHORT_CHARS


def of_turns(turns: Iterable[Turn]) -> list[str]:
    """Return the texts for the dialogue of these turns."""
    return _parts("", (_said(message) for turn in turns for message in turn.dialogue))


def of_compression(history: Sequence[Turn], recent: int) -> list[str]:
    """Return the texts for all tool traffic, and the short ones among the last `recent` turns."""
    return _parts(f"[Pre-compression context]\n{_LATE}", _left_out(history, len(history) - recent))


def of_end(recent: Iterable[Turn]) -> list[str]:
    """Return the texts for the short turns, which have not been sent yet."""
    said = (_said(message) for turn in recent if is_short(turn) for message in turn.dialogue)
    return _parts(f"[Short exchanges]\n{_LATE}", said)


def of_mirror(change: Mirror) -> list[str]:
    """Return the texts for a memory edit. brv cannot delete, so its model is sent a correction."""
    label = _FILES[change.target]
    if change.action == "add":
        return _parts("", [(label, change.text)])
    withdrawn = f"{label}No longer true, so remove it from the notes: ", change.previous
    return _parts("", [withdrawn, (f"{label}True instead: ", change.text)])


def of_note(text: str) -> list[str]:
    """Return the texts for a note from the curate tool."""
    return _parts("", [("", text)])


def _said(message: Message) -> _Passage:
    if message.role == "user" and message.name:
        return f"User ({message.name[:_NAME_CHARS]}): ", message.text
    return f"{message.role.capitalize()}: ", message.text


def _left_out(history: Sequence[Turn], first_recent: int) -> Iterator[_Passage]:
    tools: dict[str | None, str] = {}
    for position, turn in enumerate(history):
        unsaid = position >= first_recent and is_short(turn)
        for message in turn.messages:
            if message.role == "tool":
                name = tools.get(message.tool_call_id) or message.name or "a tool"
                if name not in _MEMORY_TOOLS:
                    yield f"Result of {name[:_NAME_CHARS]}: ", message.text
            elif unsaid:
                yield _said(message)
            for call in message.tool_calls:
                tools[call.id] = call.name
                if call.name not in _MEMORY_TOOLS:
                    yield f"Call of {call.name[:_NAME_CHARS]}: ", call.arguments


def _parts(heading: str, passages: Iterable[_Passage]) -> list[str]:
    """Pack passages into parts. Each has the heading, and each piece of a passage its label."""
    whole = PART_UNITS - _units(heading)
    parts: list[list[str]] = []
    room = 0
    for label, text in passages:
        for piece in _pieces(text, whole - _units(label)):
            line = label + piece
            if _units(line) > room:
                parts.append([])
                room = whole
            parts[-1].append(line)
            room -= _units(line) + 1
    return [heading + "\n".join(lines) for lines in parts]


def _pieces(text: str, limit: int) -> Iterator[str]:
    for piece in split(text, limit):
        smaller = [piece] if _units(piece) <= limit else split(piece, limit // 2)
        yield from filter(str.strip, smaller)
