"""Keeps the passages that recall searches: excerpts of events, small enough to quote."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import bindparam, delete, func, insert, select, text, update

from memspool.errors import UnreadableEvent
from memspool.events import Origin, Turn, decode_origin
from memspool.journal.db.database import Transaction, chunks
from memspool.journal.schema import EVENTS, PASSAGES
from memspool.text.split import split
from memspool.text.terms import terms

_TELLING_CHARS = 24
_PASSAGE_CHARS = 900
# Indexing happens under the journal's write lock, so a huge message gives its start and its end.
_INDEXED_CHARS = 500_000

_NEXT = select(func.coalesce(func.max(PASSAGES.c.position), 0) + 1).where(
    PASSAGES.c.session_id == bindparam("session")
)
_ADD = insert(PASSAGES).inline().values(position=_NEXT.scalar_subquery())


@dataclass(frozen=True)
class Passage:
    """An excerpt as recall quotes it, and its search terms."""

    text: str
    terms: str


def of_turn(turn: Turn, author: str | None) -> list[Passage]:
    """Split a turn's dialogue into passages, each labelled with its speaker."""
    labels = {"user": author or "User", "assistant": "Assistant"}
    return [part for m in turn.dialogue for part in of_note(labels[m.role], m.text)]


def of_note(label: str, text: str) -> list[Passage]:
    """Split a text into passages that each start with the label."""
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
    """Index an event's excerpts for its audience, each at the next position of its session."""
    event = {"event_id": event_id, "profile": profile, "user_id": origin.user, "created_at": at}
    common = {**event, **_audience(origin), "session_id": session_id, "session": session_id}
    tx.execute_many(_ADD, [common | vars(excerpt) for excerpt in excerpts])


def fill_audiences(tx: Transaction, profile: str) -> None:
    """Give a platform and a group to passages that an agent of an earlier release has added.

    Such an agent may go on writing after the migration. Until then no gateway recalls them.
    """
    unfilled = select(PASSAGES.c.id, EVENTS.c.origin).join_from(PASSAGES, EVENTS).limit(500)
    indexed_as = text("passages.platform IS NULL AND passages.user_id <> ''")  # a partial index
    rows = tx.execute(unfilled.where(PASSAGES.c.profile == profile, indexed_as)).all()
    for each, origin in rows:
        with suppress(UnreadableEvent):  # its job is held, and reported
            tx.execute(update(PASSAGES).filter_by(id=each), **_audience(decode_origin(origin)))


def lines_of(tx: Transaction, event_ids: Sequence[int]) -> set[str]:
    """Return the lines that recall may have quoted from these events, except very short ones."""
    queries = (select(PASSAGES.c.text).where(PASSAGES.c.event_id.in_(c)) for c in chunks(event_ids))
    texts = (quoted for query in queries for quoted in tx.execute(query).scalars())
    return {line for quoted in texts for line in quoted.splitlines() if len(line) >= _TELLING_CHARS}


def remove_event(tx: Transaction, event_id: int) -> None:
    """Remove an event's passages."""
    tx.execute(delete(PASSAGES).filter_by(event_id=event_id))


def remove_subject(tx: Transaction, profile: str, subject: str, user: str | None = None) -> None:
    """Remove the passages of every write to a memory, or those of one user's writes."""
    writes = select(EVENTS.c.id).filter_by(profile=profile, subject=subject)
    removal = delete(PASSAGES).where(PASSAGES.c.event_id.in_(writes))
    tx.execute(removal if user is None else removal.filter_by(user_id=user))


def _audience(origin: Origin) -> dict[str, str | None]:
    return {"platform": origin.bound_platform, "group_id": origin.group}
