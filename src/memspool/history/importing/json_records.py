"""Walks the records of a JSON or JSON Lines file, with few of them in memory at a time.

The standard decoder reads a value that is on one line, and a fault in it costs only that line.
ijson streams a document of several lines, which a fault gets refused, and a very long line.
"""

import codecs
import io
import json
import re
import string
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import chain, islice, takewhile
from typing import Any, BinaryIO, NamedTuple

import ijson
from ijson.backends import python as backend  # the C one changes or refuses a lone surrogate

from memspool.config.files import as_mapping
from memspool.errors import InvalidInput
from memspool.history.importing.fields import Broken

_LISTS = (
    "messages",
    "conversations",
    "conversation",
    "sessions",
    "chats",
    "history",
    "data",
    "contents",
)
_DEEPEST_LIST = 8
_DEEPEST_VALUE = 900
_WINDOW = 400_000  # how many characters are read ahead
_NOT_UTF8 = "not UTF-8 text; save it as UTF-8"
_CUT_SHORT = "not valid JSON (it is never closed); the file is cut short"
_DECODER = json.JSONDecoder(strict=False)
# Between values there may also be comments, and the fence of a block pasted from Markdown.
_GAP = re.compile(r"[\s,\ufeff\u200b\x1a]*(?:(?://|#|```).*)?", re.DOTALL)
# A first line that is left open and not followed by a whole record, or is followed by a key.
_DOCUMENT = re.compile(r'.*(?:[\[{,]\s*\n(?![\[{].*[\]}]\s*\n).|\n\s*"\w+"\s*:)')
# Commas before a closing bracket. The group passes over strings and other commas.
_LAST_COMMAS = re.compile(r""",[\s,]*+(?=[\]}])|("(?:[^"\\]|\\.)*+"?|,[\s,]*+)""")
_ESCAPE = re.compile(r"\\.")
_BRACKET, _PAST_QUOTE = re.compile(r"[^\]}]*[\]}]|[^\]}]+"), re.compile(r'(?!\Z)[^"]*[^\]}]*.?')
# Python writes these words where JSON has no number. They pass through ijson as random digits.
_NAN, _INFINITY = str(uuid.uuid4().int), str(uuid.uuid4().int)


class Record(NamedTuple):
    """A value that holds no list of records. An object's keys are in lower case."""

    place: str
    value: Any


class Opened(NamedTuple):
    """Starts a list of records. `fields` are its object's, and may be whole only at `Closed`."""

    place: str
    fields: dict[str, Any]


class Closed:
    """Ends the latest list of records."""


Step = Record | Opened | Closed | Broken


class _Event(NamedTuple):
    kind: str
    value: Any
    depth: int
    line: int
    offset: int


class _NotJson(InvalidInput):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")
        self.line, self.cause = line, cause


class _Lines(Iterator[tuple[int, str]]):
    """Yields each line that is not blank with its number, and a very long one in parts."""

    def __init__(self, file: BinaryIO, start: bytes) -> None:
        self._unread = self._read(file, start + file.read(16))
        self.put_back: list[tuple[int, str]] = []

    def __next__(self) -> tuple[int, str]:
        return self.put_back.pop() if self.put_back else next(self._unread)

    def _read(self, file: BinaryIO, start: bytes) -> Iterator[tuple[int, str]]:
        if start.startswith(b"SQLite format 3"):
            raise InvalidInput("this is a database; give its path, with a name that ends in .db")
        if b"\0" in start or start.startswith((b"\x1f\x8b", b"PK")):
            raise InvalidInput(f"line 1: {_NOT_UTF8}, or unpack it if it is an archive")
        # A byte that is not UTF-8 is only marked here, so that its line alone can be refused.
        utf8 = codecs.getincrementaldecoder("utf-8-sig")("surrogateescape")
        decoder, line, rest = io.IncrementalNewlineDecoder(utf8, translate=True), 1, ""
        for data in chain([start], iter(lambda: file.read(_WINDOW), b""), [b"\n"]):
            *whole, rest = (rest + decoder.decode(data)).split("\n")
            yield from ((n, text + "\n") for n, text in enumerate(whole, line) if text.strip())
            line += len(whole)
            if len(rest) > _WINDOW:
                # No part ends within an escape, or a word such as NaN.
                end = len(rest.rstrip(string.ascii_letters + "\\")) or len(rest)
                yield line, rest[:end]
                rest = rest[end:]


