"""Embeds the passages or the copied memories that lack a vector, newest first."""

import time
from collections import deque
from typing import TYPE_CHECKING

from memspool.journal import Database
from memspool.journal.search import vectors
from memspool.recall.meaning import text_to_embed

if TYPE_CHECKING:
    from memspool.recall.meaning.model import Model

_SCANNED_IDS = 2000  # in one statement, as deliveries read through the same connection
_MEMORY_CHARS = 1000
_SETTLED_SECONDS = 10  # by when a transaction that had taken an id has ended


class Backlog:
    """Walks once through the ids of one source, and then follows the new ones."""

    def __init__(
        self, database: Database, profile: str, source: vectors.Source, model: "Model"
    ) -> None:
        self._database = database
        self._source = source
        self._model = model
        self._vectors = vectors.Vectors(profile, model.key)
        self._newest = 0
        self._ranges: list[tuple[int, int]] = []
        """The ids after the first and up to the second have yet to be looked at. Newest last."""
        self._unsettled: deque[tuple[float, tuple[int, int]]] = deque()
        """Ranges to look at once more, and when: on a server, ids may commit out of order."""

    def step(self) -> bool:
        """Embed one batch, with no lock held meanwhile. Return whether more is left."""
        self._follow()
        if not self._ranges:
            return False
        first, last = self._ranges[-1]
        start, size = max(first, last - _SCANNED_IDS), self._model.batch_size
        with self._database.read() as tx:
            texts = self._vectors.lacking(tx, self._source, start, last, size)
        if texts:
            made = self._model.vectors([self._text(text) for _, text in texts])
            with self._database.write(lock="records", durable=False) as tx:
                self._vectors.store(tx, self._source, texts, made)
        left = texts[-1][0] - 1 if len(texts) == size else start
        self._ranges[-1:] = [(first, left)] if left > first else []
        return bool(self._ranges)

    def _follow(self) -> None:
        with self._database.read() as tx:
            newest = vectors.newest_id(tx, self._source)
        while self._unsettled and self._unsettled[0][0] <= time.monotonic():
            self._ranges.insert(0, self._unsettled.popleft()[1])
        if newest > self._newest and self._database.shared:
            self._unsettled.append((time.monotonic() + _SETTLED_SECONDS, (self._newest, newest)))
        if newest < self._newest:  # the last ones were deleted, or the journal was restored
            self._ranges = [(0, newest)]
        elif newest > self._newest:
            self._ranges.append((self._newest, newest))
        self._newest = newest

    def _text(self, stored: str) -> str:
        return text_to_embed(stored) if self._source == "passages" else stored[:_MEMORY_CHARS]
