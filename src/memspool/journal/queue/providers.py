"""What all workers know about one provider of one profile: its breaker and its recall record."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache

from memspool.events import Kind
from memspool.journal.db.database import Row, Transaction
from memspool.journal.queue import notes, stalls, streams

_RECALLS_REMEMBERED = 3
_THIS = "profile = :profile AND provider = :provider"
_PAUSE = "SELECT 1 FROM pauses WHERE profile = :profile"


class Breaker(StrEnum):
    CLOSED = "closed"
    OPEN = "open"
    """The provider is down. One delivery at a time probes it."""
    HELD = "held"
    """The settings are wrong. Probed likewise, and at once when they change."""


@dataclass(frozen=True)
class Health:
    breaker: Breaker = Breaker.CLOSED
    failures: int = 0
    """How many different deliveries have failed since the last success."""
    openings: int = 0
    error: str | None = None
    succeeded_at: Mapping[str, float] = field(default_factory=dict)
    """By kind of event. A provider may take notes while its model, which turns need, is down."""
    recovered_at: float | None = None
    """When a delivery last succeeded after having failed."""
    recall_epoch: int = 0
    recall_seconds: tuple[float, ...] = ()
    recall_error: str | None = None
    reads_refused: str | None = None
    """The wrong setting that the last read met."""
    paused: bool = False
    """An operator has stopped all of the profile's deliveries."""


def health(tx: Transaction, profile: str, provider: str) -> Health:
    row = tx.row(
        "SELECT breaker, failures, openings, error, succeeded_at, recovered_at, recall_epoch, "
        f"recall_seconds, recall_error, reads_refused, EXISTS ({_PAUSE}) AS paused "
        f"FROM providers WHERE {_THIS}",
        profile=profile,
        provider=provider,
    )
    return _parsed(row) if row else Health(paused=is_paused(tx, profile))


@lru_cache(maxsize=16)  # the deliveries that share a transaction read the same row
def _parsed(row: Row) -> Health:
    parsed = {
        "paused": bool(row.paused),
        "breaker": Breaker(row.breaker),
        "succeeded_at": json.loads(row.succeeded_at or "{}"),
        "recall_seconds": tuple(json.loads(row.recall_seconds or "[]")),
    }
    return Health(**(row._asdict() | parsed))


def is_paused(tx: Transaction, profile: str) -> bool:
    return bool(tx.value(_PAUSE, profile=profile))


def pause(tx: Transaction, profile: str) -> None:
    tx.run("INSERT INTO pauses (profile) VALUES (:profile) ON CONFLICT DO NOTHING", profile=profile)


def resume(tx: Transaction, profile: str) -> bool:
    """False if it was not paused."""
    retry_now(tx, profile)
    return tx.run("DELETE FROM pauses WHERE profile = :profile", profile=profile) > 0


def book_write(tx: Transaction, profile: str, provider: str, at: float) -> None:
    _update(tx, profile, provider, "last_write_at = :at", at=at)


def take_probe(tx: Transaction, profile: str, provider: str, seconds: float) -> bool:
    """Become the one delivery that tries a provider whose breaker is not closed."""
    return (
        tx.run(
            f"UPDATE providers SET retry_at = :now + :seconds WHERE {_THIS} AND retry_at <= :now",
            profile=profile,
            provider=provider,
            seconds=seconds,
        )
        > 0
    )


def return_probe(tx: Transaction, profile: str, provider: str) -> None:
    """The probe learned nothing, so another delivery may try."""
    assignment = (
        "retry_at = CASE WHEN retry_at IS NULL THEN NULL ELSE COALESCE(not_before, :now) END"
    )
    _update(tx, profile, provider, assignment)


def record_success(
    tx: Transaction, profile: str, provider: str, before: Health, kind: Kind, *, recovered: bool
) -> None:
    """Close the breaker, unless the provider has asked another worker for a pause since."""
    if recovered or before.reads_refused or before.succeeded_at.get(kind) != tx.now:
        _update(
            tx,
            profile,
            provider,
            "succeeded_at = :succeeded_at, recovered_at = :recovered_at, reads_refused = NULL",
            succeeded_at=json.dumps({**before.succeeded_at, kind.value: tx.now}),
            recovered_at=tx.now if recovered else before.recovered_at,
        )
    if before.failures or before.breaker is not Breaker.CLOSED:
        tx.run(
            "UPDATE providers SET breaker = 'closed', failures = 0, openings = 0, retry_at = NULL, "
            f"not_before = NULL, error = NULL WHERE {_THIS} "
            "AND (not_before IS NULL OR not_before <= :now)",
            profile=profile,
            provider=provider,
        )


def count_failure(tx: Transaction, profile: str, provider: str) -> None:
    _update(tx, profile, provider, "failures = failures + 1")


def trip(
    tx: Transaction,
    profile: str,
    provider: str,
    breaker: Breaker,
    error: str,
    *,
    delay: float,
    at_least: float,
) -> None:
    """Stop deliveries for `delay`. Not even `hasten` shortens `at_least`."""
    _update(
        tx,
        profile,
        provider,
        """
        breaker = :breaker, error = :error, openings = openings + 1,
        retry_at = CASE WHEN not_before > :retry_at THEN not_before ELSE :retry_at END,
        not_before = CASE WHEN not_before > :not_before THEN not_before ELSE :not_before END
        """,
        breaker=breaker.value,
        error=error,
        retry_at=tx.now + max(delay, at_least),
        not_before=tx.now + at_least if at_least else 0.0,
    )


def retry_now(tx: Transaction, profile: str) -> None:
    """End every back-off, and let a delivery probe each stopped provider now."""
    stalls.restart(tx, profile)
    streams.retry_now(tx, profile)
    tx.run(
        "UPDATE providers SET retry_at = not_before WHERE profile = :profile AND retry_at > :now",
        profile=profile,
    )


def expire_recall(tx: Transaction, profile: str, provider: str) -> None:
    """Void every cached recall, and every one in flight: each bears the epoch it began in."""
    _update(tx, profile, provider, "recall_epoch = recall_epoch + 1")
    tx.run("DELETE FROM recall_cache WHERE profile = :profile", profile=profile)
    notes.invalidate(tx, profile)


def record_recall(
    tx: Transaction, profile: str, provider: str, seconds: float, error: str | None
) -> None:
    recent = (*health(tx, profile, provider).recall_seconds, round(seconds, 4))
    _update(
        tx,
        profile,
        provider,
        "recall_seconds = :recent, recall_error = :error",
        recent=json.dumps(recent[-_RECALLS_REMEMBERED:]),
        error=error,
    )


def record_refusal(tx: Transaction, profile: str, provider: str, reason: str | None) -> None:
    _update(tx, profile, provider, "reads_refused = :reason", reason=reason)


def forget_refusals(tx: Transaction, profile: str) -> None:
    tx.run("UPDATE providers SET reads_refused = NULL WHERE profile = :profile", profile=profile)


def _update(
    tx: Transaction, profile: str, provider: str, assignments: str, **parameters: object
) -> None:
    parameters.update(profile=profile, provider=provider)
    update = f"UPDATE providers SET {assignments} WHERE {_THIS}"
    if not tx.run(update, **parameters):
        tx.run(
            "INSERT INTO providers (profile, provider) VALUES (:profile, :provider) "
            "ON CONFLICT DO NOTHING",
            **parameters,
        )
        tx.run(update, **parameters)