def walk(file: BinaryIO, start: bytes = b"") -> Iterator[Step]:
    """Yield the file's records and broken lines. Raise `InvalidInput` at a malformed document.

    `start` is what the caller has read of the file already.
    """
    lines, broken = _Lines(file, start), 0
    for line, text in lines:
        if line == broken or not (text := _GAP.sub("", text, count=1)):
            continue
        open_lists = 0
        try:
            for step in _first_value(line, text, lines):
                open_lists += isinstance(step, Opened) - isinstance(step, Closed)
                yield step
        except _NotJson as fault:
            if fault.line > line:
                raise
            broken = line
            yield from [Closed()] * open_lists
            yield Broken(f"line {line}", fault.cause)


def _first_value(line: int, text: str, lines: _Lines) -> Iterator[Step]:
    """Read the value with which `text` starts, and put back what follows it."""
    try:
        value, end = _DECODER.raw_decode(text)
        text[:end].encode()
    except json.JSONDecodeError as error:
        is_long = not text.endswith("\n")
        if not is_long and (fixed := _LAST_COMMAS.sub(r"\1", text)) != text:
            return _first_value(line, fixed, lines)
        if text[0] not in "[{" or not (is_long or _opens_document(line, text, lines)):
            raise _NotJson(line, f"not valid JSON ({error.msg.removesuffix(' at')})") from None
        events = _events(line, text, lines, lines.put_back)
        return _streamed(next(events), events, 0)
    except UnicodeEncodeError:
        raise _NotJson(line, _NOT_UTF8) from None
    except (RecursionError, ValueError):
        raise _NotJson(line, "nested too deep, or with an absurdly long number") from None
    lines.put_back.append((line, text[end:]))
    return _decoded(value, f"line {line}", 0)


def _opens_document(line: int, text: str, lines: _Lines) -> bool:
    """Tell a document's first line from a broken one of JSON Lines, by the two lines after it."""
    following = list(islice(lines, 2))
    lines.put_back += reversed(following)
    try:
        list(_events(line, text, iter(following), []))
    except _NotJson as fault:
        if fault.cause == _CUT_SHORT and len(following) == 2:
            return True
        if following and _DOCUMENT.match(text + following[0][1]):
            raise InvalidInput(str(fault)) from None
        return False
    return True


def _events(
    start: int, text: str, later: Iterator[tuple[int, str]], put_back: list[tuple[int, str]]
) -> Iterator[_Event]:
    """Parse the object or list with which `text` starts, and put back what follows it.

    ijson gets the text up to each closing bracket, where the value may end and its buffer is freed.
    """
    found = ijson.sendable_list()
    parser = backend.basic_parse_coro(found)  # with `use_float`, it would refuse 1e999
    depth, offset, quotes, before = 0, 0, 0, start
    try:
        for line, raw in chain([(start, text)], later):
            text, at, reach = raw.replace("NaN", _NAN).replace("Infinity", _INFINITY), 0, _BRACKET
            while part := reach.match(text, at):
                parser.send(part[0].encode())
                at, reach = part.end(), _BRACKET if found else _PAST_QUOTE  # else it is in a string
                for kind, value in found:
                    depth -= kind.startswith("end")
                    if kind.startswith("end") and not depth:
                        put_back.append((line, _as_written(text[at:])))
                    yield _Event(kind, _as_written(value), depth, line, offset + at)
                    depth += kind.startswith("start")
                    if depth > _DEEPEST_VALUE:
                        raise _NotJson(line, "nested too deep")
                if not depth:
                    return
                found.clear()
            offset, before = offset + at, line
            quotes += _ESCAPE.sub("", raw).count('"')
            if quotes % 2 and raw.endswith("\n"):  # ijson would read on, and name a later line
                raise _NotJson(line, "not valid JSON (a string is never closed)")
        raise _NotJson(before, _CUT_SHORT)
    except (ijson.JSONError, json.JSONDecodeError, UnicodeError) as error:  # these quote the text
        if before == start and offset > _WINDOW:  # a long line of JSON Lines was cut short
            put_back.append((line, raw))
            line = before
        cause = _NOT_UTF8 if isinstance(error, UnicodeError) else "not valid JSON"
        raise _NotJson(line, cause) from None
    finally:
        with suppress(ijson.JSONError):  # it repeats that the value is unfinished
            parser.close()


