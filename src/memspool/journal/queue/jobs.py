"""Deliveries as an operator sees them: counts, lists, and retrying or discarding one."""

import base64
import json
from dataclasses import dataclass
from typing import Any

from memspool.errors import InvalidInput
from memspool.events import Kind
from memspool.journal import replays
from memspool.journal.db.database import Row, Transaction
from memspool.journal.queue import streams
from memspool.journal.queue.backlog import QUEUED_AT
from memspool.journal.queue.batches import State
from memspool.journal.records import sessions
from memspool.journal.search import passages

JOBS = """
    FROM deliveries d JOIN streams s ON s.id = d.stream_id JOIN events e ON e.id = d.event_id
    WHERE s.profile = :profile
"""
SUMMARY = "d.id, e.kind, s.provider, d.state, d.attempts, e.created_at, d.error"


@dataclass(frozen=True)
class Job:
    id: int
    kind: str
    provider: str
    state: str
    attempts: int
    created_at: float
    error: str | None


def counts(tx: Transaction, profile: str) -> dict[State, int]:
    rows = tx.rows(
        "SELECT d.state, COUNT(*) AS total FROM deliveries d JOIN streams s ON s.id = d.stream_id "
        "WHERE s.profile = :profile GROUP BY d.state",
        profile=profile,
    )
    return dict.fromkeys(State, 0) | {State(row.state): row.total for row in rows}


def any_pending(tx: Transaction, profile: str) -> bool:
    sql = "SELECT 1 FROM streams WHERE profile = :profile AND due_at IS NOT NULL LIMIT 1"
    return bool(tx.value(sql, profile=profile))


def profiles_with_work(tx: Transaction) -> list[str]:
    rows = tx.rows("SELECT DISTINCT profile FROM streams WHERE due_at IS NOT NULL")
    return [row.profile for row in rows]


def waiting_since(tx: Transaction, profile: str, *, live_only: bool) -> float | None:
    """When the oldest pending job was queued. A long import or replay is not live."""
    since: float | None = tx.value(
        f"SELECT {QUEUED_AT} {JOBS} AND d.state = 'pending' "
        f"{'AND NOT s.background' * live_only} ORDER BY d.id LIMIT 1",
        profile=profile,
    )
    return since


def last_background_delivery(tx: Transaction, profile: str) -> float:
    """When a job of an import or a replay was last delivered. Zero if none has been."""
    when = tx.value(
        "SELECT MAX((SELECT finished_at FROM deliveries WHERE state = 'delivered' "
        "AND stream_id = streams.id ORDER BY position DESC LIMIT 1)) "
        "FROM streams WHERE profile = :profile AND background",
        profile=profile,
    )
    return float(when or 0)


def trouble(tx: Transaction, profile: str, provider: str) -> Row:
    """Quick enough for every turn: why work is `held`, the newest `dead` job, the `oldest` time."""
    return tx.one(
        f"""
        SELECT
            (SELECT COALESCE(CASE WHEN breaker = 'held' THEN error END, reads_refused)
                FROM providers WHERE profile = :profile AND provider = :provider) AS held,
            (SELECT MAX(d.id) {JOBS} AND d.state = 'dead') AS dead,
            (SELECT {QUEUED_AT} FROM deliveries d JOIN events e ON e.id = d.event_id WHERE d.id = (
                SELECT MIN((SELECT id FROM deliveries WHERE state = 'pending'
                    AND stream_id = streams.id ORDER BY position LIMIT 1))
                FROM streams WHERE profile = :profile AND background = FALSE
                    AND due_at IS NOT NULL)) AS oldest
        """,
        profile=profile,
        provider=provider,
    )


def last_failed(tx: Transaction, profile: str, state: State) -> Job | None:
    condition = f"d.state = '{state}' AND d.error IS NOT NULL ORDER BY d.failed_at DESC"
    return _first(tx, profile, condition)


def inspect(tx: Transaction, profile: str, job_id: int) -> dict[str, Any]:
    """Everything about one job, its text included."""
    row = _get(tx, profile, job_id, f"{SUMMARY}, e.origin, e.payload, d.result")
    history = tx.rows(
        "SELECT number, finished_at, outcome, error, detail FROM attempts "
        "WHERE delivery_id = :id ORDER BY number",
        id=job_id,
    )
    payload = loaded(row.payload)
    if isinstance(payload, dict) and (upload := payload.pop("file_base64", None)):
        payload["file_bytes"] = len(base64.b64decode(upload))  # megabytes that nobody can read
    return {
        **row._asdict(),
        "origin": loaded(row.origin),
        "payload": payload,
        "result": json.loads(row.result or "null"),
        "history": [attempt._asdict() for attempt in history],
    }


def loaded(stored: str) -> Any:
    """A stored payload or origin for display. One that is not JSON is shown as it is."""
    try:
        return json.loads(stored)
    except ValueError:
        return stored


def event_uid(tx: Transaction, job_id: int) -> str | None:
    """The id of a job's event. Unlike the job's own id, a restored journal never repeats it."""
    uid: str | None = tx.value(
        "SELECT e.uid FROM deliveries d JOIN events e ON e.id = d.event_id WHERE d.id = :id",
        id=job_id,
    )
    return uid


