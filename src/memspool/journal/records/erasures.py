"""Erasures: jobs that have a provider delete earlier writes, which they name by ids alone.

One is journaled as a tool's write, on the stream of the writes that it undoes and so behind them.
It keeps a forgotten user's id, which may be an address or a phone number, only until it has ended.
"""

import json
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from typing import Any

from sqlalchemy import Row, Text, bindparam, cast, exists, func, select, update

from memspool import events
from memspool.events import FORGET, Forget, Kind, Origin, Payload, Sent, ToolUse, encode
from memspool.journal.db.database import Transaction, chunks
from memspool.journal.queue import jobs, streams
from memspool.journal.queue.jobs import State
from memspool.journal.records import copies, sessions, tombstones
from memspool.journal.records.events import Appender, Retraction
from memspool.journal.schema import ATTEMPTS, EVENTS, JOBS, STREAMS
from memspool.journal.search import recall_state

IN_ANY_STATE = jobs.in_state(*State)
"""A condition that lets SQLite find a stream's jobs by the index that starts with their state."""

_RETRACTION = Retraction(ref=FORGET)  # invalidates cached recall when queued and when done
_IS_ERASURE = JOBS.c.retracts.is_not(None) & (JOBS.c.retracts == json.dumps(vars(_RETRACTION)))
_OF_PROFILE = (
    select(JOBS.c.id, STREAMS.c.provider, JOBS.c.state)
    .join_from(JOBS, STREAMS)
    .where(_IS_ERASURE, STREAMS.c.profile == bindparam("profile"))
)
_UNDER_WAY = _OF_PROFILE.where(jobs.PENDING, STREAMS.c.provider == bindparam("provider"))


def queue(appender: Appender, provider: str, stream: str, origin: Origin, forget: Forget) -> int:
    """Queue an erasure, and return its job's id."""
    to_provider = replace(appender, provider=provider)
    appended = to_provider.append(origin, _as_tool(forget), retracts=_RETRACTION, stream=stream)
    recall_state.invalidate(appender.tx, appender.profile, provider)
    copies.drop_all(appender.tx, appender.profile)
    return appended.delivery_id


def in_payload(payload: Payload) -> Forget | None:
    """Return what an erasure is to delete, or None for the payload of any other event."""
    if not (isinstance(payload, ToolUse) and payload.name == FORGET):
        return None
    writes = tuple(Sent(**fields) for fields in payload.arguments["writes"])
    return Forget(writes, payload.arguments["whole_session"])


def dump_writes(writes: Iterable[Sent]) -> list[dict[str, Any]]:
    """Convert writes to their stored form, which leaves out empty fields."""
    return [{name: value for name, value in asdict(write).items() if value} for write in writes]


def under_way(tx: Transaction, profile: str, provider: str) -> bool:
    """Say whether the provider may still answer with text that it is about to delete."""
    return tx.execute(_UNDER_WAY, profile=profile, provider=provider).first() is not None


def unfinished(tx: Transaction, profile: str) -> Sequence[Row[int, str, str]]:
    """List the job id, provider and state of each erasure that is pending or dead."""
    return tx.execute(_OF_PROFILE.where(jobs.UNFINISHED).order_by(JOBS.c.id), profile=profile).all()


def overtook(tx: Transaction, job_ids: Sequence[int]) -> bool:
    """Say whether one of these jobs, which a worker has in hand, has been forgotten."""
    remaining = select(func.count()).where(JOBS.c.id.in_(job_ids))
    return tx.execute(remaining).scalar_one() < len(job_ids)


def amend(tx: Transaction, stream_id: int, key: str, **news: Any) -> None:
    """Tell the erasure of a write that was forgotten in flight what has since come of the write."""
    pending = select(EVENTS.c.id, EVENTS.c.payload).join(JOBS).where(_IS_ERASURE, jobs.PENDING)
    for event_id, payload in tx.execute(pending.where(JOBS.c.stream_id == stream_id)).all():
        forget = in_payload(events.decode(Kind.TOOL, payload)) or Forget(())
        writes = tuple(replace(w, **news) if w.key == key else w for w in forget.writes)
        if writes != forget.writes:
            amended = encode(_as_tool(replace(forget, writes=writes)))
            tx.execute(update(EVENTS).filter_by(id=event_id).values(payload=amended))


