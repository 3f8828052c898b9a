"""The full-text index: excerpts of events, small enough to quote in a recall."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from memspool.errors import UnreadableEvent
from memspool.events import Origin, Turn, decode_origin
from memspool.journal.db.database import Database, Matches, Transaction
from memspool.journal.records import audiences
from memspool.text.split import split
from memspool.text.terms import terms

IN_SCOPE = """
    p.profile = :profile AND CASE WHEN :group_id <> '' THEN p.group_id = :group_id
        ELSE p.user_id = :user AND (:platform = '' OR p.platform IN ('', :platform)) END
    AND (p.session_id IS NULL OR p.event_id <= :from_event OR p.session_id NOT IN (
        SELECT id FROM sessions WHERE profile = :profile AND name = :session))
"""
"""A group's passages, or one user's, less those that the asking agent still has in its context."""

_OF_ANOTHER_USER = {"User": "Another user", "About the user": "About another user"}
_TELLING_CHARS = 24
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
    origin: Origin,
    session_id: int | None,
    excerpts: Sequence[Passage],
    at: float,
) -> None:
    common = {
        "event_id": event_id,
        "profile": profile,
        "user": origin.user,
        "platform": audiences.platform_of(origin),
        "group_id": audiences.group_of(origin),
        "session_id": session_id,
    }
    tx.run_each(
        """
        INSERT INTO passages (event_id, profile, user_id, platform, group_id, session_id,
            created_at, text, terms, position)
        VALUES (:event_id, :profile, :user, :platform, :group_id, :session_id, :at, :text, :terms,
            (SELECT COALESCE(MAX(position), 0) + 1 FROM passages WHERE session_id = :session_id))
        """,
        [{**common, **vars(excerpt), "at": at} for excerpt in excerpts],
    )


def fill_audiences(tx: Transaction, profile: str) -> None:
    """Give a platform and a group to passages that an agent of an earlier release has added.

    Such an agent may go on writing after the migration. Until then no gateway recalls them.
    """
    rows = tx.rows(
        "SELECT p.id, e.origin FROM passages p JOIN events e ON e.id = p.event_id "
        "WHERE p.profile = :profile AND p.platform IS NULL AND p.user_id <> '' LIMIT 500",
        profile=profile,
    )
    for row in rows:
        with suppress(UnreadableEvent):  # its job is held and named
            origin = decode_origin(row.origin)
            tx.run(
                "UPDATE passages SET platform = :platform, group_id = :group WHERE id = :id",
                id=row.id,
                platform=audiences.platform_of(origin),
                group=audiences.group_of(origin),
            )


def lines_of(tx: Transaction, event_ids: Sequence[int]) -> set[str]:
    """Return the lines that recall may have quoted from these events, less the commonplace."""
    rows = tx.rows("SELECT text FROM passages WHERE event_id IN :ids", ids=list(event_ids))
    return {line for row in rows for line in row.text.splitlines() if len(line) >= _TELLING_CHARS}


def remove_event(tx: Transaction, event_id: int) -> None:
    tx.run("DELETE FROM passages WHERE event_id = :id", id=event_id)


def remove_subject(tx: Transaction, profile: str, subject: str, user: str | None = None) -> None:
    """Remove the passages of every write to a memory, or those of one user's writes."""
    tx.run(
        "DELETE FROM passages WHERE user_id = COALESCE(:user, user_id) AND event_id IN "
        "(SELECT id FROM events WHERE profile = :profile AND subject = :subject)",
        profile=profile,
        subject=subject,
        user=user,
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
    asker: Origin

    def match(self, words: list[str], limit: int) -> Matches:
        return self.database.match(self.tx, words, self._scope, limit)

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
            "SELECT p.user_id, p.id, p.session_id, p.position, p.created_at, p.text, p.terms "
            f"FROM passages p WHERE {IN_SCOPE} AND p.id IN :ids",
            ids=list({row.id for row in around}),
            **self._scope,
        )
        return [self._attributed(Hit._make(hit), speaker) for speaker, *hit in rows]

    def _attributed(self, hit: Hit, speaker: str) -> Hit:
        """In a group, another member's words must not pass for the asker's."""
        if speaker == self.asker.user:
            return hit
        label, _, words = hit.text.partition(": ")
        return hit._replace(text=f"{_OF_ANOTHER_USER.get(label, label)}: {words}")

    @cached_property
    def _scope(self) -> dict[str, object]:
        asker = self.asker
        scope: dict[str, object] = {
            "profile": self.profile,
            "user": asker.user,
            "session": asker.session_id,
            "platform": audiences.recall_platform(asker),
            "group_id": audiences.group_of(asker) or "",
        }
        from_event = self.tx.value(
            "SELECT COALESCE(MAX(context_from), 0) FROM sessions WHERE profile = :profile "
            "AND name = :session AND (user_id = :user OR :group_id <> '')",
            **scope,
        )
        return scope | {"from_event": from_event}
