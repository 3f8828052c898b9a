"""Keeps waits as long as they were meant to be when the clock is set back.

Due times, leases and heartbeats are stored as times of day. Write transactions note the time about
once a second. One that finds that note in the future moves every stored deadline back by as much,
before it does anything else. The times at which events happened are left as they are.
"""

import json
import logging

from memspool.journal.db import meta
from memspool.journal.db.database import Transaction

log = logging.getLogger(__name__)

_PRECISION_SECONDS = 1.0
_PENDING = "state = 'pending' AND stream_id IN (SELECT id FROM streams WHERE {mine})"
_TIMES = (
    ("streams", "due_at not_before lease_until rung_until", "due_at IS NOT NULL AND {mine}"),
    ("deliveries", "queued_at failed_at", _PENDING),
    ("providers", "retry_at not_before last_write_at recovered_at", "{mine}"),
    ("sessions", "close_at", "close_at IS NOT NULL AND {mine}"),
    ("workers", "seen_at active_at", "{mine}"),
    ("owners", "seen_at", "{mine}"),
    ("requests", "created_at expires_at", "{mine}"),
    ("recall_cache", "expires_at", "{mine}"),
)


class ClockWatch:
    def __init__(self, profile: str | None = None) -> None:
        """Watch for one profile, or for all where they share one write lock."""
        self._profile = profile
        self._name = "clock" if profile is None else f"clock:{profile}"
        self._mine = "TRUE" if profile is None else "profile = :profile"

    def check(self, tx: Transaction) -> None:
        """Call this first in each write transaction."""
        noted = float(meta.get(tx, self._name) or 0)
        if abs(tx.now - noted) <= _PRECISION_SECONDS:
            return
        if noted > tx.now:
            log.warning("The clock has gone back by %.0f s; adjusting due times", noted - tx.now)
            self._move_back(tx, noted + _PRECISION_SECONDS - tx.now)
        meta.put(tx, {self._name: str(tx.now)})

    def _move_back(self, tx: Transaction, seconds: float) -> None:
        for table, columns, condition in _TIMES:
            moved = ", ".join(f"{column} = {column} - :seconds" for column in columns.split())
            sql = f"UPDATE {table} SET {moved} WHERE {condition.format(mine=self._mine)}"
            tx.run(sql, seconds=seconds, profile=self._profile)
        for row in tx.rows(
            "SELECT profile, provider, succeeded_at FROM providers "
            f"WHERE succeeded_at IS NOT NULL AND {self._mine}",
            profile=self._profile,
        ):
            times = {kind: at - seconds for kind, at in json.loads(row.succeeded_at).items()}
            tx.run(
                "UPDATE providers SET succeeded_at = :times "
                "WHERE profile = :profile AND provider = :provider",
                times=json.dumps(times),
                profile=row.profile,
                provider=row.provider,
            )
