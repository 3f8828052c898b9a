"""Keeps waits as long as they were meant to be when the clock is set back.

Due times, leases and heartbeats are stored as times of day. Write transactions note the time about
once a second. One that finds that note in the future moves every stored deadline back by as much,
before it does anything else. The times at which events happened are left as they are.
"""

import json
import logging
import time
from typing import Any

from sqlalchemy import ColumnElement, Table, select, update

from memspool.journal import schema
from memspool.journal.db import meta
from memspool.journal.db.database import Transaction
from memspool.journal.schema import JOBS, PROVIDERS, SESSIONS, STREAMS

log = logging.getLogger(__name__)

_NAME = "clock"
_PRECISION_SECONDS = 1.0


class ClockWatch:
    """Notices that a database's clock was set back."""

    def __init__(self) -> None:
        self._last_read = 0.0, 0.0  # the note, and the monotonic time at which it was read

    def is_due(self, now: float) -> bool:
        """Say whether the clock can have gone far since the last check."""
        noted, read_at = self._last_read
        return max(abs(now - noted), time.monotonic() - read_at) > _PRECISION_SECONDS

    def check(self, tx: Transaction) -> None:
        """Note the time, and move the deadlines if it went back. Only one may check at a time."""
        if not self.is_due(tx.now):
            return
        noted = float(meta.get(tx, _NAME) or 0)
        self._last_read = noted, time.monotonic()
        if abs(tx.now - noted) <= _PRECISION_SECONDS:
            return
        if noted > tx.now:
            log.warning("The clock has gone back by %.0f s; adjusting due times", noted - tx.now)
            self._move_back(tx, noted + _PRECISION_SECONDS - tx.now)
        meta.put(tx, {_NAME: str(tx.now)})
        self._last_read = tx.now, time.monotonic()

    def _move_back(self, tx: Transaction, seconds: float) -> None:
        def move(table: Table[Any], columns: str, *where: ColumnElement[bool]) -> None:
            moved = {name: table.c[name] - seconds for name in columns.split()}
            tx.execute(update(table).where(*where).values(moved))

        move(STREAMS, "due_at not_before lease_until rung_until", STREAMS.c.due_at.is_not(None))
        move(JOBS, "queued_at failed_at", JOBS.c.state == "pending")
        move(PROVIDERS, "retry_at not_before last_write_at recovered_at")
        move(SESSIONS, "close_at", SESSIONS.c.close_at.is_not(None))
        move(schema.WORKERS, "seen_at active_at")
        move(schema.OWNERS, "seen_at")
        move(schema.REQUESTS, "created_at expires_at")
        move(schema.RECALL_CACHE, "expires_at")
        move(schema.COPIES, "used_at tried_at listed_at changed_at due_at")
        successes = select(PROVIDERS.c.profile, PROVIDERS.c.provider, PROVIDERS.c.succeeded_at)
        for profile, provider, stored in tx.execute(successes).all():
            if stored:
                times = {kind: at - seconds for kind, at in json.loads(stored).items()}
                row = update(PROVIDERS).filter_by(profile=profile, provider=provider)
                tx.execute(row.values(succeeded_at=json.dumps(times)))
