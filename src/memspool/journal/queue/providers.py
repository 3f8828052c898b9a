"""What all workers know about a provider: its circuit breaker, pause and recent results."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import lru_cache
from typing import Any

from sqlalchemy import Update, bindparam, case, delete, func, select, update

from memspool.events import Kind
from memspool.journal.db.database import NOW, Transaction, upsert
from memspool.journal.queue import stalls, streams
from memspool.journal.schema import PAUSES, PROVIDERS

_RECALLS_REMEMBERED = 3

_not_before = PROVIDERS.c.not_before
_THIS = (PROVIDERS.c.profile == bindparam("of")) & (PROVIDERS.c.provider == bindparam("name"))
_PAUSE = select(PAUSES.c.profile).filter_by(profile=bindparam("of"))
HEALTH_COLUMNS = (
    *PROVIDERS.c["breaker", "failures", "openings", "error", "succeeded_at", "recovered_at"],
    *PROVIDERS.c["recall_seconds", "recall_error", "reads_refused"],
    _PAUSE.exists().label("paused"),
)
"""What `health_of` reads, for the profile that is bound as `of`."""
_HEALTH = select(*HEALTH_COLUMNS).where(_THIS)
_LOCK = select(PROVIDERS.c.provider).where(_THIS).with_for_update()
_UPDATE = update(PROVIDERS).where(_THIS)
# For what each delivery or recall notes. If another worker is noting the same, that will do.
_UNLESS_LOCKED = _UPDATE.where(
    PROVIDERS.c.provider.in_(_LOCK.with_for_update(skip_locked=True).correlate(None))
)
_CREATE = upsert(PROVIDERS).inline().on_conflict_do_nothing()
_RETURN_PROBE = _UPDATE.where(PROVIDERS.c.retry_at.is_not(None)).values(
    retry_at=func.coalesce(_not_before, NOW)
)


class Breaker(StrEnum):
    """The state of a provider's circuit breaker."""

    CLOSED = "closed"
    OPEN = "open"
    """The provider is down. One delivery at a time probes it."""
    HELD = "held"
    """The settings are wrong. It is probed likewise, and at once when they change."""


@dataclass(frozen=True)
class Health:
    """How a provider has been doing for one profile."""

    breaker: Breaker = Breaker.CLOSED
    failures: int = 0
    """How many different deliveries have failed since the last success."""
    openings: int = 0
    error: str | None = None
    succeeded_at: Mapping[str, float] = field(default_factory=dict)
    """By kind of event. A provider may take notes while its model, which turns need, is down."""
    recovered_at: float | None = None
    """When a delivery last succeeded after having failed."""
    recall_seconds: tuple[float, ...] = ()
    recall_error: str | None = None
    reads_refused: str | None = None
    """The wrong setting that the last read met."""
    paused: bool = False
    """An operator has stopped all of the profile's deliveries."""


def health(tx: Transaction, profile: str, provider: str) -> Health:
    """Read a provider's health."""
    row = tx.execute(_HEALTH, of=profile, name=provider).first()
    return health_of(tuple(row)) if row else Health(paused=is_paused(tx, profile))


@lru_cache(maxsize=16)  # the deliveries that share a transaction read the same values
def health_of(values: tuple[Any, ...]) -> Health:
    """Parse the values of `HEALTH_COLUMNS`, which an outer join leaves NULL for a new provider."""
    row = {column.name: value for column, value in zip(HEALTH_COLUMNS, values, strict=True)}
    if row["breaker"] is None:
        return Health(paused=row["paused"])
    parsed = {
        "breaker": Breaker(row["breaker"]),
        "succeeded_at": json.loads(row["succeeded_at"] or "{}"),
        "recall_seconds": tuple(json.loads(row["recall_seconds"] or "[]")),
    }
    return Health(**(row | parsed))


def lock(tx: Transaction, profile: str, provider: str) -> None:
    """Lock a provider's row, so that workers take turns at its limits."""
    tx.execute_later(_CREATE, {"profile": profile, "provider": provider})
    tx.execute(_LOCK, of=profile, name=provider).all()


def is_paused(tx: Transaction, profile: str) -> bool:
    """Say whether an operator has paused the profile's deliveries."""
    return tx.execute(_PAUSE, of=profile).first() is not None


def pause(tx: Transaction, profile: str) -> None:
    """Stop all of a profile's deliveries."""
    tx.execute(upsert(PAUSES).values(profile=profile).on_conflict_do_nothing())


