"""Reads events for `forget` and `prune`, and takes them and their traces out of the journal."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from memspool.events import Kind, Origin, Payload, Turn, decode, decode_origin, encode
from memspool.journal.db.database import Row, Transaction
from memspool.journal.queue import jobs, streams
from memspool.journal.receipts import IN_ANY_STATE
from memspool.journal.records import tombstones

_PAGE = 200
_COLUMNS = "id, uid, kind, session_id, caller_key, subject, created_at, origin, payload"
_STREAMS_OF = "SELECT stream_id FROM deliveries WHERE event_id IN :ids"
_CHOSEN_SESSIONS = "FROM sessions WHERE profile = :profile AND (name = :session OR user_id IN :ids)"


@dataclass(frozen=True)
class Event:
    id: int
    uid: str
    kind: Kind
    session_id: int | None
    key: str | None
    subject: str | None
    created_at: float
    origin: Origin
    payload: Payload


def scan(
    tx: Transaction, profile: str, after: int, session: str | None, users: list[str]
) -> list[Event]:
    """The next events. With a session or a user, those of other sessions are passed over."""
    scope: dict[str, object] = {"session": session, "ids": users} if session or users else {}
    narrow = f"AND (session_id IS NULL OR session_id IN (SELECT id {_CHOSEN_SESSIONS}))"
    rows = tx.rows(
        f"SELECT {_COLUMNS} FROM events WHERE id > :after AND profile = :profile "
        f"{narrow if scope else ''} ORDER BY id LIMIT {_PAGE}",
        profile=profile,
        after=after,
        **scope,
    )
    return list(map(_event, rows))


def load(tx: Transaction, ids: Sequence[int]) -> list[Event]:
    rows = tx.rows(f"SELECT {_COLUMNS} FROM events WHERE id IN :ids ORDER BY id", ids=list(ids))
    return list(map(_event, rows))


def marks_of(event: Event) -> list[str]:
    """By which it is known if it comes again, from a file or from its caller."""
    origin, payload = event.origin, event.payload
    marks = [tombstones.of_key(origin, event.key)] if event.key else []
    if isinstance(payload, Turn):
        return [*marks, tombstones.of_turn(origin.session_id, payload)]
    return [*marks, tombstones.of_event(event.uid)]


def replies(tx: Transaction, ids: Sequence[int]) -> Sequence[Row]:
    """What providers answered: each `event_id`, `text`, and whether it is a tool's `result`."""
    results = tx.rows(
        "SELECT event_id, result AS text, TRUE AS result FROM deliveries "
        "WHERE event_id IN :ids AND result IS NOT NULL",
        ids=list(ids),
    )
    details = tx.rows(
        "SELECT d.event_id, a.detail AS text, FALSE AS result FROM deliveries d "
        "JOIN attempts a ON a.delivery_id = d.id WHERE d.event_id IN :ids AND a.detail IS NOT NULL",
        ids=list(ids),
    )
    return [*results, *details]


def ends_after(tx: Transaction, turns: Sequence[int]) -> list[int]:
    """The ends and compressions that had these turns as their history, on any stream."""
    following = """(
        SELECT MIN(later.id) FROM events later
        WHERE later.session_id = e.session_id AND later.id > e.id AND later.kind = '{}' AND EXISTS (
            SELECT 1 FROM deliveries WHERE event_id = later.id AND stream_id = d.stream_id))
    """
    rows = tx.rows(
        f"SELECT DISTINCT {following.format(Kind.END)} AS ending, "
        f"{following.format(Kind.PRE_COMPRESS)} AS compression "
        "FROM events e JOIN deliveries d ON d.event_id = e.id WHERE e.id IN :ids",
        ids=list(turns),
    )
    return sorted({each for row in rows for each in row if each is not None})


def unfinished(tx: Transaction, ids: Sequence[int]) -> Sequence[Row]:
    """The pending and dead jobs of these events, the latest first."""
    return tx.rows(
        "SELECT d.id, d.stream_id, s.provider FROM deliveries d "
        "JOIN streams s ON s.id = d.stream_id "
        "WHERE d.event_id IN :ids AND d.state IN ('pending', 'dead') ORDER BY d.id DESC",
        ids=list(ids),
    )


def recipients(tx: Transaction, ids: Sequence[int]) -> set[str]:
    sql = f"SELECT provider FROM streams WHERE id IN ({_STREAMS_OF})"
    return {row.provider for row in tx.rows(sql, ids=list(ids))}


def providers_known(tx: Transaction, profile: str) -> set[str]:
    rows = tx.rows("SELECT provider FROM providers WHERE profile = :profile", profile=profile)
    return {row.provider for row in rows}


