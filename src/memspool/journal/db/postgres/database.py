"""One profile's view of a journal on PostgreSQL.

Two advisory locks for each profile stand for the choices of `Lock`. Every transaction that changes
jobs or records takes the first, which only rare work such as `forget` takes exclusively. Those that
append also take the second, so that a profile's ids become visible in order. The server ends a
transaction whose process has frozen, which frees its locks.

Nothing is left in the server's session, so a pooler may give each transaction to another.
"""

import hashlib
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import psycopg
from sqlalchemy import Connection, CursorResult, Executable

from memspool.errors import JournalBusy, JournalUnreachable
from memspool.journal.db.database import Database, Later, Lock, Transaction
from memspool.journal.db.postgres import schema
from memspool.journal.db.postgres.driver import Driver
from memspool.journal.db.postgres.server import ROUND_TRIP_SECONDS, SERVER_TIME, Server, server_at

_IDLE_SECONDS = 5
_STATEMENT_SECONDS = 60.0
_SHORT_TIMEOUT_SECONDS = 1.0
_REST_SECONDS = 5

_BEGIN_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
_BEGIN_WRITE = "BEGIN ISOLATION LEVEL READ COMMITTED"
# The server's own choice stands, unless it is to answer before the disk has.
_DURABLE = "COALESCE(NULLIF(current_setting('synchronous_commit'), 'off'), 'on')"
_OPENING_AND_ONE = 3  # BEGIN, the settings, and a statement
_CLOCK_LOCK = 0x6D656D73636C6F63


class _Thread(threading.local):
    short_timeouts = False


class _PipelinedTransaction(Transaction):
    """A transaction whose opening and deferred statements travel with the next one that is run."""

    def __init__(self, connection: Connection, driver: Driver, server: Server, now: float) -> None:
        super().__init__(connection, now)
        self.follows_server = True
        """`now` is an estimate until the first reply, and the server's own time from then on."""
        self.set_up_again: str | None = None
        """Outside a transaction block, the settings that each statement needs anew."""
        self._driver, self._server = driver, server
        self._time: psycopg.Cursor[Any] | None = None

    def set_up(self, statement: str) -> None:
        """Queue the statement that makes the settings, and whose last column is the time."""
        self._time = self._driver.queue(statement)

    def commit(self) -> None:
        """Send what is left, and the commit."""
        self.finish()
        if self._time and len(self._driver.queued) == _OPENING_AND_ONE:
            # Nothing has been sent, and one statement is a transaction by itself.
            del self._driver.queued[0]
            with self._driver.after_queued():
                pass
        else:
            self._driver.execute("COMMIT", prepare=False)
        self._read_time()

    def _run(self, statement: Executable, parameters: Any) -> CursorResult[Any]:
        if self.set_up_again and not self._time:
            self._driver.queue(self.set_up_again)
        result = super()._run(statement, parameters)
        self._read_time()
        return result

    def _run_deferred(self, deferred: Later) -> None:
        self._driver.queueing = True
        try:
            super()._run_deferred(deferred)
        finally:
            self._driver.queueing = False

    def _read_time(self) -> None:
        if self._time:
            now, self._time = self._time.fetchall()[0][-1], None
            self._server.note_time(now)
            self.now = now if self.follows_server else self.now


