"""What workers report: that they are alive, which provider they use, and whose disk has a store.

They report to the journal because Celery's `inspect` leaks keys in Redis.
"""

import os
import socket
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Text, bindparam, cast, delete, func, select, tuple_, update

from memspool.journal.db import meta
from memspool.journal.db.database import NOW, Transaction, upsert
from memspool.journal.schema import OWNERS, WORKERS

HEARTBEAT_SECONDS = 3
_SILENT_SECONDS = 4 * HEARTBEAT_SECONDS
_OWNER_SILENT_SECONDS = 15

HEARD_LATELY = WORKERS.c.seen_at > NOW - _SILENT_SECONDS
"""The condition that a heartbeat is recent."""

_OF_PROFILE = WORKERS.c.profile == bindparam("profile")
_BEAT = upsert(WORKERS).on_conflict_do_update(
    index_elements=WORKERS.primary_key,
    set_={"seen_at": NOW, "active_at": upsert(WORKERS).excluded.active_at},
)
_RENEW = (
    update(WORKERS)
    .where(WORKERS.c.id == bindparam("worker"))
    .where(WORKERS.c.profile.in_(bindparam("profiles", expanding=True)))
    .values(seen_at=NOW)
    .returning(WORKERS.c.profile)
)
_RENEW_STORES = (
    update(OWNERS)
    .where(OWNERS.c.host == bindparam("here"))
    .where(tuple_(*OWNERS.c["profile", "provider", "disk"]).in_(bindparam("ours", expanding=True)))
    .values(seen_at=NOW)
)
_EXPIRE = delete(WORKERS).where(_OF_PROFILE, WORKERS.c.seen_at < NOW - 3600)
_HEARD = select(WORKERS).where(_OF_PROFILE, HEARD_LATELY)
_PROCESSES = func.aggregate_strings(cast(WORKERS.c.pid, Text) + ":" + WORKERS.c.host, " ")
HEARD_FROM = _HEARD.with_only_columns(_PROCESSES).scalar_subquery()
"""A `profile`'s workers with a recent heartbeat, as one value for `any_alive`."""
_ALIVE = _HEARD.order_by(WORKERS.c.host, WORKERS.c.pid)


class WorkerInfo(NamedTuple):
    """A worker that is alive."""

    pid: int
    host: str
    idle_seconds: float


class Owner(NamedTuple):
    """The disk that has a local store, and whether a worker on it has been heard lately."""

    disk: str
    host: str
    present: bool


def beat(tx: Transaction, worker_id: str, profile: str, idle_seconds: float) -> None:
    """Record this process's heartbeat, and delete those of workers that are long gone."""
    worker = {"id": worker_id, "profile": profile, "host": socket.gethostname(), "pid": os.getpid()}
    tx.execute(_BEAT, **worker, seen_at=tx.now, active_at=tx.now - idle_seconds)
    tx.execute(_EXPIRE, profile=profile)


def beat_for_all(
    tx: Transaction, worker_id: str, profiles: Sequence[str], idle_seconds: float
) -> None:
    """Record the heartbeat for several profiles, in one statement if each has had one before."""
    renewed = tx.execute(
        _RENEW, worker=worker_id, profiles=profiles, active_at=tx.now - idle_seconds
    )
    for profile in set(profiles).difference(renewed.scalars()):
        beat(tx, worker_id, profile, idle_seconds)


def leave(tx: Transaction, worker_id: str, *profiles: str) -> None:
    """Remove a worker's heartbeat for these profiles."""
    tx.execute(delete(WORKERS).filter_by(id=worker_id).where(WORKERS.c.profile.in_(profiles)))


def alive(tx: Transaction, profile: str) -> list[WorkerInfo]:
    """List the workers with a recent heartbeat, less those on this machine that have exited."""
    here = socket.gethostname()
    return [
        WorkerInfo(row.pid, row.host, tx.now - row.active_at)
        for row in tx.execute(_ALIVE, profile=profile)
        if row.host != here or _exists(row.pid)
    ]


def any_alive(heard_from: str | None) -> bool:
    """Say whether `alive` would list a worker."""
    processes = (each.partition(":") for each in (heard_from or "").split())
    return any(host != socket.gethostname() or _exists(int(pid)) for pid, _, host in processes)


def announce_provider(tx: Transaction, profile: str, provider: str) -> None:
    """Record which provider the profile's workers use, for agents whose settings name none."""
    names = f"provider of {profile}", f"used {provider} for {profile}"
    meta.put(tx, dict.fromkeys(names, provider))


def ever_announced(tx: Transaction, profile: str, provider: str) -> bool:
    """Say whether the profile's workers have ever used this provider."""
    return bool(meta.get(tx, f"used {provider} for {profile}"))


def announced_provider(tx: Transaction, profile: str) -> str | None:
    """Return the provider that the profile's workers last announced."""
    return meta.get(tx, f"provider of {profile}")


def store_owner(tx: Transaction, profile: str, provider: str) -> Owner | None:
    """Return which of a fleet's disks has the provider's local store."""
    row = tx.execute(select(OWNERS).filter_by(profile=profile, provider=provider)).first()
    return Owner(row.disk, row.host, tx.now - row.seen_at < _OWNER_SILENT_SECONDS) if row else None


def claim_store(tx: Transaction, profile: str, provider: str, disk: str) -> None:
    """Record that this machine's `disk` has the provider's local store."""
    owner = {"disk": disk, "host": socket.gethostname(), "seen_at": tx.now}
    claim = upsert(OWNERS).values(profile=profile, provider=provider, **owner)
    tx.execute(claim.on_conflict_do_update(index_elements=OWNERS.primary_key, set_=owner))


def renew_stores(tx: Transaction, stores: Sequence[tuple[str, str, str]]) -> None:
    """Keep this machine's claims alive. Each store is a profile, a provider and a disk."""
    if stores:
        tx.execute(_RENEW_STORES, here=socket.gethostname(), ours=stores)


def _exists(pid: int) -> bool:
    try:
        os.getpgid(pid)
    except ProcessLookupError:
        return False
    except PermissionError:
        return True
    return True
