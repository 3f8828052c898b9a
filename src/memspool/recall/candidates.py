"""Defines what recall chooses from: passages of the journal, and the provider's memories."""

from dataclasses import dataclass
from typing import Literal

from memspool.journal.search.searcher import Hit

MemorySource = Literal["standing", "answer", "earlier answer", "copy"]
Verdict = Literal[
    "shown", "not relevant", "far below the best", "repeats another", "no room", "already seen"
]


@dataclass(frozen=True)
class Remembered:
    """One of the provider's memories.

    Its `source` is "standing" for a profile that bears on every message, "answer" if the provider
    gave it for this very message, and otherwise where it was found.
    """

    text: str
    terms: frozenset[str]
    source: MemorySource
    ref: str | None = None
    updated_at: float | None = None
    copied_id: int | None = None
    """Its id in the local copy, by which `Similar.memories` knows it."""


@dataclass(slots=True)
class Candidate:
    """A passage or a memory, with its scores and what became of it."""

    item: Hit | Remembered
    listed: int = 0
    """A memory's place in the provider's own order."""
    words: float = 0
    """Its score by the query's words, as a share of the best candidate's."""
    coverage: float = 0
    """The share of the query's weight that it holds, with its neighbours' help."""
    matched: int = 0
    """How many of the query's terms it holds itself."""
    meaning: float | None = None
    """Its similarity to the query, if that is known."""
    score: float = 0
    verdict: Verdict = "shown"

    @property
    def terms(self) -> frozenset[str]:
        """Its distinct search terms."""
        terms = self.item.terms
        return frozenset(terms.split()) if isinstance(terms, str) else terms

    @property
    def order(self) -> tuple[float, int, int, int]:
        """A key that sorts candidates from the oldest to the newest."""
        if isinstance(item := self.item, Hit):
            return item.created_at, item.event_id, item.position, item.part
        return item.updated_at or 0, 0, 0, 0

    @property
    def text(self) -> str:
        """Its words, without a speaker's label."""
        return self.item.text.partition(": ")[2] if isinstance(self.item, Hit) else self.item.text
