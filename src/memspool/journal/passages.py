"""The full-text index: excerpts of events, small enough to quote in a recall."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from memspool.events import Turn
from memspool.journal.database import Database, Matches, Transaction
from memspool.text.split import split
from memspool.text.terms import terms

IN_SCOPE = """
    p.profile = :profile AND p.user_id = :user
    AND (p.session_id IS NULL OR p.session_id <> :session_id OR p.event_id <= :from_event)
"""
"""One user's passages, less those that the asking session's agent still has in its context."""

_PASSAGE_CHARS = 900
# Indexing happens under the journal's write lock, so a huge message gives its start and its end.
_INDEXED_CHARS = 500_000


@dataclass(frozen=True)
class Passage:
    text: str
    terms: str


class Hit(NamedTuple):
    id: int
    session_id: int | None
    position: int
    """Its place among its session's passages."""
    created_at: float
    text: str
    terms: str


def of_turn(turn: Turn, author: str | None) -> list[Passage]:
    labels = {"user": author or "User", "assistant": "Assistant"}
    return [part for m in turn.dialogue for part in of_note(labels[m.role], m.text)]


def of_note(label: str, text: str) -> list[Passage]:
    if len(text) > _INDEXED_CHARS:
        text = f"{text[: _INDEXED_CHARS // 2]}\n\n{text[-_INDEXED_CHARS // 2 :]}"
    parts = (part.strip() for part in split(text, _PASSAGE_CHARS))
    return [Passage(f"{label}: {part}", " ".join(terms(part))) for part in parts if part]


def add(
    tx: Transaction,
    event_id: int,
    profile: str,
    user: str,
    session_id: int | None,
    excerpts: Sequence[Passage],
    at: float,
) -> None:
    common = {"event_id": event_id, "profile": profile, "user": user, "session_id": session_id}
    tx.run_each(
        """
        INSERT INTO passages
            (event_id, profile, user_id, session_id, created_at, text, terms, position)
        VALUES (:event_id, :profile, :user, :session_id, :at, :text, :terms,
            (SELECT COALESCE(MAX(position), 0) + 1 FROM passages WHERE session_id = :session_id))
        """,
        [{**common, **vars(excerpt), "at": at} for excerpt in excerpts],
    )


def remove_event(tx: Transaction, event_id: int) -> None:
    tx.run("DELETE FROM passages WHERE event_id = :id", id=event_id)


def remove_subject(tx: Transaction, profile: str, subject: str) -> None:
    tx.run(
        "DELETE FROM passages WHERE event_id IN "
        "(SELECT id FROM events WHERE profile = :profile AND subject = :subject)",
        profile=profile,
        subject=subject,
    )


def rarity(count: int, total: int) -> float:
    """The inverse document frequency of a word that `count` passages hold, as BM25 has it."""
    return math.log((total + 1) / (count + 0.5))


@dataclass(frozen=True)
class Searcher:
    """Searches what one session of one user may see."""

    database: Database
    tx: Transaction
    profile: str
    user: str
    session_id: int
    from_event: int

    def match(self, words: list[str], limit: int) -> Matches:
        return self.database.match(self.tx, words, self._scope(), limit)

    def around(self, ids: list[int], reach: int) -> list[Hit]:
        """These passages, and those up to `reach` before and after each."""
        # Two statements: as one, on a table with no statistics yet, PostgreSQL takes minutes.
        around = self.tx.rows(
            """
            SELECT COALESCE(near.id, m.id) AS id FROM passages m LEFT JOIN passages near
                ON near.session_id = m.session_id
                AND near.position BETWEEN m.position - :reach AND m.position + :reach
            WHERE m.id IN :ids
            """,
            ids=ids,
            reach=reach,
        )
        rows = self.tx.rows(
            "SELECT p.id, p.session_id, p.position, p.created_at, p.text, p.terms "
            f"FROM passages p WHERE {IN_SCOPE} AND p.id IN :ids",
            ids=list({row.id for row in around}),
            **self._scope(),
        )
        return list(map(Hit._make, rows))

    def _scope(self) -> dict[str, object]:
        names = ("profile", "user", "session_id", "from_event")
        return {name: getattr(self, name) for name in names}
