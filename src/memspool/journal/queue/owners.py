"""Which of a fleet's disks has a profile's local store."""

import socket
from dataclasses import dataclass

from memspool.journal.db.database import Transaction

_SILENT_SECONDS = 15


@dataclass(frozen=True)
class Owner:
    disk: str
    host: str
    present: bool


def of(tx: Transaction, profile: str, provider: str) -> Owner | None:
    row = tx.row(
        "SELECT disk, host, seen_at FROM owners WHERE profile = :profile AND provider = :provider",
        profile=profile,
        provider=provider,
    )
    return Owner(row.disk, row.host, tx.now - row.seen_at < _SILENT_SECONDS) if row else None


def record(tx: Transaction, profile: str, provider: str, disk: str) -> None:
    tx.run(
        "INSERT INTO owners (profile, provider, disk, host, seen_at) "
        "VALUES (:profile, :provider, :disk, :host, :now) ON CONFLICT (profile, provider) "
        "DO UPDATE SET disk = :disk, host = :host, seen_at = :now",
        profile=profile,
        provider=provider,
        disk=disk,
        host=socket.gethostname(),
    )
