"""Reads, in one statement, what a recall must know of the provider and of the asker's copy."""

import json
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Row, Text, bindparam, exists, func, select, true

from memspool.events import Kind, Origin
from memspool.journal.db.database import NOW, Transaction
from memspool.journal.queue import jobs
from memspool.journal.queue.providers import Breaker, Health
from memspool.journal.records import audiences
from memspool.journal.records.copies import Pace
from memspool.journal.schema import COPIES, JOBS, PROVIDERS, RECALL_CACHE, REQUESTS
from memspool.journal.search import recall_state

_PROFILE, _PROVIDER = bindparam("profile", type_=Text), bindparam("provider", type_=Text)
_OLDEST_RECALL = (
    select(func.min(REQUESTS.c.created_at))
    .filter_by(profile=_PROFILE, provider=_PROVIDER, kind=Kind.RECALL.value, reply=None)
    .where(REQUESTS.c.expires_at > NOW)
)
_ITS_HEALTH = (PROVIDERS.c.profile == _PROFILE) & (PROVIDERS.c.provider == _PROVIDER)
_ITS_COPY = (COPIES.c.profile == _PROFILE) & (COPIES.c.provider == _PROVIDER)
QUERY = select(
    recall_state.EPOCH.label("epoch"),
    _OLDEST_RECALL.scalar_subquery().label("asked_at"),
    exists().where(JOBS.c.retracts.is_not(None), jobs.UNFINISHED).label("retracting"),
    exists().where(RECALL_CACHE.c.profile == _PROFILE).label("cached"),
    *PROVIDERS.c["breaker", "recall_seconds"],
    *COPIES.c["id", "version", "complete", "listed_at", "changed_at", "due_at", "used_at", "error"],
).select_from(
    select(true().label("one"))
    .subquery()
    .outerjoin(PROVIDERS, _ITS_HEALTH)
    .outerjoin(COPIES, _ITS_COPY & (COPIES.c.scope == bindparam("scope")))
)


@dataclass(frozen=True)
class Copy:
    """The state of an audience's copy."""

    id: int
    version: str
    complete: bool
    """It can stand in for the provider's answer."""
    current: bool
    """It was listed lately, and nothing has been delivered since."""
    stale: bool
    """A recall should ask for it to be listed."""
    error: str | None


@dataclass(frozen=True)
class ProviderState:
    """What the journal knows of a provider, for one asker."""

    epoch: int
    health: Health
    """Only the breaker and the times of the last recalls are filled in."""
    overdue: float
    """For how many seconds the oldest open recall has waited."""
    retracting: bool
    """Somebody's removal of a memory has yet to be delivered."""
    cached: bool
    """The journal holds some of the profile's cached answers."""
    copy: Copy | None


def read(
    tx: Transaction, profile: str, provider: str, origin: Origin, *, local: bool
) -> ProviderState:
    """Read the state of a provider, whose store may be `local`."""
    row = tx.execute(QUERY, profile=profile, **parameters(provider, origin)).one()
    return of_row(row, tx.now, local=local)


def parameters(provider: str, origin: Origin) -> dict[str, str]:
    """Return what `QUERY` takes beside the `profile`."""
    scope, counter = audiences.cache_scope(origin), recall_state.user_key(origin.user)
    return {"provider": provider, "scope": scope, "counter": counter}


def of_row(row: Row[*tuple[Any, ...]], now: float, *, local: bool) -> ProviderState:
    """Interpret the row that `QUERY` returns."""
    copy = None
    if row.id:
        listed_at, lasts = row.listed_at or 0, Pace.of(local=local).stale
        behind, old = (row.changed_at or 0) >= listed_at, now - listed_at > lasts
        # A server's copy is behind after most turns, which the journal's index has meanwhile.
        complete = row.complete and not (behind and (local or row.due_at is None))
        current = not (behind or old or row.error)
        stale = not current and (row.due_at is None or now - row.used_at > lasts)
        copy = Copy(row.id, row.version, complete, current, stale, row.error)
    seconds = tuple(json.loads(row.recall_seconds or "[]"))
    health = Health(Breaker(row.breaker or Breaker.CLOSED), recall_seconds=seconds)
    overdue = now - (row.asked_at or now)
    return ProviderState(row.epoch, health, overdue, row.retracting, row.cached, copy)
