"""Takes back turns. An undone turn stays on record, but leaves recall and is not sent if unsent."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import delete, exists, select, update

from memspool.events import Kind, decode_turn
from memspool.journal.db.database import Transaction
from memspool.journal.queue.jobs import UNFINISHED
from memspool.journal.records import job_actions
from memspool.journal.schema import EVENTS, JOBS, PASSAGES, SESSIONS

DELEGATION = "delegation:"
"""Starts the key of a subagent's result, which is journaled before the turn that asked for it."""

_EVENTS_SEARCHED = 500


@dataclass
class Exchange:
    """The events of one user's message: several, if a compression or a subagent came between."""

    event_ids: list[int]
    asked: str
    created_at: float
    undone: bool


def names(tx: Transaction, profile: str, chats: Sequence[str]) -> set[str]:
    """Return the names under which turns of these chats were taken back."""
    undone = select(EVENTS.c.undone_as).join(SESSIONS).where(SESSIONS.c.profile == profile)
    undone = undone.where(SESSIONS.c.name.in_(chats), EVENTS.c.undone_as.is_not(None))
    return {row.undone_as for row in tx.execute(undone)}


def latest(tx: Transaction, profile: str, chats: Sequence[str]) -> list[Exchange]:
    """Return the latest exchanges of these chats, newest first."""
    turns = select(*EVENTS.c["id", "caller_key", "created_at", "undone_as", "payload"])
    turns = turns.filter_by(kind=Kind.TURN).join(SESSIONS).where(SESSIONS.c.profile == profile)
    turns = turns.where(SESSIONS.c.name.in_(chats)).order_by(EVENTS.c.id.desc())
    exchanges: list[Exchange] = []
    waiting: list[int] = []
    for row in reversed(tx.execute(turns.limit(_EVENTS_SEARCHED)).all()):
        waiting.append(row.id)
        if (row.caller_key or "").startswith(DELEGATION):
            continue
        if (first := decode_turn(row.payload).messages[0]).role == "user":
            undone = row.undone_as is not None
            exchanges.append(Exchange([], first.text.strip(), row.created_at, undone))
        if exchanges:
            exchanges[-1].event_ids += waiting
        waiting = []
    return exchanges[::-1]


def take_back(tx: Transaction, profile: str, exchange: Exchange, name: str) -> None:
    """Mark an exchange as undone, take it out of recall, and discard its unsent jobs."""
    exchange.undone, ids = True, exchange.event_ids
    tx.execute(update(EVENTS).where(EVENTS.c.id.in_(ids)), undone_as=name)
    # If the same words are said again, they must not pass for this turn's late `sync_turn`.
    its_sessions = select(EVENTS.c.session_id).where(EVENTS.c.id.in_(ids))
    tx.execute(update(SESSIONS).where(SESSIONS.c.id.in_(its_sessions)), ahead=None)
    tx.execute(delete(PASSAGES).where(PASSAGES.c.event_id.in_(ids)))
    # A batch that may have arrived stays whole, or a read-back would not know the rest of it.
    job, other = JOBS.c, JOBS.alias().c
    batch_begun = exists().where(
        (other.state == "pending") & (other.stream_id == job.stream_id),
        (other.batch == job.batch) & (other.id != job.id),
        other.in_doubt | other.steps.is_not(None) | job.steps.is_not(None),
    )
    unsent = select(job.id).where(job.event_id.in_(ids), UNFINISHED, ~job.in_flight, ~batch_begun)
    for (job_id,) in tx.execute(unsent.order_by(job.id.desc())).all():
        job_actions.discard(tx, profile, job_id)
