"""A window that moves over JSON text, and knows its line."""

import codecs
import io
import json
import re
from typing import Any, BinaryIO

from memspool.errors import InvalidInput

NOT_UTF8 = "not UTF-8 text; save it as UTF-8"
UNDECODED = re.compile("[\udc80-\udcff]")

_WINDOW = 1 << 17
# Also comments, and the fence around a block that was pasted from Markdown.
_GAP = re.compile(r"(?:[\s,\ufeff\u200b\x1a\x1e]++|(?://|#|```)[^\n]{0,1000}+(?![^\n]))*+")
_LAST_COMMA = re.compile(r",\s?[\]}]")
_AFTER_A_STRING = re.compile(r"\s*[,\]}]")
_NEXT_LINE = re.compile(r"(\S)[^\S\n]*\n\s*(\S)")
_LENIENT, _STRICT = json.JSONDecoder(strict=False), json.JSONDecoder()


class NotJson(Exception):
    def __init__(self, line: int, cause: str, *, last_comma: bool = False) -> None:
        self.line, self.cause, self.last_comma = line, cause, last_comma


class TooLong(Exception):
    """The value goes on beyond the window."""


class JsonText:
    def __init__(self, file: BinaryIO) -> None:
        start = file.read(16)
        if start.startswith(b"SQLite format 3"):
            raise InvalidInput("this is a database; give its path, with a name that ends in .db")
        if b"\0" in start or start.startswith((b"\x1f\x8b", b"PK")):
            raise InvalidInput(f"line 1: {NOT_UTF8}, or unpack it if it is an archive")
        # A byte that is not UTF-8 is only marked here, so that `take` can refuse its record alone.
        decoder = codecs.getincrementaldecoder("utf-8-sig")("surrogateescape")
        self._decoder = io.IncrementalNewlineDecoder(decoder, translate=True)
        self._file, self._ended = file, False
        self._text, self._at = self._decoder.decode(start), 0
        self.line = 1
        self.indent: int | None = 0
        """None unless only white space is before the position on its line."""

    def peek(self) -> str:
        """Move to the next token and return its first character. Commas count as white space."""
        while True:
            self._fill(_WINDOW)
            gap = _GAP.match(self._text, self._at)
            assert gap
            indent = self.indent
            if "\n" in gap[0]:
                indent = len(gap[0].rpartition("\n")[2])
            elif indent is not None:
                indent += len(gap[0])
            self.move(len(gap[0]))
            self.indent = indent
            if self._ended or self._at < len(self._text):
                return self._text[self._at : self._at + 1]

    def move(self, count: int = 1) -> None:
        self.line += self._text.count("\n", self._at, self._at + count)
        self._at += count
        self.indent = None

    def skip_line(self) -> None:
        while (end := self._text.find("\n", self._at)) < 0 and not self._ended:
            self._at = len(self._text)
            self._fill(_WINDOW)
        self.move((len(self._text) if end < 0 else end) - self._at)

    def look(self) -> tuple[Any, int]:
        """The value here and its length, without moving."""
        try:
            value, end = _LENIENT.raw_decode(self._text, self._at)
        except json.JSONDecodeError as error:
            at_edge = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 16
            if at_edge and not self._ended:
                raise TooLong from None
            raise self._explain(error) from None
        except (RecursionError, ValueError):
            raise NotJson(self.line, "nested too deep, or with an absurdly long number") from None
        if end == len(self._text) and not self._ended:
            raise TooLong
        runs_on = isinstance(value, str) and self._text.find("\n", self._at, end) >= 0
        if runs_on and not _AFTER_A_STRING.match(self._text, end):
            raise NotJson(self.line, "not valid JSON (a quote is missing)")
        return value, end - self._at

    def take(self, length: int) -> None:
        if found := UNDECODED.search(self._text, self._at, self._at + length):
            raise NotJson(self._line_of(found.start()), NOT_UTF8)
        self.move(length)

    def value(self) -> Any:
        """Read the value here, however long."""
        while True:
            try:
                value, length = self.look()
            except TooLong:
                self._fill(2 * (len(self._text) - self._at))
            else:
                self.take(length)
                return value

    def is_one_of_lines(self) -> bool:
        """Whether the object here looks like a line of JSON Lines, and no document's start."""
        turn = _NEXT_LINE.search(self._text, self._at)
        return turn[1] not in "[{" and turn[2] == "{" if turn else self._ended

    def _explain(self, error: json.JSONDecodeError) -> NotJson:
        try:  # which stops at the end of the line on which a quote is missing
            _STRICT.raw_decode(self._text, self._at)
        except json.JSONDecodeError as earlier:
            error = earlier
        if UNDECODED.match(self._text, error.pos):
            return NotJson(self._line_of(error.pos), NOT_UTF8)
        cause = f"not valid JSON ({error.msg.removesuffix(' at')})"
        comma = _LAST_COMMA.search(self._text, max(error.pos - 2, self._at), error.pos + 3)
        return NotJson(self._line_of(error.pos), cause, last_comma=bool(comma))

    def _line_of(self, position: int) -> int:
        return self.line + self._text.count("\n", self._at, position)

    def _fill(self, size: int) -> None:
        while not self._ended and len(self._text) - self._at < size:
            data = self._file.read(max(size, 2 * _WINDOW))
            self._ended = not data
            self._text = self._text[self._at :] + self._decoder.decode(data, self._ended)
            self._at = 0
