"""Walks JSON and JSON Lines alike, one record in memory at a time.

Streaming parsers stop at the first fault and know no line numbers. This one hands each record to
the standard decoder, and after a broken one goes on at the next that starts a line.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

from memspool.config.files import as_mapping
from memspool.history.importing.items import Broken
from memspool.history.importing.json_text import JsonText, NotJson, TooLong

_LISTS = ("messages", "conversations", "conversation", "sessions", "chats", "history", "data")
_DEEPEST = 8
_CUT_SHORT = "the list that starts here is never closed; the file is cut short"


@dataclass(frozen=True)
class Record:
    place: str
    value: Any
    """An object's keys are in lower case."""


@dataclass(frozen=True)
class Opened:
    """A list of records starts."""

    place: str
    fields: dict[str, Any]
    """The other keys of the object that holds it. A huge one has them all only by `Closed`."""


class Closed:
    pass


Step = Record | Opened | Closed | Broken


def walk(file: BinaryIO) -> Iterator[Step]:
    text = JsonText(file)
    damaged = False
    while first := text.peek():
        if damaged and first in "]}":  # of a list that was given up
            text.move()
            continue
        for step in _value(text, 0):
            damaged = damaged or isinstance(step, Broken)
            yield step


def _value(text: JsonText, depth: int) -> Iterator[Step]:
    first, line = text.peek(), text.line
    indent = text.indent if depth else text.indent or 0
    try:
        if depth > _DEEPEST:
            raise NotJson(line, "nested too deep")
        if first == "[":
            yield Opened(f"line {line}", {})
            yield from _closing(_list(text, depth))
        elif first == "{":
            yield from _object(text, depth)
        else:
            yield Record(f"line {line}", text.value())
    except NotJson as error:
        if indent is None:
            raise
        yield _skip(text, line, indent, error, one_line=first not in "[{")


def _object(text: JsonText, depth: int) -> Iterator[Step]:
    line = text.line
    fields: dict[str, Any] = {}
    try:
        value, length = text.look()
    except TooLong:
        pass
    except NotJson as error:
        if not depth and not error.last_comma and text.is_one_of_lines():
            yield _skip(text, line, 0, NotJson(line, error.cause), one_line=True)
            return
    else:
        fields = as_mapping(value, "a record")
        if not any(_holds_records(fields, k) and isinstance(v, list) for k, v in fields.items()):
            text.take(length)
            yield Record(f"line {line}", fields)
            return
    yield from _keys(text, fields, depth)


def _keys(text: JsonText, fields: dict[str, Any], depth: int) -> Iterator[Step]:
    line, place, opened = text.line, f"line {text.line}", False
    text.move()
    try:
        while (first := text.peek()) != "}":
            if first != '"':
                left_open = not first or (first in "{]" and text.indent is not None)
                cause = "it is never closed" if left_open else "expected a name in double quotes"
                raise NotJson(line if left_open else text.line, f"not valid JSON ({cause})")
            key = text.value().strip().lower()
            if text.peek() != ":":
                raise NotJson(text.line, "not valid JSON (expected a colon)")
            text.move()
            if text.peek() == "[" and _holds_records(fields, key) and not opened:
                opened = True
                yield Opened(place, fields)
                yield from _list(text, depth)
            else:
                fields[key] = text.value()
    except NotJson:
        if opened:
            yield Closed()
        raise
    text.move()
    yield Closed() if opened else Record(place, fields)


def _holds_records(fields: dict[str, Any], key: str) -> bool:
    """Of the names that such a list goes by, the likeliest that the object has."""
    likelier = _LISTS[: _LISTS.index(key)] if key in _LISTS else None
    if likelier is None or "role" in fields:
        return False
    return not any(isinstance(fields.get(name), list) for name in likelier)


def _list(text: JsonText, depth: int) -> Iterator[Step]:
    line = text.line
    text.move()
    while (first := text.peek()) != "]":
        if not first:
            raise NotJson(line, _CUT_SHORT)
        yield from _value(text, depth + 1)
    text.move()


def _closing(steps: Iterator[Step]) -> Iterator[Step]:
    try:
        yield from steps
    except NotJson:
        yield Closed()
        raise
    yield Closed()


def _skip(text: JsonText, line: int, indent: int, error: NotJson, *, one_line: bool) -> Broken:
    """Move past the value that starts on `line`, going by how the lines are indented."""
    last = text.line
    if text.indent is None or text.line == line:
        text.skip_line()
    else:
        last -= 1
    while not one_line and (first := text.peek()):
        if first in "{}[]" and (text.indent or 0) <= indent:
            if first == "}" and text.indent == indent:
                last = text.line
                text.move()
            break
        last = text.line
        text.skip_line()
    unread = last > error.line and error.cause != _CUT_SHORT
    lost = f"; not read from there to line {last}" if unread else ""
    return Broken(f"line {error.line}", error.cause + lost)
