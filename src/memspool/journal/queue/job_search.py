"""Looks up jobs: those that an operator asks for, and the one that a caller waits on."""

import base64
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    CompoundSelect,
    Row,
    Select,
    bindparam,
    func,
    select,
    text,
    union_all,
)

from memspool.errors import InvalidInput
from memspool.journal.db.database import NOW, Transaction
from memspool.journal.queue.jobs import State, in_state
from memspool.journal.schema import ATTEMPTS, EVENTS, JOBS, SESSIONS, STREAMS

_FEW_JOBS = 20_000  # sorting so many takes a few hundredths of a second

_JOB = JOBS.c.id, EVENTS.c.kind, STREAMS.c.provider, JOBS.c.state, JOBS.c.attempts
_SUMMARY = select(*_JOB, EVENTS.c.created_at, JOBS.c.error).join_from(JOBS, STREAMS).join(EVENTS)
_HISTORY = select(*ATTEMPTS.c["number", "finished_at", "outcome", "error"]).order_by("number")
_EVENT_UID = select(EVENTS.c.uid).join(JOBS).where(JOBS.c.id == bindparam("id"))
_USER = func.nullif(EVENTS.c.user_id, "")
_PROGRESS = text("""
    SELECT e.uid, d.queued_at, d.finished_at, d.in_flight AND COALESCE(s.lease_until, 0) > :now,
        d.in_doubt, s.due_at, (SELECT id FROM deliveries WHERE state = 'pending'
            AND stream_id = s.id AND position < d.position ORDER BY position LIMIT 1)
    FROM deliveries d JOIN streams s ON s.id = d.stream_id JOIN events e ON e.id = d.event_id
    WHERE d.id = :id
""")
_OUTCOME = text("""
    SELECT d.state, COALESCE(d.result, ''), d.error, COALESCE(
        (SELECT 'delivery is paused' FROM pauses WHERE profile = s.profile),
        (SELECT error FROM providers WHERE profile = s.profile AND provider = s.provider
            AND retry_at > :now + CASE breaker WHEN 'held' THEN 0 ELSE 2 END
            AND NOT EXISTS (SELECT 1 FROM streams probe
                WHERE probe.profile = s.profile AND probe.provider = s.provider
                    AND probe.due_at IS NOT NULL AND probe.lease_until > :now)),
        (SELECT error FROM deliveries WHERE state = 'pending' AND stream_id = s.id
            AND s.due_at > :now + 2 ORDER BY position LIMIT 1))
    FROM deliveries d JOIN streams s ON s.id = d.stream_id JOIN events e ON e.id = d.event_id
    WHERE d.id = :id AND e.uid = COALESCE(:uid, e.uid)
""")


@dataclass(frozen=True)
class Job:
    """A summary of a job, without its text."""

    id: int
    kind: str
    provider: str
    state: str
    attempts: int
    created_at: float
    error: str | None


@dataclass(frozen=True)
class Found(Job):
    """A job that a search has found, with its profile, user and session."""

    profile: str
    user: str | None
    session: str


@dataclass(frozen=True, kw_only=True)
class Filter:
    """What a search asks of a job, which must meet all that are given. Ages are in seconds."""

    states: Sequence[str] = ()
    kinds: Sequence[str] = ()
    provider: str | None = None
    session: str | None = None
    user: str | None = None
    older_than: float | None = None
    newer_than: float | None = None
    error: str | None = None


class Progress(NamedTuple):
    """A job's times, and what a pending one is waiting for."""

    event: str
    queued_at: float | None
    finished_at: float | None
    being_sent: bool
    in_doubt: bool
    due_at: float | None
    behind: int | None
    """The first pending job of its stream, if that is an earlier one."""


class Outcome(NamedTuple):
    """How far a job has come. `result` is the provider's, as JSON, or else empty."""

    state: str
    result: str
    error: str | None
    obstacle: str | None
    """A wrong setting, or an error that holds the job up for more than two seconds. While a probe
    is under way there is none, as the error may be a thing of the past."""


def search(
    tx: Transaction, profile: str | None, wanted: Filter, limit: int, before: int | None = None
) -> list[Found]:
    """Return the newest jobs that match, oldest first. With no profile, those of all are searched.

    With `before`, only jobs with a lower id count.
    """
    newest = _matching(profile, wanted, unindexed=_is_quicker_unindexed(tx, wanted))
    newest = newest.add_columns(STREAMS.c.profile, _USER, EVENTS.c.origin)
    if before is not None:
        newest = newest.where(JOBS.c.id < before)
    rows = tx.execute(newest.order_by(JOBS.c.id.desc()).limit(limit)).all()
    return [replace(Found(*row), session=_session_of(row.origin)) for row in reversed(rows)]


def find(tx: Transaction, job_id: int) -> Found | None:
    """Return a job of any profile by its id."""
    job = _SUMMARY.add_columns(STREAMS.c.profile, _USER, EVENTS.c.origin).where(JOBS.c.id == job_id)
    row = tx.execute(job).first()
    return replace(Found(*row), session=_session_of(row.origin)) if row else None


def progress(tx: Transaction, job_id: int) -> Progress:
    """Return where a job stands in its stream, and its times."""
    return Progress(*tx.execute(_PROGRESS, id=job_id).one())


def ids_of(tx: Transaction, profile: str, wanted: Filter) -> dict[int, str]:
    """Return the id and state of every job that matches, oldest first."""
    found = _matching(profile, wanted).with_only_columns(JOBS.c.id, JOBS.c.state)
    return dict(tx.execute(found.order_by(JOBS.c.id)).all())