class PostgresDatabase(Database):
    """A profile's journal on a server, which is not contacted before the first use."""

    shared = True

    def __init__(self, url: str, profile: str, timeout: float) -> None:
        self._server = server_at(url)
        self._timeout = timeout
        digest = hashlib.blake2b(f"memspool/{profile}".encode(), digest_size=7).digest()
        key = int.from_bytes(digest)
        shared = f"SELECT pg_advisory_xact_lock_shared({key})"
        self._locks: dict[Lock, list[str]] = {
            "profile": [f"SELECT pg_advisory_xact_lock({key})"],
            # In this order, a queue of appenders does not keep `forget` waiting.
            "records": [f"SELECT pg_advisory_xact_lock({-key})", shared],
            "rows": [shared],
            "none": [],
        }
        self._id: str | None = None
        self._thread = _Thread()
        self._rest = 0.0, ""
        self._waiters: dict[tuple[int, Lock], threading.Lock] = {}

    @property
    def id(self) -> str:
        self.prepare()
        return str(self._id)

    def is_prepared(self) -> bool:
        with self._server.connection(SERVER_TIME, self._timeout) as (_, driver, _):
            return schema.current_id(driver, self._server) is not None

    def prepare(self) -> None:
        while self._id is None:
            with self._server.connection(SERVER_TIME, self._timeout) as (_, driver, _):
                self._id = schema.current_id(driver, self._server)
                if self._id is None and self._thread.short_timeouts and schema.exists(driver):
                    raise JournalBusy(f"the journal at {self._server.name} has yet to be migrated")
            if self._id is None:
                self.check_may_prepare()
                schema.bring_up_to_date(self._server, self._timeout)

    def check_may_prepare(self) -> None:
        with self._server.connection(SERVER_TIME, self._timeout) as (_, driver, _):
            schema.check_privileges(driver, self._server)

    @contextmanager
    def short_timeouts(self) -> Iterator[None]:
        before, self._thread.short_timeouts = self._thread.short_timeouts, True
        try:
            yield
        finally:
            self._thread.short_timeouts = before

    @contextmanager
    def read(self, *, snapshot: bool = True) -> Iterator[Transaction]:
        """Begin a read. Once one with short timeouts has run out, the next few fail at once."""
        began, (until, failure) = time.monotonic(), self._rest
        short = self._thread.short_timeouts
        if short and began < until:
            raise JournalBusy(failure)
        try:
            self.prepare()
            begin, lazy = _BEGIN_READ if snapshot else None, short or not snapshot
            with self._transaction(begin, {}, [], self._timeout, lazy=lazy) as tx:
                yield tx
        except (JournalBusy, JournalUnreachable) as error:
            if short and time.monotonic() - began > _SHORT_TIMEOUT_SECONDS:
                self._rest = time.monotonic() + _REST_SECONDS, str(error)
            raise

    @contextmanager
    def write(
        self, *, lock: Lock = "profile", durable: bool = True, timeout: float | None = None
    ) -> Iterator[Transaction]:
        self.prepare()
        timeout = timeout or (
            _SHORT_TIMEOUT_SECONDS if self._thread.short_timeouts else self._timeout
        )
        if lock != "none" or not self._thread.short_timeouts:  # an agent's insert has no time
            self._check_clock()
        with ExitStack() as held:
            left = timeout
            if lock in ("profile", "records"):
                left = held.enter_context(self._turn_among_threads(lock, timeout))
            settings = _for_writing(left, durable=durable)
            locks, lazy = self._locks[lock], lock != "profile"
            wait = left + ROUND_TRIP_SECONDS
            yield held.enter_context(
                self._transaction(_BEGIN_WRITE, settings, locks, wait, lazy=lazy)
            )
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
    def _turn_among_threads(self, lock: Lock, timeout: float) -> Iterator[float]:
        """Queue here, where that takes no connection, and yield what is left of the timeout."""
        deadline = time.monotonic() + timeout
        # A forked child has a lock of its own.
        waiters = self._waiters.setdefault((os.getpid(), lock), threading.Lock())
        if not waiters.acquire(timeout=timeout):
            raise self._server.busy()
        try:
            yield max(deadline - time.monotonic(), 0.01)
        finally:
            waiters.release()

    def _check_clock(self) -> None:
        """Move all deadlines if the server's clock went back, unless another process is at it."""
        watch = self._server.clock_watch
        if not watch.is_due(self.clock() if self.clock else self._server.estimate_time()):
            return
        timeout = _SHORT_TIMEOUT_SECONDS if self._thread.short_timeouts else self._timeout
        settings = _for_writing(timeout, durable=False)
        with self._transaction(_BEGIN_WRITE, settings, [], timeout, lazy=False) as tx:
            locking = f"SELECT pg_try_advisory_xact_lock({_CLOCK_LOCK}), ({SERVER_TIME})"
            locked, now = tx.connection.exec_driver_sql(locking).one()
            if locked:
                tx.now = self.clock() if self.clock else now
                watch.check(tx)

    @contextmanager
    def _transaction(
        self,
        begin: str | None,
        settings: dict[str, str],
        locks: list[str],
        timeout: float,
        *,
        lazy: bool,
    ) -> Iterator[Transaction]:
        """Run a transaction or, with no `begin`, statements that each stand alone.

        If `lazy`, its opening waits for the first statement. Otherwise a server that does not
        answer is given up after `timeout`, however long a statement may take.
        """
        each = _SHORT_TIMEOUT_SECONDS if self._thread.short_timeouts else _STATEMENT_SECONDS
        settings = {
            "search_path": f"'{schema.NAME}'",
            "jit": "'off'",
            "statement_timeout": f"'{each}s'",
            **settings,
        }
        calls = (f"set_config('{name}', {value}, TRUE)" for name, value in settings.items())
        set_up = f"SELECT {', '.join(calls)}, ({SERVER_TIME})"
        opening = SERVER_TIME if lazy else "; ".join([str(begin), set_up, *locks, SERVER_TIME])
        with self._server.connection(opening, timeout, optional=lazy) as (connection, driver, now):
            driver.timeout = each + ROUND_TRIP_SECONDS
            tx = _PipelinedTransaction(
                connection, driver, self._server, self.clock() if self.clock else now
            )
            tx.follows_server, tx.set_up_again = not self.clock, None if begin else set_up
            if lazy:
                if begin:
                    driver.queue(begin)
                tx.set_up(set_up)
                for statement in locks:
                    driver.queue(statement)
            yield tx
            try:
                if begin:
                    tx.commit()
            except psycopg.Error as error:
                explained = self._server.explain(error)
                if isinstance(explained, JournalUnreachable):
                    explained.in_doubt = True
                raise explained from None


def _for_writing(lock_seconds: float, *, durable: bool) -> dict[str, str]:
    """Return a write's settings. The wait is rounded, so that few statements are prepared."""
    return {
        "synchronous_commit": _DURABLE if durable else "'off'",
        "lock_timeout": f"'{max(round(lock_seconds, 1) * 1000, 10):.0f}'",
        "idle_in_transaction_session_timeout": f"'{_IDLE_SECONDS}s'",
    }
