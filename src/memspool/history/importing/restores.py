"""Puts an export's events and jobs back, with the ids by which providers know them."""

from collections.abc import Iterator, Sequence
from typing import Any

from memspool.events import Kind, Origin, Payload, encode
from memspool.journal.db.database import Row, Transaction
from memspool.journal.db.paging import paged
from memspool.journal.queue import jobs, streams
from memspool.journal.queue.jobs import State
from memspool.journal.schema import JOBS
from memspool.journal.search import passages


def event_id(tx: Transaction, profile: str, uid: str) -> int | None:
    rows = tx.rows("SELECT id, profile FROM events WHERE uid = :uid", uid=uid)
    return next((row.id for row in rows if row.profile == profile), None)


def turns(tx: Transaction, session_id: int) -> Iterator[Row]:
    sql = "SELECT id, payload FROM events WHERE session_id = :id AND kind = 'sync_turn'"
    return paged(tx, sql, id=session_id)


def add_event(
    tx: Transaction, profile: str, origin: Origin, payload: Payload, **columns: object
) -> int:
    """A caller's key that the session has used since stays with its present event."""
    added: int = tx.value(
        """
        INSERT INTO events (uid, profile, user_id, session_id, kind, caller_key, subject,
            created_at, origin, payload, undone_as, indexed_for)
        VALUES (:uid, :profile, :user, :session_id, :kind,
            NULLIF(:key, (SELECT caller_key FROM events
                WHERE session_id = :session_id AND caller_key = :key)),
            :subject, :at, :origin, :payload, :undone, :indexed_for)
        RETURNING id
        """,
        profile=profile,
        user=origin.user,
        kind=payload.kind.value,
        origin=encode(origin),
        payload=encode(payload),
        **columns,
    )
    return added


def drop_event(tx: Transaction, profile: str, event_id: int) -> None:
    """One that has no job, and the entry that it wrote."""
    if subject := tx.value("SELECT subject FROM events WHERE id = :id", id=event_id):
        drop_entry(tx, profile, subject)
    tx.run(
        "UPDATE sessions SET turns = turns - 1 WHERE id = "
        "(SELECT session_id FROM events WHERE id = :id AND kind = 'sync_turn')",
        id=event_id,
    )
    tx.run("DELETE FROM events WHERE id = :id", id=event_id)


def changed_since(tx: Transaction, profile: str, subject: str, at: float) -> bool:
    """Whether the entry stands here in a later version."""
    sql = (
        "SELECT 1 FROM entries n JOIN events e ON e.profile = n.profile AND e.subject = n.subject "
        "WHERE n.profile = :profile AND n.subject = :subject AND e.created_at > :at LIMIT 1"
    )
    return bool(tx.value(sql, profile=profile, subject=subject, at=at))


def drop_entry(tx: Transaction, profile: str, subject: str) -> None:
    sql = "DELETE FROM entries WHERE profile = :profile AND subject = :subject"
    if tx.run(sql, profile=profile, subject=subject):
        passages.remove_subject(tx, profile, subject)


def jobs_of(tx: Transaction, event_id: int) -> Sequence[Row]:
    return tx.rows(
        "SELECT d.id, d.state, d.in_flight, s.provider FROM deliveries d "
        "JOIN streams s ON s.id = d.stream_id WHERE d.event_id = :id ORDER BY d.id",
        id=event_id,
    )


def add_job(
    tx: Transaction, profile: str, event_id: int, job: dict[str, Any], tries: list[dict[str, Any]]
) -> None:
    """At the end of its stream. `job` has the columns, its `provider` and its `stream`."""
    kind = tx.value("SELECT kind FROM events WHERE id = :id", id=event_id)
    if kind is None:
        return  # it has been forgotten meanwhile
    where = profile, job["provider"], job["stream"]
    if job["state"] == State.PENDING:
        stream_id, position, _ = streams.extend(tx, *where, Kind(kind))
    else:
        stream_id, position, *_ = streams.next_position(tx, *where)
    columns = {name: job[name] for name in job if name in JOBS.c and name != "position"}
    job_id = jobs.enqueue(tx, event_id, stream_id, position, **columns)
    tx.run_each(
        "INSERT INTO attempts (delivery_id, number, finished_at, outcome, error, detail) "
        "VALUES (:id, :number, :finished_at, :outcome, :error, :detail)",
        [{"id": job_id, **attempt} for attempt in tries],
    )


def add_receipt(tx: Transaction, profile: str, origin: Origin, **columns: str) -> None:
    """What a provider was sent of pruned history, so that it can still be forgotten there."""
    row = {"profile": profile, "session": origin.session_id, **columns}
    if not tx.value(
        "SELECT 1 FROM receipts WHERE profile = :profile AND session = :session "
        "AND provider = :provider AND writes = :writes LIMIT 1",
        **row,
    ):
        tx.run(
            "INSERT INTO receipts (profile, user_id, session, provider, stream, origin, writes) "
            "VALUES (:profile, :user, :session, :provider, :stream, :origin, :writes)",
            user=origin.user,
            origin=encode(origin),
            **row,
        )


def resume_session(tx: Transaction, session_id: int, idle: float | None, **state: object) -> None:
    """It is owed an end after `idle` seconds, unless that is None or it has had one here."""
    tx.run(
        "UPDATE sessions SET turns = CASE WHEN turns > :turns THEN turns ELSE :turns END, "
        "context_from = CASE WHEN context_from > :context THEN context_from ELSE :context END, "
        "ended = (ended OR (:ended AND close_at IS NULL)) WHERE id = :id",
        id=session_id,
        **state,
    )
    if idle is not None:
        tx.run(
            "UPDATE sessions SET uncommitted = :uncommitted, provider = :provider, "
            "close_at = :now + :idle WHERE id = :id AND close_at IS NULL AND 'session_end' <> "
            "COALESCE((SELECT kind FROM events WHERE session_id = :id "
            "ORDER BY id DESC LIMIT 1), '')",
            id=session_id,
            idle=idle,
            **state,
        )