def states_of(tx: Transaction, ids: Sequence[int]) -> dict[int, str]:
    """Return the state of each of these jobs that exists."""
    return dict(tx.execute(select(JOBS.c.id, JOBS.c.state).where(JOBS.c.id.in_(ids))).all())


def attempts_of(tx: Transaction, ids: Sequence[int]) -> dict[int, list[dict[str, Any]]]:
    """Return each job's attempts, without the provider's replies, which may quote the text."""
    found, job = defaultdict(list), ATTEMPTS.c.delivery_id
    for attempt in map(Row._asdict, tx.execute(_HISTORY.add_columns(job).where(job.in_(ids)))):
        found[attempt.pop("delivery_id")].append(attempt)
    return found


def last_failed(tx: Transaction, profile: str, state: State) -> Job | None:
    """Return the job in this state that has failed most recently."""
    failed = _matching(profile).where(in_state(state), JOBS.c.error.is_not(None))
    row = tx.execute(failed.order_by(JOBS.c.failed_at.desc()).limit(1)).first()
    return Job(*row) if row else None


def inspect(tx: Transaction, profile: str, job_id: int) -> dict[str, Any]:
    """Return everything about one job, its text included."""
    whole = _matching(profile).add_columns(EVENTS.c.origin, EVENTS.c.payload, JOBS.c.result)
    if (row := tx.execute(whole.where(JOBS.c.id == job_id)).first()) is None:
        raise InvalidInput(f"there is no job {job_id}; `memspool jobs list` shows the ids")
    history = tx.execute(_HISTORY.add_columns(ATTEMPTS.c.detail).filter_by(delivery_id=job_id))
    payload = _loaded(row.payload)
    if isinstance(payload, dict) and (upload := payload.pop("file_base64", None)):
        payload["file_bytes"] = len(base64.b64decode(upload))  # megabytes that nobody can read
    return row._asdict() | {
        "origin": _loaded(row.origin),
        "payload": payload,
        "result": json.loads(row.result or "null"),
        "history": [attempt._asdict() for attempt in history],
    }


def event_uid(tx: Transaction, job_id: int) -> str | None:
    """Return the id of a job's event. Unlike the job's own, a restored journal never repeats it."""
    return tx.execute(_EVENT_UID, id=job_id).scalar()


def outcome(tx: Transaction, job_id: int, uid: str | None = None) -> Outcome:
    """Return a job's outcome so far. With `uid`, a job of another event counts as erased."""
    row = tx.execute(_OUTCOME, id=job_id, uid=uid).first()
    return Outcome(*row) if row else Outcome(State.DISCARDED.value, "", "it was erased", None)


def _matching(
    profile: str | None, wanted: Filter | None = None, *, unindexed: bool = False
) -> Select[*tuple[Any, ...]]:
    """Select the jobs that match. If `unindexed`, the conditions hide their columns' indexes."""
    wanted = wanted or Filter()
    choices = (
        (STREAMS.c.profile, [] if profile is None else [profile]),
        (STREAMS.c.provider, [] if wanted.provider is None else [wanted.provider]),
        (JOBS.c.state, wanted.states),
        (EVENTS.c.kind, wanted.kinds),
    )
    among = (
        (column.concat("") if unindexed else column).in_(list(map(str, values)))
        for column, values in choices
        if values
    )
    return _SUMMARY.where(*among, *_conditions(wanted))


def _is_quicker_unindexed(tx: Transaction, wanted: Filter) -> bool:
    """Say whether to read back from the newest job, and not to sort all in the wanted states.

    PostgreSQL decides that by its statistics. SQLite has none, and would always sort.
    """
    if tx.connection.dialect.name != "sqlite":
        return False
    in_states = select(JOBS.c.id).where(JOBS.c.state.in_(list(map(str, wanted.states or State))))
    return tx.execute(in_states.offset(_FEW_JOBS).limit(1)).first() is not None


def _conditions(wanted: Filter) -> Iterator[ColumnElement[bool]]:
    if wanted.session is not None or wanted.user is not None:
        yield JOBS.c.event_id.in_(_events_of_sessions(wanted.session, wanted.user))
    if wanted.user is not None:
        yield EVENTS.c.user_id == wanted.user
    if wanted.older_than is not None:
        yield EVENTS.c.created_at < NOW - wanted.older_than
    if wanted.newer_than is not None:
        yield EVENTS.c.created_at >= NOW - wanted.newer_than
    # REPLACE finds a part of a text on both databases, and has no wildcards.
    if wanted.session is not None:
        field = f'"session_id":{json.dumps(wanted.session, ensure_ascii=False)}'
        yield func.replace(EVENTS.c.origin, field, "") != EVENTS.c.origin
    if wanted.error is not None:
        error = func.lower(JOBS.c.error)
        yield func.replace(error, func.lower(wanted.error), "") != error


def _events_of_sessions(name: str | None, user: str | None) -> CompoundSelect[int]:
    """Select by index the events of some sessions, and those of none, to spare reading all."""
    given = {"name": name, "user_id": user}
    sessions = select(SESSIONS.c.id).filter_by(**{k: v for k, v in given.items() if v is not None})
    events = EVENTS.alias()
    among = events.c.session_id.in_(sessions), events.c.session_id.is_(None)
    return union_all(*(select(events.c.id).where(each) for each in among))


def _session_of(origin: str) -> str:
    """Read the session's id leniently, to list even a job that this release cannot decode."""
    fields = _loaded(origin)
    return str(fields.get("session_id", "")) if isinstance(fields, dict) else ""


def _loaded(stored: str) -> Any:
    """Parse a stored payload or origin for display. One that is not JSON is shown as it is."""
    try:
        return json.loads(stored)
    except ValueError:
        return stored
