"""Keeps the passages that recall searches: excerpts of a few sentences, small enough to quote."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import Integer, bindparam, delete, func, insert, select

from memspool.errors import UnreadableEvent
from memspool.events import Kind, Origin, Turn, decode_origin, decode_turn
from memspool.journal.db.database import Transaction, chunks
from memspool.journal.schema import EVENTS, PASSAGES
from memspool.text.split import split_sentences
from memspool.text.terms import terms

Role = Literal["user", "assistant", "note"]

_TELLING_CHARS = 18
_PASSAGE_CHARS = 320
_LABEL_CHARS = 60
_SHORT_REPLY_PARTS = 2
_LEAD_PARTS = 6
# Indexing happens under the journal's write lock, so a huge message gives its start and its end.
_INDEXED_CHARS = 500_000
_RESERVED_LABELS = {"assistant", "note", "about the user", "remembered", "system"}

_LAST_POSITION = select(func.coalesce(func.max(PASSAGES.c.position), 0)).where(
    PASSAGES.c.session_id == bindparam("session")
)
_NEXT_POSITION = _LAST_POSITION.scalar_subquery() + bindparam("step", type_=Integer)
_ADD = insert(PASSAGES).inline().values(position=_NEXT_POSITION)
_OUTDATED = (PASSAGES.c.profile == bindparam("of")) & PASSAGES.c.role.is_(None)


@dataclass(frozen=True)
class Passage:
    """A part of a message or a note, with its search terms."""

    text: str
    """The speaker's label, a colon and a space, and the words."""
    terms: str
    role: Role | None = None
    """None in one that an earlier release made, which `reindex` replaces."""
    part: int = 0
    parts: int = 1
    lead: bool = True
    """False deep inside a long message. Only lead passages are searched by meaning or by date."""


def of_turn(turn: Turn, author: str | None) -> list[Passage]:
    """Split a turn's dialogue into passages, each labelled with its speaker."""
    return [
        passage
        for message in turn.dialogue
        for passage in (
            _split("user", _label_of(author), message.text)
            if message.role == "user"
            else _split("assistant", "Assistant", message.text)
        )
    ]


def of_note(label: str, text: str) -> list[Passage]:
    """Split a memory's text into passages that each start with the label."""
    return _split("note", label, text)


def _split(role: Role, label: str, text: str) -> list[Passage]:
    if len(text) > _INDEXED_CHARS:
        text = f"{text[: _INDEXED_CHARS // 2]}\n…\n{text[-_INDEXED_CHARS // 2 :]}"
    parts = split_sentences(text.strip(), _PASSAGE_CHARS)
    long_reply = role == "assistant" and len(parts) > _SHORT_REPLY_PARTS
    leads = 1 if long_reply else _LEAD_PARTS
    # After a long paste, the user's own words are often at the end.
    last = -1 if long_reply else len(parts) - 1
    return [
        Passage(
            f"{label}: {part}", " ".join(terms(part)), role, n, len(parts), n < leads or n == last
        )
        for n, part in enumerate(parts)
    ]


def _label_of(author: str | None) -> str:
    """Make a label of a name, which its owner chose and which must not pass for another's."""
    name = " ".join((author or "").translate(dict.fromkeys(b":[]", " ")).split())[:_LABEL_CHARS]
    return f"User ({name})" if name.casefold() in _RESERVED_LABELS else name or "User"


def add(
    tx: Transaction,
    event_id: int,
    profile: str,
    origin: Origin,
    session_id: int | None,
    excerpts: Sequence[Passage],
    at: float,
) -> None:
    """Index an event's excerpts. The parts of a message share the next position of its session."""
    common = _columns(event_id, profile, origin, session_id, at) | {"session": session_id}
    for each in excerpts:
        tx.execute_later(_ADD, common | vars(each) | {"step": int(each.part == 0)})


def _columns(
    event_id: int, profile: str, origin: Origin, session_id: int | None, at: float
) -> dict[str, object]:
    audience = {"user_id": origin.user, "platform": origin.bound_platform, "group_id": origin.group}
    place = {"session_id": session_id, "project": origin.repository, "created_at": at}
    return {"event_id": event_id, "profile": profile, **audience, **place}


def count_outdated(tx: Transaction, profile: str) -> int:
    """Count the passages that an earlier release has made, and that wait for `reindex`."""
    return tx.execute(select(func.count()).where(_OUTDATED), of=profile).scalar_one()


def next_outdated(tx: Transaction, profile: str, limit: int) -> list[int]:
    """List the oldest events that have such passages."""
    events = select(PASSAGES.c.event_id).where(_OUTDATED).distinct().order_by(PASSAGES.c.event_id)
    return list(tx.execute(events.limit(limit), of=profile).scalars())


def reindex(tx: Transaction, event_id: int) -> None:
    """Replace the passages that an earlier release made of an event. Go from the oldest on."""
    stored = select(PASSAGES).filter_by(event_id=event_id, role=None).order_by(PASSAGES.c.id)
    if not (old := tx.execute(stored).all()):
        return
    first: Any = old[0]
    event = select(EVENTS.c.kind, EVENTS.c.origin, EVENTS.c.payload).filter_by(id=event_id)
    kind, stored_origin, payload = tx.execute(event).one()
    excerpts = [new for row in old for new in of_note(*row.text.partition(": ")[::2])]
    kept = ("event_id", "profile", "user_id", "platform", "group_id", "session_id", "created_at")
    common = {name: getattr(first, name) for name in kept}
    # An event that cannot be read is held and reported elsewhere, and keeps its words meanwhile.
    with suppress(UnreadableEvent):
        origin = decode_origin(stored_origin)
        common = _columns(event_id, first.profile, origin, first.session_id, first.created_at)
        if kind == Kind.TURN:
            excerpts = of_turn(decode_turn(payload), origin.author)
    remove_event(tx, event_id)
    # Its messages need no more positions than it had, and close up behind the earlier ones.
    earlier = _LAST_POSITION.where(PASSAGES.c.position < first.position)
    position = tx.execute(earlier, session=first.session_id).scalar_one()
    rows = []
    for each in excerpts:
        position += each.part == 0
        rows.append(common | vars(each) | {"position": position})
    tx.execute_many(insert(PASSAGES), rows)


def lines_of(tx: Transaction, event_ids: Sequence[int]) -> set[str]:
    """Return the lines that recall may have quoted from these events, except very short ones."""
    queries = (select(PASSAGES.c.text).where(PASSAGES.c.event_id.in_(c)) for c in chunks(event_ids))
    texts = (quoted for query in queries for quoted in tx.execute(query).scalars())
    lines = (line.strip() for quoted in texts for line in quoted.partition(": ")[2].splitlines())
    return {line for line in lines if len(line) >= _TELLING_CHARS}


def note_of(tx: Transaction, event_id: int) -> str:
    """Return the text that is indexed for a tool's write."""
    parts = select(PASSAGES.c.text).filter_by(event_id=event_id).order_by(PASSAGES.c.id)
    return "".join(text.partition(": ")[2] for text in tx.execute(parts).scalars())


def remove_event(tx: Transaction, event_id: int) -> None:
    """Remove an event's passages."""
    tx.execute(delete(PASSAGES).filter_by(event_id=event_id))


def remove_subject(tx: Transaction, profile: str, subject: str, user: str | None = None) -> None:
    """Remove the passages of every write to a memory, or those of one user's writes."""
    writes = select(EVENTS.c.id).filter_by(profile=profile, subject=subject)
    removal = delete(PASSAGES).where(PASSAGES.c.event_id.in_(writes))
    tx.execute(removal if user is None else removal.filter_by(user_id=user))
