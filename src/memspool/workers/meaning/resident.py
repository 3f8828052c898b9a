"""Keeps the vectors of a profile's active audiences in memory, in step with the journal."""

import threading
import time
import weakref
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from memspool.journal import Database, Transaction
from memspool.journal.search import vectors
from memspool.journal.search.vectors import Audience, Stored
from memspool.recall.meaning import Similar
from memspool.recall.meaning.model import Model
from memspool.recall.meaning.nearest import VectorSet, visible_to
from memspool.recall.meaning.request import Question

MEMORY_BYTES = 128 * 1024 * 1024
"""The most that a worker spends on vectors, for all of its profiles."""

_PASSAGES, _MEMORIES = 100, 30
_LEAST_EMBEDDED = 0.9  # with less, finding nothing would not mean that there is nothing
_PAGE_ROWS = 1000  # an audience of one page is loaded while its question waits
_ID_PAGE_ROWS = 10_000
_PRELOADED_ROWS = 200  # a new worker loads the audiences of so many of the last vectors
_CHECK_SECONDS = 3
_COUNTED_PER_SECOND = 5000  # a large audience changes slowly, and is slow to count
_ENTRY_BYTES = 2000

_everywhere: "weakref.WeakSet[Resident]" = weakref.WeakSet()
_EVICTING = threading.Lock()


@dataclass
class _Entry:
    """The vectors of an audience or of a copy, and the number of texts that should have one."""

    vectors: VectorSet
    size: int = 0
    counted_at: float = 0
    left_out: int = 0
    """How many of the oldest vectors did not fit into memory."""
    used_at: float = field(default_factory=time.monotonic)