def _as_written(value: Any) -> Any:
    """Turn one of ijson's values into what `json.loads` gives."""
    text = str(value).replace(_NAN, "NaN").replace(_INFINITY, "Infinity")
    if isinstance(value, str):
        return text
    return float(text) if isinstance(value, Decimal) or text != str(value) else value


def _decoded(value: Any, place: str, depth: int) -> Iterator[Step]:
    """Walk a value that is in memory."""
    fields, records = {}, value
    if isinstance(value, dict):
        value = fields = as_mapping(value, "a record")
        records = fields[key] if (key := _key_of_records(fields)) else None
    if depth > _DEEPEST_LIST:
        yield Broken(place, "nested too deep")
    elif isinstance(records, list):
        yield Opened(place, fields)
        for each in records:
            yield from _decoded(each, place, depth + 1)
        yield Closed()
    else:
        yield Record(place, value)


def _streamed(start: _Event, events: Iterator[_Event], depth: int) -> Iterator[Step]:
    """Walk the value that begins with `start`, without building its list of records."""
    place, inside = f"line {start.line}", _inside(start, events)
    if depth > _DEEPEST_LIST or not start.kind.startswith("start"):
        yield from _decoded(_built(start, inside), place, depth)
        return
    if start.kind == "start_array":
        yield Opened(place, {})
        yield from (step for each in inside for step in _streamed(each, inside, depth + 1))
        yield Closed()
        return
    ahead = []  # a later key may say what the object is, or whose its messages are
    for event in inside:
        ahead.append(event)
        if event.offset > start.offset + _WINDOW:
            break
    fields, opened = as_mapping(_built(start, ahead), "a record"), False
    for name in (inside := chain(ahead, inside)):
        key, first = name.value.strip().lower(), next(inside)
        items = _inside(first, inside)
        is_list = first.kind == "start_array"
        if is_list and not opened and key == _key_of_records(fields | {key: []}):
            opened = True
            yield Opened(place, fields)
            yield from (step for each in items for step in _streamed(each, items, depth + 1))
        else:
            fields[key] = _built(first, items)
    yield Closed() if opened else Record(place, fields)


def _inside(start: _Event, events: Iterator[_Event]) -> Iterator[_Event]:
    """Return the events within the value that `start` begins. They consume its end too."""
    inner = takewhile(lambda event: event.depth > start.depth, events)
    return inner if start.kind.startswith("start") else iter(())


def _built(start: _Event, events: Iterable[_Event]) -> Any:
    builder = ijson.ObjectBuilder()
    for event in chain([start], events):
        builder.event(event.kind, event.value)
    return builder.value


def _key_of_records(fields: dict[str, Any]) -> str | None:
    """Return the likeliest key under which an object that is no message has a list of records."""
    keys = (key for key in _LISTS if isinstance(fields.get(key), list))
    return None if "role" in fields else next(keys, None)
