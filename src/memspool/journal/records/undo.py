"""Takes back turns. An undone turn stays on record, but leaves recall and is not sent if unsent."""

from collections.abc import Sequence
from dataclasses import dataclass

from memspool.events import Turn, decode_turn
from memspool.journal.db.database import Transaction
from memspool.journal.records import job_actions
from memspool.journal.search import passages

DELEGATION = "delegation:"
"""Starts the key of a subagent's result, which is journaled before the turn that asked for it."""

_EVENTS_SEARCHED = 500
_OF_CHAT = "FROM events e JOIN sessions s ON s.id = e.session_id WHERE s.profile = :profile"


@dataclass
class Exchange:
    """The events of one user's message: several, if a compression or a subagent came between."""

    event_ids: list[int]
    asked: str
    created_at: float
    undone: bool


def names(tx: Transaction, profile: str, chats: Sequence[str]) -> set[str]:
    """Those that `take_back` was given."""
    sql = f"SELECT e.undone_as {_OF_CHAT} AND s.name IN :ids AND e.undone_as IS NOT NULL"
    return {row.undone_as for row in tx.rows(sql, profile=profile, ids=list(chats))}


def latest(tx: Transaction, profile: str, chats: Sequence[str]) -> list[Exchange]:
    """Newest first."""
    rows = tx.rows(
        f"SELECT e.id, e.caller_key, e.created_at, e.undone_as, e.payload {_OF_CHAT} "
        "AND s.name IN :ids AND e.kind = 'sync_turn' ORDER BY e.id DESC LIMIT :limit",
        profile=profile,
        ids=list(chats),
        limit=_EVENTS_SEARCHED,
    )
    exchanges: list[Exchange] = []
    waiting: list[int] = []
    for row in reversed(rows):
        waiting.append(row.id)
        if (row.caller_key or "").startswith(DELEGATION):
            continue
        if (asked := _asked(decode_turn(row.payload))) is not None:
            exchanges.append(Exchange([], asked, row.created_at, row.undone_as is not None))
        if exchanges:
            exchanges[-1].event_ids += waiting
        waiting = []
    return exchanges[::-1]


def take_back(tx: Transaction, profile: str, exchange: Exchange, name: str) -> None:
    exchange.undone = True
    ids = exchange.event_ids
    tx.run("UPDATE events SET undone_as = :name WHERE id IN :ids", name=name, ids=ids)
    # If the same words are said again, they must not pass for this turn's late `sync_turn`.
    of_turn = "SELECT session_id FROM events WHERE id IN :ids"
    tx.run(f"UPDATE sessions SET ahead = NULL WHERE id IN ({of_turn})", ids=ids)
    for event_id in ids:
        passages.remove_event(tx, event_id)
    # A batch that may have arrived stays whole, or a read-back would not know the rest of it.
    unsent = tx.rows(
        """
        SELECT id FROM deliveries d
        WHERE event_id IN :ids AND state IN ('pending', 'dead') AND NOT in_flight AND NOT EXISTS (
            SELECT 1 FROM deliveries other WHERE other.state = 'pending'
                AND other.stream_id = d.stream_id AND other.batch = d.batch AND other.id <> d.id
                AND (other.in_doubt OR other.steps IS NOT NULL OR d.steps IS NOT NULL))
        ORDER BY id DESC
        """,
        ids=ids,
    )
    for job in unsent:
        job_actions.discard(tx, profile, job.id)


def _asked(turn: Turn) -> str | None:
    first = turn.messages[0]
    return first.text.strip() if first.role == "user" else None
