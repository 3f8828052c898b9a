"""Works out what a staged conversation adds to the messages that the journal has seen.

This is `ingest.transcript.align` for a conversation of any length. Exchanges are paired on disk by
their question and their reply, one with one, so that words really said twice count twice.
"""

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from memspool.history.importing.stage import Stage, Staged, State
from memspool.ingest.transcript import asks, ends_in_reply

T = TypeVar("T")

GAP = "gap"
"""Stands among the digests where messages are missing."""

SCHEMA = """
    CREATE TABLE seen (id INTEGER PRIMARY KEY, start, asked, reply, digests, pair);
    CREATE INDEX seen_by_digests ON seen (digests, pair);
    CREATE INDEX seen_by_sides ON seen (asked, reply, pair);
    CREATE INDEX seen_by_reply ON seen (reply, pair);
    CREATE INDEX seen_by_pair ON seen (pair) WHERE pair IS NOT NULL;
    CREATE TABLE unpaired (id INTEGER PRIMARY KEY, asked, reply, digests);
    CREATE INDEX unpaired_by_digests ON unpaired (digests);
    CREATE INDEX unpaired_by_sides ON unpaired (asked, reply);
"""
# An agent may report a turn without its tool traffic.
_LIKENESSES = ("digests = :digests", "asked = :asked AND reply = :reply")
# One of the two was caught in mid-turn, or lost a side to a broken line.
_PARTLY = " UNION ALL ".join(
    f"SELECT id FROM seen WHERE pair IS NULL AND :{side} <> '' AND {side} = :{side} AND {gap} = ''"
    for side, other in (("asked", "reply"), ("reply", "asked"))
    for gap in (other, f":{other}")
)


@dataclass(frozen=True)
class Exchange:
    """A question with what answers it, and those of its messages that the journal lacks."""

    messages: list[Staged]
    new: list[Staged]
    position: int
    """Where the new ones belong among the seen digests, as those stood before the import."""


def exchanges(messages: Iterable[T], digest_of: Callable[[T], str]) -> Iterator[list[T]]:
    """Split messages into exchanges, each from a user's message to the first reply."""
    part: list[T] = []
    for each in messages:
        before, this = digest_of(part[-1]) if part else None, digest_of(each)
        if before and (asks(this) or ends_in_reply([before]) or GAP in (before, this)):
            yield part
            part = []
        part.append(each)
    if part:
        yield part


class Comparison:
    """Compares one staged chat with the digests that the journal has seen of it."""

    def __init__(self, stage: Stage, chat: int, seen: Iterable[str]) -> None:
        self._stage, self._chat, self._space = stage, chat, stage.space
        self._space.execute("DELETE FROM seen")
        self.length = 0
        for part in exchanges(seen, str):
            sql = "INSERT INTO seen (start, asked, reply, digests) VALUES (?, ?, ?, ?)"
            self._space.execute(sql, [self.length, *_sides(part), " ".join(part)])
            self.length += len(part)

    def exchanges(self, *, older: bool) -> Iterator[Exchange]:
        """Yield the file's exchanges. If `older`, they come first where the two share none."""
        if self.length:
            self._pair()
        shares = self._first("SELECT 1 FROM seen WHERE pair IS NOT NULL")
        last = 0 if older and not shares else self.length
        for number, messages in enumerate(self._given(), 1):
            near = self._first("SELECT * FROM seen WHERE pair >= :n ORDER BY pair", n=number)
            if near is None or near["pair"] != number:
                yield Exchange(messages, messages, near["start"] if near else last)
            else:
                yield _rest(messages, near["digests"].split(), near["start"])

    def _given(self) -> Iterator[list[Staged]]:
        return exchanges(_with_gaps(self._stage.messages(self._chat)), lambda each: each.digest)

    def _pair(self) -> None:
        space = self._space
        space.execute("DELETE FROM unpaired")
        parts = ([each.digest for each in part] for part in self._given())
        sql = "INSERT INTO unpaired (asked, reply, digests) VALUES (?, ?, ?)"
        space.executemany(sql, ((*_sides(part), " ".join(part)) for part in parts))
        for likeness in (*_LIKENESSES, None):
            expected = 1
            for given in map(dict, space.execute("SELECT * FROM unpaired ORDER BY id")):
                if likeness:
                    found = self._same(given, likeness, expected)
                else:
                    found = self._first(_PARTLY, **given)
                if found:
                    space.execute("UPDATE seen SET pair = ? WHERE id = ?", [given["id"], found[0]])
                    space.execute("DELETE FROM unpaired WHERE id = :id", given)
                    expected = found[0] + 1

    def _same(self, given: dict[str, Any], likeness: str, expected: int) -> sqlite3.Row | None:
        free = f"FROM seen WHERE pair IS NULL AND {likeness}"
        if found := self._first(f"SELECT id {free} AND id = :expected", expected=expected, **given):
            return found
        found = self._first(f"SELECT MIN(id), COUNT(*) {free}", **given)
        later = f"SELECT 1 FROM unpaired WHERE {likeness} AND id > :id"
        # Out of step, so it is a pair only if the later repeats of these words leave one over.
        if found and found[1] and not self._first(later, skip=found[1] - 1, **given):
            return found
        return None

    def _first(self, sql: str, skip: int = 0, **values: object) -> sqlite3.Row | None:
        row: sqlite3.Row | None = self._space.execute(
            f"{sql} LIMIT 1 OFFSET :skip", {"skip": skip, **values}
        ).fetchone()
        return row


def _with_gaps(messages: Iterable[Staged]) -> Iterator[Staged]:
    """Mark where a file lacks what a summary stands for: the next reply is another question's."""
    cut, unanswered = None, False
    for each in messages:
        if each.state in (State.SAID, State.INHERITED):
            if cut and unanswered and not asks(each.digest):
                yield cut._replace(digest=GAP)
            yield each
            unanswered = not ends_in_reply([each.digest])
        cut = each if each.state is State.CUT else None


def _sides(digests: Sequence[str]) -> tuple[str, str]:
    return digests[0] if asks(digests[0]) else "", digests[-1] if ends_in_reply(digests) else ""


def _rest(messages: list[Staged], seen: list[str], start: int) -> Exchange:
    asked, _ = _sides([each.digest for each in messages])
    had_question, had_reply = _sides(seen)
    if asked and not had_question:
        return Exchange(messages, messages[:1], start)
    new, left = [], Counter(seen)
    if not had_reply:
        for each in messages:
            left[each.digest] -= 1
            new += [each] * (left[each.digest] < 0)
    return Exchange(messages, new, start + len(seen))
