"""Which workers are alive. Celery's `inspect` leaks keys in Redis, so workers report here."""

import os
import socket
from dataclasses import dataclass

from memspool.journal.db import meta
from memspool.journal.db.database import Transaction

HEARTBEAT_SECONDS = 3
_SILENT_SECONDS = 4 * HEARTBEAT_SECONDS


@dataclass(frozen=True)
class WorkerInfo:
    pid: int
    host: str
    idle_seconds: float


def beat(tx: Transaction, worker_id: str, profile: str, idle_seconds: float) -> None:
    tx.run(
        """
        INSERT INTO workers (id, profile, host, pid, seen_at, active_at)
        VALUES (:id, :profile, :host, :pid, :now, :now - :idle)
        ON CONFLICT (id, profile) DO UPDATE SET seen_at = :now, active_at = excluded.active_at
        """,
        id=worker_id,
        profile=profile,
        host=socket.gethostname(),
        pid=os.getpid(),
        idle=idle_seconds,
    )
    sql = "DELETE FROM workers WHERE profile = :profile AND seen_at < :now - 3600"
    tx.run(sql, profile=profile)


def leave(tx: Transaction, worker_id: str, profile: str) -> None:
    sql = "DELETE FROM workers WHERE id = :id AND profile = :profile"
    tx.run(sql, id=worker_id, profile=profile)


def alive(tx: Transaction, profile: str) -> list[WorkerInfo]:
    rows = tx.rows(
        "SELECT pid, host, active_at FROM workers "
        "WHERE profile = :profile AND seen_at > :now - :silent ORDER BY host, pid",
        profile=profile,
        silent=_SILENT_SECONDS,
    )
    here = socket.gethostname()
    return [
        WorkerInfo(row.pid, row.host, tx.now - row.active_at)
        for row in rows
        if row.host != here or _exists(row.pid)
    ]


def announce_provider(tx: Transaction, profile: str, provider: str) -> None:
    """Record which provider the profile's workers use, for agents whose settings name none."""
    names = f"provider of {profile}", f"used {provider} for {profile}"
    meta.put(tx, dict.fromkeys(names, provider))


def ever_announced(tx: Transaction, profile: str, provider: str) -> bool:
    return bool(meta.get(tx, f"used {provider} for {profile}"))


def announced_provider(tx: Transaction, profile: str) -> str | None:
    return meta.get(tx, f"provider of {profile}")


def _exists(pid: int) -> bool:
    try:
        os.getpgid(pid)
    except ProcessLookupError:
        return False
    except PermissionError:
        return True
    return True