def outcome(tx: Transaction, job_id: int, uid: str | None = None) -> Row:
    """For a caller who waits on a job: its `state`, `result` and `error`.

    `obstacle` is a wrong setting, or an error that holds it up for more than two seconds.
    While a probe is under way there is none, as the error may be a thing of the past.
    With `uid`, a job that has this id but another event counts as erased.
    """
    job = tx.row(
        """
        SELECT d.state, d.result, d.error, COALESCE(
            (SELECT 'delivery is paused' FROM pauses WHERE profile = s.profile),
            (SELECT error FROM providers WHERE profile = s.profile AND provider = s.provider
                AND retry_at > :now + CASE breaker WHEN 'held' THEN 0 ELSE 2 END
                AND NOT EXISTS (SELECT 1 FROM streams probe
                    WHERE probe.profile = s.profile AND probe.provider = s.provider
                        AND probe.due_at IS NOT NULL AND probe.lease_until > :now)),
            (SELECT error FROM deliveries WHERE state = 'pending' AND stream_id = s.id
                AND s.due_at > :now + 2 ORDER BY position LIMIT 1)) AS obstacle
        FROM deliveries d JOIN streams s ON s.id = d.stream_id JOIN events e ON e.id = d.event_id
        WHERE d.id = :id AND e.uid = COALESCE(:uid, e.uid)
        """,
        id=job_id,
        uid=uid,
    )
    return job or tx.one(
        "SELECT 'discarded' AS state, NULL AS result, 'it was erased' AS error, NULL AS obstacle"
    )


def retry(tx: Transaction, profile: str, job_id: int) -> None:
    """Put a dead letter at the end of its stream, unless that would undo a later write."""
    columns = "d.state, d.event_id, e.subject, e.kind, e.session_id, s.provider, s.name"
    row = _get(tx, profile, job_id, columns)
    if row.state != State.DEAD:
        raise InvalidInput(f"job {job_id} is {row.state}; only a dead job can be retried")
    if row.subject and tx.value(
        "SELECT 1 FROM events WHERE profile = :profile AND subject = :subject AND id > :id "
        "AND (caller_key IS NULL OR caller_key = :restated) LIMIT 1",
        profile=profile,
        restated=replays.RESTATED + row.provider,
        subject=row.subject,
        id=row.event_id,
    ):
        raise InvalidInput(
            f"job {job_id} would undo a later write to the same memory; "
            f"drop it with `memspool jobs discard {job_id}`"
        )
    if row.kind == Kind.TURN:
        replays.turn_to(tx, row.session_id, row.provider)
        sessions.reopen(tx, row.session_id)
    _, position, _ = streams.extend(tx, profile, row.provider, row.name, Kind(row.kind))
    tx.run(
        "UPDATE deliveries SET state = 'pending', position = :position, failures = 0, "
        "strikes = 0, failed_at = NULL, finished_at = NULL, error = NULL WHERE id = :id",
        id=job_id,
        position=position,
    )


def discard(tx: Transaction, profile: str, job_id: int) -> None:
    """Give up on a job. Its event stays in the journal's history."""
    row = _get(
        tx,
        profile,
        job_id,
        "d.state, d.in_flight, d.event_id, d.stream_id, e.kind, s.provider, s.lease_until",
    )
    leased = (row.lease_until or 0) > tx.now
    if row.state not in (State.PENDING, State.DEAD):
        raise InvalidInput(f"job {job_id} is {row.state} already")
    if row.in_flight and leased:
        raise InvalidInput(f"job {job_id} is being sent right now; try again in a moment")
    sql = "UPDATE deliveries SET state = 'discarded', finished_at = :now WHERE id = :id"
    tx.run(sql, id=job_id)
    hand_on_steps(tx, job_id)
    if row.kind == Kind.TOOL:
        passages.remove_event(tx, row.event_id)
    # The stream's waits were this job's, unless an earlier job is still ahead of it.
    if row.state == State.PENDING and not leased and not _has_earlier(tx, job_id):
        streams.release(tx, row.stream_id, row.provider)


def hand_on_steps(tx: Transaction, job_id: int) -> None:
    """A batch's progress is kept with its first member, and must outlive that."""
    tx.run(
        """
        UPDATE deliveries SET steps = (SELECT steps FROM deliveries WHERE id = :id)
        WHERE steps IS NULL AND id = (
            SELECT MIN(later.id) FROM deliveries d JOIN deliveries later ON later.state = 'pending'
                AND later.stream_id = d.stream_id AND later.batch = d.batch AND later.id > d.id
            WHERE d.id = :id)
        """,
        id=job_id,
    )


def _has_earlier(tx: Transaction, job_id: int) -> bool:
    return bool(
        tx.value(
            "SELECT 1 FROM deliveries d JOIN deliveries earlier ON earlier.state = 'pending' "
            "AND earlier.stream_id = d.stream_id AND earlier.position < d.position "
            "WHERE d.id = :id LIMIT 1",
            id=job_id,
        )
    )


def _first(tx: Transaction, profile: str, condition: str) -> Job | None:
    row = tx.row(f"SELECT {SUMMARY} {JOBS} AND {condition} LIMIT 1", profile=profile)
    return Job(*row) if row else None


def _get(tx: Transaction, profile: str, job_id: int, columns: str) -> Row:
    row = tx.row(f"SELECT {columns} {JOBS} AND d.id = :id", profile=profile, id=job_id)
    if row is None:
        raise InvalidInput(f"there is no job {job_id}; `memspool jobs list` shows the ids")
    return row
