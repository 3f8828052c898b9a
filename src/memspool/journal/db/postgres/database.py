"""One profile's view of a journal on PostgreSQL.

Each write takes the profile's advisory lock, so its transactions run one at a time, as on SQLite,
and its ids become visible in order. Profiles do not wait for each other. The server ends a
transaction whose process has frozen, which frees the lock.
"""

import hashlib
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from memspool.errors import JournalBusy, JournalUnreachable
from memspool.journal.db.clock import ClockWatch
from memspool.journal.db.database import Database, Transaction
from memspool.journal.db.postgres import schema
from memspool.journal.db.postgres.server import ROUND_TRIP_SECONDS, server_at

_IDLE_SECONDS = 5
_STATEMENT_SECONDS = 60.0
_SHORT_TIMEOUT_SECONDS = 1.0
_REST_SECONDS = 5

_SET_UP = f"SET LOCAL search_path = {schema.NAME}; SET LOCAL jit = off"
_NOW = "SELECT CAST(extract(epoch FROM clock_timestamp()) AS float8) AS now"
_SYNCHRONOUS = {
    # The server's own choice stands, unless it is to answer before the disk has.
    True: "SELECT set_config('synchronous_commit', 'on', TRUE) "
    "WHERE current_setting('synchronous_commit') = 'off'",
    False: "SET LOCAL synchronous_commit = off",
}


class _Thread(threading.local):
    short_timeouts = False


class PostgresDatabase(Database):
    """A profile's journal on a server, which is not contacted before the first use."""

    shared = True

    def __init__(self, url: str, profile: str, timeout: float) -> None:
        self._server = server_at(url)
        self._timeout = timeout
        digest = hashlib.blake2b(f"memspool/{profile}".encode(), digest_size=7).digest()
        self._key = int.from_bytes(digest)
        self._id: str | None = None
        self._thread = _Thread()
        self._clock_watch = ClockWatch(profile)
        self._rest = 0.0, ""
        self._writers: dict[int, threading.Lock] = {}

    @property
    def id(self) -> str:
        self.prepare()
        return str(self._id)

    def is_prepared(self) -> bool:
        with self._server.connection("SELECT 0", self._timeout) as (_, driver, _):
            return schema.current_id(driver, self._server) is not None

    def prepare(self) -> None:
        while self._id is None:
            with self._server.connection("SELECT 0", self._timeout) as (_, driver, _):
                self._id = schema.current_id(driver, self._server)
                if self._id is None and self._thread.short_timeouts and schema.exists(driver):
                    raise JournalBusy(f"the journal at {self._server.name} has yet to be migrated")
            if self._id is None:
                self.check_may_prepare()
                schema.bring_up_to_date(self._server, self._timeout)

    def check_may_prepare(self) -> None:
        with self._server.connection("SELECT 0", self._timeout) as (_, driver, _):
            schema.check_privileges(driver, self._server)

    @contextmanager
    def short_timeouts(self) -> Iterator[None]:
        before, self._thread.short_timeouts = self._thread.short_timeouts, True
        try:
            yield
        finally:
            self._thread.short_timeouts = before

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        """Begin a read. Once one with short timeouts has run out, the next few fail at once."""
        began, (until, failure) = time.monotonic(), self._rest
        if self._thread.short_timeouts and began < until:
            raise JournalBusy(failure)
        try:
            self.prepare()
            begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
            with self._transaction(begin, "", self._timeout) as tx:
                yield tx
        except (JournalBusy, JournalUnreachable) as error:
            if self._thread.short_timeouts and time.monotonic() - began > _SHORT_TIMEOUT_SECONDS:
                self._rest = time.monotonic() + _REST_SECONDS, str(error)
            raise

    @contextmanager
    def write(self, *, durable: bool = True, timeout: float | None = None) -> Iterator[Transaction]:
        self.prepare()
        timeout = timeout or (
            _SHORT_TIMEOUT_SECONDS if self._thread.short_timeouts else self._timeout
        )
        deadline = time.monotonic() + timeout
        # Threads queue here, where that takes no connection. A forked child has a lock of its own.
        writers = self._writers.setdefault(os.getpid(), threading.Lock())
        if not writers.acquire(timeout=timeout):
            raise self._server.busy()
        try:
            left = max(deadline - time.monotonic(), 0.01)
            lock = (
                f"{_SYNCHRONOUS[durable]}; SET LOCAL lock_timeout = {left * 1000:.0f}; "
                f"SET LOCAL idle_in_transaction_session_timeout = '{_IDLE_SECONDS}s'; "
                f"SELECT pg_advisory_xact_lock({self._key}); "
            )
            begin = "BEGIN ISOLATION LEVEL READ COMMITTED"
            with self._transaction(begin, lock, left + ROUND_TRIP_SECONDS) as tx:
                self._clock_watch.check(tx)
                yield tx
        finally:
            writers.release()
        self._rest = 0.0, ""

    def revision(self) -> object:
        return None  # to ask would cost as much as to look

    def scrub(self) -> str | None:
        return (
            "deleted rows stay in its files until `VACUUM FULL`, and in its write-ahead log, "
            "replicas and backups until those expire"
        )

    def shrink(self) -> None:
        """Autovacuum makes the space free for new rows."""

    def close(self) -> None:
        self._server.close()

    @contextmanager
    def _transaction(self, begin: str, then: str, timeout: float) -> Iterator[Transaction]:
        each = _SHORT_TIMEOUT_SECONDS if self._thread.short_timeouts else _STATEMENT_SECONDS
        opening = f"{begin}; {_SET_UP}; {then}SET LOCAL statement_timeout = '{each}s'; {_NOW}"
        with self._server.connection(opening, timeout) as (connection, driver, now):
            driver.timeout = each + ROUND_TRIP_SECONDS
            yield Transaction(connection, self.clock() if self.clock else now)
            try:
                driver.commit()
            except psycopg.Error as error:
                explained = self._server.explain(error)
                if isinstance(explained, JournalUnreachable):
                    explained.in_doubt = True
                raise explained from None