def settle(tx: Transaction, stream_id: int, key: str, ref: str | None) -> None:
    """Record that a write that was forgotten in flight has arrived after all."""
    amend(tx, stream_id, key, in_doubt=False, steps={}, **({"ref": ref} if ref else {}))


def with_receipts(tx: Transaction, stream_id: int, forget: Forget) -> Forget:
    """Fill in the receipts of writes in doubt, whose other turns have been delivered by now."""
    in_doubt = [write.key for write in forget.writes if write.in_doubt]
    refs = {job.batch: job.ref for job in _delivered(tx, stream_id, in_doubt)}
    writes = (
        replace(w, ref=refs[w.key], in_doubt=False, steps={}) if w.key in refs else w
        for w in forget.writes
    )
    return replace(forget, writes=tuple(writes))


def resend(tx: Transaction, lease: jobs.Lease, deleted: Sequence[Sent]) -> None:
    """Queue again what shared a deleted write with forgotten turns."""
    new_keys = {write.key: str(uuid.uuid4()) for write in deleted}
    survivors = _delivered(tx, lease.stream_id, list(new_keys))
    for job in survivors:
        kind = Kind(job.kind)
        _, position, _ = streams.extend(tx, lease.profile, lease.provider, job.name, kind)
        key = new_keys[job.batch] if kind is Kind.TURN else job.batch
        jobs.resend(tx, lease, job.id, position, key)
    for session_id in {job.session_id for job in survivors if job.kind == Kind.TURN}:
        sessions.reopen(tx, session_id)


def anonymize(tx: Transaction, event_id: int) -> None:
    """Take the user's id out of an erasure that has ended, if all of that user is forgotten."""
    ended = select(EVENTS.c.profile, EVENTS.c.origin).join(JOBS).where(~jobs.UNFINISHED)
    if not (row := tx.execute(ended.where(EVENTS.c.id == event_id)).first()):
        return
    origin = events.decode_origin(row.origin)
    if not tombstones.has_user(tx, row.profile, origin):
        return
    nobody, nothing = encode(Origin(session_id=origin.session_id)), encode(_as_tool(Forget(())))
    blank = update(EVENTS).values(user_id="", origin=nobody, payload=nothing)
    tx.execute(blank.filter_by(id=event_id))
    its_jobs = select(JOBS.c.id).filter_by(event_id=event_id)
    tx.execute(update(ATTEMPTS).where(ATTEMPTS.c.delivery_id.in_(its_jobs)).values(detail=None))
    tx.execute(update(JOBS).filter_by(event_id=event_id).values(steps=None))
    rename_streams(tx, row.profile, origin.user)


def rename_streams(tx: Transaction, profile: str, user: str) -> None:
    """Rename the streams that are named after a user, once they hold nothing of that user's."""
    name = streams.StreamPolicy().name_for(Kind.MIRROR, Origin(session_id="", user_id=user))
    theirs = select(JOBS.c.id).join(EVENTS).where(IN_ANY_STATE, EVENTS.c.user_id == user)
    in_use = exists(theirs.where(JOBS.c.stream_id == STREAMS.c.id))
    renamed = update(STREAMS).filter_by(profile=profile, name=name).where(~in_use)
    tx.execute(renamed.values(name=f"forgotten:{uuid.uuid4().hex}:" + cast(STREAMS.c.id, Text)))


def _as_tool(forget: Forget) -> ToolUse:
    arguments = {"writes": dump_writes(forget.writes), "whole_session": forget.whole_session}
    return ToolUse(FORGET, arguments)


def _delivered(tx: Transaction, stream_id: int, keys: list[str]) -> list[Row[*tuple[Any, ...]]]:
    """List a stream's delivered jobs that were in these batches, in order."""
    query = (
        select(*JOBS.c["id", "position", "batch", "ref"], *EVENTS.c["kind", "session_id"])
        .add_columns(STREAMS.c.name)
        .select_from(JOBS.join(EVENTS).join(STREAMS))
        .where(jobs.in_state(State.DELIVERED), JOBS.c.stream_id == stream_id)
    )
    parts = (tx.execute(query.where(JOBS.c.batch.in_(part))) for part in chunks(keys))
    return sorted((job for part in parts for job in part), key=lambda job: job.position)