def resume(tx: Transaction, profile: str) -> bool:
    """End a pause and every back-off. Return False if the profile was not paused."""
    retry_now(tx, profile)
    return tx.execute(delete(PAUSES).filter_by(profile=profile)).rowcount > 0


def take_probe(tx: Transaction, profile: str, provider: str, seconds: float) -> bool:
    """Become the one delivery that tries a provider whose breaker is not closed."""
    due = _UPDATE.where(PROVIDERS.c.retry_at <= NOW)
    return tx.execute(due, of=profile, name=provider, retry_at=tx.now + seconds).rowcount > 0


def return_probe(tx: Transaction, profile: str, provider: str) -> None:
    """Let another delivery probe the provider, as this one learned nothing."""
    tx.execute(_RETURN_PROBE, of=profile, name=provider)


def record_success(
    tx: Transaction, profile: str, provider: str, before: Health, kind: Kind, *, recovered: bool
) -> Health:
    """Close the breaker, unless the provider has asked another worker for a pause since.

    Return the provider's health after that.
    """
    times = {**before.succeeded_at, kind.value: tx.now}
    failing = before.failures or before.breaker is not Breaker.CLOSED
    if before.succeeded_at and not (failing or recovered or before.reads_refused):
        row: dict[str, object] = {"of": profile, "name": provider}
        tx.execute_last(_UNLESS_LOCKED, row | {"succeeded_at": json.dumps(times)}, provider)
        return replace(before, succeeded_at=times)
    at = tx.now if recovered else before.recovered_at
    change(
        tx, profile, provider, succeeded_at=json.dumps(times), recovered_at=at, reads_refused=None
    )
    if failing:
        unpaused = _UPDATE.where(_not_before.is_(None) | (_not_before <= NOW))
        closed = unpaused.values(breaker=Breaker.CLOSED, failures=0, openings=0, error=None)
        tx.execute(closed, of=profile, name=provider, retry_at=None, not_before=None)
    return health(tx, profile, provider)


def count_failure(tx: Transaction, profile: str, provider: str) -> None:
    """Count one more failed delivery towards opening the breaker."""
    change(tx, profile, provider, _UPDATE.values(failures=PROVIDERS.c.failures + 1))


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
    """Stop deliveries for `delay`. Not even `retry_now` shortens `at_least`."""
    retry_at, not_before = tx.now + max(delay, at_least), tx.now + at_least if at_least else 0.0
    tripped = _UPDATE.values(
        openings=PROVIDERS.c.openings + 1,
        retry_at=case((_not_before > retry_at, _not_before), else_=retry_at),
        not_before=case((_not_before > not_before, _not_before), else_=not_before),
    )
    change(tx, profile, provider, tripped, breaker=breaker.value, error=error)


def retry_now(tx: Transaction, profile: str) -> None:
    """End every back-off, and let a delivery probe each stopped provider now."""
    stalls.restart(tx, profile)
    streams.retry_now(tx, profile)
    waiting = update(PROVIDERS).filter_by(profile=profile).where(PROVIDERS.c.retry_at > NOW)
    tx.execute(waiting.values(retry_at=_not_before))


def record_recall(
    tx: Transaction, profile: str, provider: str, seconds: float, error: str | None, refused: bool
) -> None:
    """Record how long a recall took, its error, and whether a wrong setting was the cause."""
    before, refusal = health(tx, profile, provider), error if refused else None
    times = json.dumps((*before.recall_seconds, round(seconds, 4))[-_RECALLS_REMEMBERED:])
    if before.recall_seconds and (error, refusal) == (before.recall_error, before.reads_refused):
        row: dict[str, object] = {"of": profile, "name": provider, "recall_seconds": times}
        tx.execute_last(_UNLESS_LOCKED, row, provider)
    else:
        columns = {"recall_seconds": times, "recall_error": error, "reads_refused": refusal}
        change(tx, profile, provider, _UPDATE, **columns)


def forget_refusals(tx: Transaction, profile: str) -> None:
    """Clear the wrong settings that reads have met, since the settings have changed."""
    tx.execute(update(PROVIDERS).filter_by(profile=profile).values(reads_refused=None))


def change(
    tx: Transaction, profile: str, provider: str, statement: Update = _UPDATE, **columns: object
) -> None:
    """Set columns of a provider's row, creating the row if there is none."""
    if not tx.execute(statement, of=profile, name=provider, **columns).rowcount:
        tx.execute(_CREATE, profile=profile, provider=provider)
        tx.execute(statement, of=profile, name=provider, **columns)
