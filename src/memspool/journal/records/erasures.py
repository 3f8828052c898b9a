"""Erasures: jobs that have a provider delete earlier writes, which they name by ids alone.

One is journaled as a tool's write, on the stream of the writes that it undoes and so behind them.
"""

import json
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from memspool.events import FORGET, Forget, Kind, Origin, Payload, Sent, ToolUse, decode, encode
from memspool.journal.db.database import Row, Transaction
from memspool.journal.queue import jobs, streams
from memspool.journal.records import sessions
from memspool.journal.records.events import Appender, Retraction

NAMING_LABELS = ("user_name", "chat_name")

_RETRACTION = Retraction(ref=FORGET)  # voids cached recall when it is queued and when it is done


class Place(NamedTuple):
    """Where writes went, and as whose."""

    provider: str
    stream: str
    origin: str
    """Encoded, and `bare`."""


def bare(origin: Origin) -> Origin:
    """Without the words that people chose: the title and the names."""
    labels = {k: v for k, v in (origin.labels or {}).items() if k not in NAMING_LABELS}
    return replace(origin, title=None, author=None, labels=labels or None)


def queue(appender: Appender, provider: str, stream: str, origin: Origin, forget: Forget) -> int:
    """Returns the job's id."""
    to_provider = replace(appender, provider=provider)
    appended = to_provider.append(origin, _as_tool(forget), retracts=_RETRACTION, stream=stream)
    return appended.delivery_id


def in_payload(payload: Payload) -> Forget | None:
    if not (isinstance(payload, ToolUse) and payload.name == FORGET):
        return None
    return Forget(load_writes(payload.arguments["writes"]), payload.arguments["whole_session"])


def dump_writes(writes: Iterable[Sent]) -> list[dict[str, Any]]:
    return [{name: value for name, value in asdict(write).items() if value} for write in writes]


def load_writes(dumped: Iterable[dict[str, Any]]) -> tuple[Sent, ...]:
    return tuple(Sent(**fields) for fields in dumped)


def under_way(tx: Transaction, profile: str, provider: str) -> bool:
    """Whether the provider may still answer with text that it is about to delete."""
    condition = "s.profile = :profile AND s.provider = :provider"
    return bool(_pending(tx, condition, profile=profile, provider=provider))


def unfinished(tx: Transaction, profile: str) -> Sequence[Row]:
    """The `id`, `provider` and `state` of each that is pending or dead."""
    return tx.rows(
        "SELECT d.id, s.provider, d.state FROM deliveries d JOIN streams s ON s.id = d.stream_id "
        "WHERE d.retracts IS NOT NULL AND d.state IN ('pending', 'dead') "
        "AND d.retracts = :retracts AND s.profile = :profile ORDER BY d.id",
        retracts=json.dumps(vars(_RETRACTION)),
        profile=profile,
    )


def overtook(tx: Transaction, job_ids: Sequence[int]) -> bool:
    """Whether one of these jobs, which a worker has in hand, has been forgotten."""
    sql = "SELECT COUNT(*) FROM deliveries WHERE id IN :ids"
    return bool(tx.value(sql, ids=list(job_ids)) < len(job_ids))


def amend(tx: Transaction, stream_id: int, key: str, **news: Any) -> None:
    """A write was forgotten while in flight. Its erasure gets what has since come of it."""
    for row in _pending(tx, "s.id = :id", id=stream_id):
        forget = in_payload(decode(Kind.TOOL, row.payload)) or Forget(())
        writes = tuple(replace(w, **news) if w.key == key else w for w in forget.writes)
        if writes != forget.writes:
            payload = encode(_as_tool(replace(forget, writes=writes)))
            tx.run(
                "UPDATE events SET payload = :payload WHERE id = :id", id=row.id, payload=payload
            )


def settle(tx: Transaction, stream_id: int, key: str, ref: str | None) -> None:
    """Such a write has arrived after all."""
    amend(tx, stream_id, key, in_doubt=False, steps={}, **({"ref": ref} if ref else {}))


def with_receipts(tx: Transaction, stream_id: int, forget: Forget) -> Forget:
    """A write that was in doubt has been settled by now, if it had more than forgotten turns."""
    rows = tx.rows(
        "SELECT batch, ref FROM deliveries "
        "WHERE state = 'delivered' AND stream_id = :id AND batch IN :ids",
        id=stream_id,
        ids=[write.key for write in forget.writes if write.in_doubt],
    )
    refs = {row.batch: row.ref for row in rows}
    writes = (
        replace(w, ref=refs[w.key], in_doubt=False, steps={}) if w.key in refs else w
        for w in forget.writes
    )
    return replace(forget, writes=tuple(writes))


def resend(tx: Transaction, lease: jobs.Lease, deleted: Sequence[Sent]) -> None:
    """Queue again what shared a deleted write with forgotten turns."""
    keys = [write.key for write in deleted]
    rows = tx.rows(
        """
        SELECT d.id, d.batch, e.kind, e.session_id, s.name
        FROM deliveries d JOIN events e ON e.id = d.event_id JOIN streams s ON s.id = d.stream_id
        WHERE d.state = 'delivered' AND d.stream_id = :id AND d.batch IN :ids ORDER BY d.position
        """,
        id=lease.stream_id,
        ids=keys,
    )
    renamed = {key: str(uuid.uuid4()) for key in keys}
    for row in rows:
        kind = Kind(row.kind)
        _, position, _ = streams.extend(tx, lease.profile, lease.provider, row.name, kind)
        key = renamed[row.batch] if kind is Kind.TURN else row.batch
        jobs.resend(tx, lease, row.id, position, key)
    for session_id in {row.session_id for row in rows if row.kind == Kind.TURN}:
        sessions.reopen(tx, session_id)


def _as_tool(forget: Forget) -> ToolUse:
    arguments = {"writes": dump_writes(forget.writes), "whole_session": forget.whole_session}
    return ToolUse(FORGET, arguments)


def _pending(tx: Transaction, condition: str, **parameters: object) -> Sequence[Row]:
    return tx.rows(
        "SELECT e.id, e.payload FROM deliveries d JOIN events e ON e.id = d.event_id "
        "JOIN streams s ON s.id = d.stream_id WHERE d.retracts IS NOT NULL "
        f"AND d.state = 'pending' AND d.retracts = :retracts AND {condition}",
        retracts=json.dumps(vars(_RETRACTION)),
        **parameters,
    )