class Resident:
    """One profile's vectors by one model. One thread calls `sync`, and any may call `similar`."""

    def __init__(self, database: Database, profile: str, model_key: str) -> None:
        self.key = model_key
        self._database, self._profile = database, profile
        self._stored = vectors.Vectors(profile, model_key)
        self._audiences: dict[Audience, _Entry] = {}
        self._copies: dict[tuple[int, str], _Entry] = {}
        self._wanted: dict[Audience, None] = {}
        self._feeding = threading.Lock()  # keeps `_last` still while a question loads an audience
        self._last: Stored | None = None
        self._total = 0
        """How many vectors the journal should have up to `_last`."""
        self._next_check = 0.0
        self._restart()
        with _EVICTING:
            _everywhere.add(self)

    def similar(self, question: Question, model: Model) -> Similar | None:
        """Answer a question. Return None if too little of its audience is embedded and loaded."""
        audience = Audience(bool(question.group), question.group or question.user)
        context: tuple[list[int], int] = [], 0
        with self._database.read() as tx:
            if question.session is not None:
                context = vectors.own_context(tx, self._profile, question.session, audience)
            memories = self._copy(tx, question)
            passages = self._audiences.get(audience)
            size = self._size(tx, audience, passages or _Entry(VectorSet()))
        if passages is None and size < _PAGE_ROWS:
            with self._feeding:
                passages = self._load(audience)
        if passages is None:
            self._wanted[audience] = None
            return None
        passages.used_at = memories.used_at = time.monotonic()
        embedded = len(passages.vectors) + passages.left_out + len(memories.vectors)
        if embedded < _LEAST_EMBEDDED * (size + memories.size):
            return None
        query = model.query(question.text)
        visible = visible_to(question.platform, question.since, question.until, *context)
        near = passages.vectors.nearest(query, _PASSAGES, visible)
        recalled = memories.vectors.nearest(query, _MEMORIES)
        return Similar(*({k: model.scaled(v) for k, v in d.items()} for d in (near, recalled)))

    def sync(self) -> bool:
        """Take up new vectors, drop deleted ones, and load an audience. Say if more is left."""
        if self._database.reopenings != self._reopenings:
            self._restart()
        with self._feeding:
            more = self._feed()
        if time.monotonic() >= self._next_check:
            self._check()
            self._next_check = time.monotonic() + _CHECK_SECONDS
            _evict()
        if self._wanted and not more:
            audience = self._wanted.popitem()[0]
            if audience not in self._audiences:
                self._load(audience)
        return more or bool(self._wanted)

    def _restart(self) -> None:
        """Forget everything, as a restored journal gives the same ids to other passages."""
        with self._feeding, self._database.read() as tx:
            latest = self._stored.last(tx, _PRELOADED_ROWS)
            self._total = self._stored.total(tx)
            active = [each for stored in reversed(latest) for each in stored.audiences]
            self._wanted = dict.fromkeys([Audience(False, ""), *active])
            self._audiences, self._copies = {}, {}
            self._last = latest[0] if latest else None
            self._reopenings = self._database.reopenings

    def _feed(self) -> bool:
        with self._database.read() as tx:
            rows = self._stored.starting_at(tx, self._up_to, _PAGE_ROWS)
        if self._last and rows[:1] != [self._last]:
            if rows and rows[0].id == self._last.id:
                self._reopenings = -1  # its id was used again, so the journal was restored in place
                return True
            self._next_check = 0  # it was deleted
        new = [row for row in rows if row.id > self._up_to]
        by_audience = defaultdict(list)
        for row in new:
            for audience in row.audiences:
                by_audience[audience].append(row)
        for audience, added in by_audience.items():
            if (entry := self._audiences.get(audience)) and entry.vectors.bytes < MEMORY_BYTES:
                entry.vectors = entry.vectors.plus(added)
            else:
                self._audiences.pop(audience, None)
                self._wanted[audience] = None
        self._last, self._total = new[-1] if new else self._last, self._total + len(new)
        return len(rows) == _PAGE_ROWS

    def _check(self) -> None:
        """Drop from memory what has been deleted from the journal."""
        with self._database.read() as tx:
            total = self._stored.total(tx, self._up_to)
            current = vectors.copies(tx, self._profile) if self._copies else set()
            latest = self._stored.last(tx, 1)
        for copy in self._copies.copy().keys() - current:
            self._copies.pop(copy, None)
        if total == self._total:
            return
        pages = [np.zeros(1, np.int64)]
        while len(pages[-1]):
            with self._database.read() as tx:
                ids = self._stored.ids(tx, int(pages[-1][-1]), _ID_PAGE_ROWS)
            pages.append(np.array(ids, np.int64))
        kept = np.concatenate(pages)
        with self._feeding:
            for entry in self._audiences.copy().values():
                entry.vectors, entry.counted_at = entry.vectors.keeping(kept), 0
            if not latest or latest[0].id < self._up_to:
                self._last = latest[0] if latest else None
            self._total = total

    @property
    def _up_to(self) -> int:
        return self._last.id if self._last else 0

    def _load(self, audience: Audience) -> _Entry:
        """Read an audience's vectors, or as many of the newest as memory has room for."""
        entry, page = _Entry(VectorSet()), list[Stored]()
        while True:
            with self._database.read() as tx:
                before = page[-1] if page else None
                page = self._stored.of_audience(tx, audience, self._up_to, before, _PAGE_ROWS)
            if entry.vectors.bytes < 0.8 * MEMORY_BYTES:
                entry.vectors = entry.vectors.plus(page)
            else:
                entry.left_out += len(page)
            if len(page) < _PAGE_ROWS:
                self._audiences[audience] = entry
                if len(entry.vectors) >= _PAGE_ROWS:  # the next check sees to small ones
                    _evict()
                return entry

    def _size(self, tx: Transaction, audience: Audience, entry: _Entry) -> int:
        if time.monotonic() - entry.counted_at >= entry.size // _COUNTED_PER_SECOND:
            entry.size = vectors.count_leads(tx, self._profile, audience)
            entry.counted_at = time.monotonic()
        return entry.size

    def _copy(self, tx: Transaction, question: Question) -> _Entry:
        if not (copy := vectors.copy_of(tx, self._profile, question.provider, question.scope)):
            return _Entry(VectorSet())
        entry = self._copies.get(copy)
        if entry is None or len(entry.vectors) < entry.size:
            stored = self._stored.of_copy(tx, copy[0])
            embedded = {row: vector for row, vector in stored.items() if vector}
            entry = self._copies[copy] = _Entry(VectorSet.of_memories(embedded), len(stored))
        return entry


def _evict() -> None:
    """Drop the least recently used entries of all profiles, until the rest fit into memory."""
    with _EVICTING:
        tables: list[dict[Any, _Entry]] = [each._audiences for each in _everywhere]
        tables += [each._copies for each in _everywhere]
        held = [(entry, table, key) for table in tables for key, entry in table.copy().items()]
        room = MEMORY_BYTES
        for entry, table, key in sorted(held, key=lambda each: -each[0].used_at):
            room -= entry.vectors.bytes + _ENTRY_BYTES
            if room < 0:
                table.pop(key, None)