def indexed_for(tx: Transaction, ids: Sequence[int]) -> dict[int, str]:
    """For those that were only indexed, the provider that was taken to have them."""
    sql = "SELECT id, indexed_for FROM events WHERE id IN :ids AND indexed_for IS NOT NULL"
    return {row.id: row.indexed_for for row in tx.rows(sql, ids=list(ids))}


def delete(tx: Transaction, ids: Sequence[int]) -> None:
    """Their deliveries, attempts and passages go with them. Queue their erasures first.

    A worker that is sending one finds it gone when it settles, and keeps the stream until then.
    """
    cancelled = unfinished(tx, ids)
    for job in reversed(cancelled):
        jobs.hand_on_steps(tx, job.id)
    tx.run("DELETE FROM events WHERE id IN :ids", ids=list(ids))
    for stream_id, provider in {(job.stream_id, job.provider) for job in cancelled}:
        if _is_left_waiting_for_nothing(tx, stream_id):
            streams.release(tx, stream_id, provider)


def drop_details(tx: Transaction, ids: Sequence[int], *, of_neighbours: bool = False) -> None:
    """A provider's complaint may quote a request, and is on record for each turn of its batch."""
    chosen = "event_id IN :ids"
    if of_neighbours:
        chosen = f"{IN_ANY_STATE} AND stream_id IN ({_STREAMS_OF})"
    tx.run(
        "UPDATE attempts SET detail = NULL WHERE detail IS NOT NULL "
        f"AND delivery_id IN (SELECT id FROM deliveries WHERE {chosen})",
        ids=list(ids),
    )


def rewrite_origins(
    tx: Transaction, ids: Sequence[int], change: Callable[[Origin], Origin]
) -> list[Origin]:
    """Returns them as they were."""
    rows = tx.rows("SELECT id, origin FROM events WHERE id IN :ids", ids=list(ids))
    tx.run_each(
        "UPDATE events SET origin = :origin WHERE id = :id",
        [{"id": row.id, "origin": encode(change(decode_origin(row.origin)))} for row in rows],
    )
    return [decode_origin(origin) for origin in {row.origin for row in rows}]


@dataclass(frozen=True)
class SessionRow:
    id: int
    origin: Origin
    authors: list[str]
    """Of the turns whose own `sync_turn` may be yet to come."""


def session_rows(tx: Transaction, profile: str) -> list[SessionRow]:
    rows = tx.rows(
        "SELECT id, origin, ahead FROM sessions WHERE profile = :profile", profile=profile
    )
    return [
        SessionRow(
            row.id,
            decode_origin(row.origin),
            [turn["author"] for turn in json.loads(row.ahead or "[]") if turn["author"]],
        )
        for row in rows
    ]


def rewrite_session(tx: Transaction, session_id: int, change: Callable[[Origin], Origin]) -> None:
    """Its digests stay: by them a transcript that comes again is known as old."""
    row = tx.one("SELECT origin, ahead FROM sessions WHERE id = :id", id=session_id)
    tx.run(
        "UPDATE sessions SET origin = :origin, ahead = :ahead WHERE id = :id",
        id=session_id,
        origin=encode(change(replace(decode_origin(row.origin), author=None))),
        ahead=json.dumps([{**turn, "author": None} for turn in json.loads(row.ahead or "[]")]),
    )


def owe_no_end(tx: Transaction, session_id: int) -> None:
    """Unless a turn has come since the session was emptied."""
    tx.run(
        "UPDATE sessions SET turns = 0, uncommitted = 0, close_at = NULL WHERE id = :id "
        "AND NOT EXISTS (SELECT 1 FROM events WHERE session_id = :id AND kind = 'sync_turn')",
        id=session_id,
    )


def drop_requests(tx: Transaction, profile: str, chosen: Callable[[Origin, str], bool]) -> None:
    """`chosen` gets each request's origin, and its question and reply as JSON."""
    sql = "SELECT id, origin, payload, reply FROM requests WHERE profile = :profile"
    rows = tx.rows(sql, profile=profile)
    ids = [r.id for r in rows if chosen(decode_origin(r.origin), f"{r.payload} {r.reply or ''}")]
    tx.run("DELETE FROM requests WHERE id IN :ids", ids=ids)


def _is_left_waiting_for_nothing(tx: Transaction, stream_id: int) -> bool:
    return bool(
        tx.value(
            "SELECT 1 FROM streams WHERE id = :id AND (lease_until IS NULL OR lease_until <= :now) "
            "AND NOT EXISTS (SELECT 1 FROM deliveries WHERE state = 'pending' AND stream_id = :id)",
            id=stream_id,
        )
    )


def _event(row: Row) -> Event:
    kind = Kind(row.kind)
    return Event(
        id=row.id,
        uid=row.uid,
        kind=kind,
        session_id=row.session_id,
        key=row.caller_key,
        subject=row.subject,
        created_at=row.created_at,
        origin=decode_origin(row.origin),
        payload=decode(kind, row.payload),
    )
