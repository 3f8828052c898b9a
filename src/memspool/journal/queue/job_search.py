"""Finds the jobs that an operator asks for, and their attempts."""

import base64
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from memspool.errors import InvalidInput
from memspool.journal.db.database import Row, Transaction
from memspool.journal.queue.backlog import JOBS
from memspool.journal.queue.jobs import State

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


# REPLACE finds a part of a text on both databases, and has no wildcards.
_CONDITIONS = {
    "provider": "s.provider = :provider",
    "session": "REPLACE(e.origin, :session, '') <> e.origin",
    "user": "e.user_id = :user",
    "older_than": "e.created_at < :now - :older_than",
    "newer_than": "e.created_at >= :now - :newer_than",
    "error": "REPLACE(LOWER(d.error), LOWER(:error), '') <> LOWER(d.error)",
}


@dataclass(frozen=True, kw_only=True)
class Filter:
    """A job must meet all that are given. Ages are in seconds."""

    states: Sequence[str] = ()
    kinds: Sequence[str] = ()
    provider: str | None = None
    session: str | None = None
    user: str | None = None
    older_than: float | None = None
    newer_than: float | None = None
    error: str | None = None


@dataclass(frozen=True)
class Found(Job):
    user: str | None
    session: str


def search(tx: Transaction, profile: str, wanted: Filter, limit: int) -> list[Found]:
    """The newest that match, oldest first."""
    matching, values = _matching(profile, wanted)
    rows = tx.rows(
        f"SELECT {SUMMARY}, NULLIF(e.user_id, '') AS \"user\", e.origin AS session {matching} "
        "ORDER BY d.id DESC LIMIT :limit",
        limit=limit,
        **values,
    )
    return [
        Found(**row._asdict() | {"session": _session_of(row.session)}) for row in reversed(rows)
    ]


def ids_of(tx: Transaction, profile: str, wanted: Filter) -> dict[int, str]:
    """All that match, oldest first, each with its state."""
    matching, values = _matching(profile, wanted)
    rows = tx.rows(f"SELECT d.id, d.state {matching} ORDER BY d.id", **values)
    return {row.id: row.state for row in rows}


def states_of(tx: Transaction, ids: Sequence[int]) -> dict[int, str]:
    rows = tx.rows("SELECT id, state FROM deliveries WHERE id IN :ids", ids=list(ids))
    return {row.id: row.state for row in rows}


def attempts_of(tx: Transaction, ids: Sequence[int]) -> dict[int, list[dict[str, Any]]]:
    """Without the provider's replies, which may quote the text."""
    found = defaultdict(list)
    for row in tx.rows(
        "SELECT delivery_id, number, finished_at, outcome, error FROM attempts "
        "WHERE delivery_id IN :ids ORDER BY number",
        ids=list(ids),
    ):
        attempt = row._asdict()
        found[attempt.pop("delivery_id")].append(attempt)
    return found


def has_several_users(tx: Transaction, profile: str) -> bool:
    """Whether two named users have had a session. The profile's owner may be either of them."""
    rows = tx.rows(
        "SELECT DISTINCT user_id FROM sessions WHERE profile = :profile AND user_id <> '' LIMIT 2",
        profile=profile,
    )
    return len(rows) > 1


def _session_of(origin: str) -> str:
    """A job must be listed even if this release cannot decode it."""
    fields = loaded(origin)
    return str(fields.get("session_id", "")) if isinstance(fields, dict) else ""


def _matching(profile: str, wanted: Filter) -> tuple[str, dict[str, Any]]:
    values = {name: value for name in _CONDITIONS if (value := getattr(wanted, name)) is not None}
    conditions = [_CONDITIONS[name] for name in values]
    if wanted.session is not None:
        values["session"] = f'"session_id":{json.dumps(wanted.session, ensure_ascii=False)}'
    for column, choices in (("state", wanted.states), ("kind", wanted.kinds)):
        if named := {f"{column}{number}": str(each) for number, each in enumerate(choices)}:
            conditions.append(f"{column} IN ({', '.join(f':{name}' for name in named)})")
            values |= named
    return " AND ".join([JOBS, *conditions]), values | {"profile": profile}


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


def _first(tx: Transaction, profile: str, condition: str) -> Job | None:
    row = tx.row(f"SELECT {SUMMARY} {JOBS} AND {condition} LIMIT 1", profile=profile)
    return Job(*row) if row else None


def _get(tx: Transaction, profile: str, job_id: int, columns: str) -> Row:
    row = tx.row(f"SELECT {columns} {JOBS} AND d.id = :id", profile=profile, id=job_id)
    if row is None:
        raise InvalidInput(f"there is no job {job_id}; `memspool jobs list` shows the ids")
    return row
