"""The connections to one PostgreSQL server. All profiles share them, and none waits for ever."""

import getpass
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.sql import Identifier
from sqlalchemy import Connection

from memspool.errors import (
    InvalidInput,
    JournalBusy,
    JournalDamaged,
    JournalDeadlock,
    JournalError,
    JournalUnreachable,
    MemspoolError,
    RowRefused,
    SettingsError,
)
from memspool.journal.db.clock import ClockWatch
from memspool.journal.db.database import make_engine
from memspool.journal.db.postgres.driver import Driver

ROUND_TRIP_SECONDS = 0.3
SERVER_TIME = "SELECT CAST(extract(epoch FROM clock_timestamp()) AS float8)"

_MOST_CONNECTIONS = 10
_TRUSTED_SECONDS = 300  # how long a server that has answered is taken to be there
_WRITES_ONLY = ("25006", "53100")  # read-only, and a full disk
_DEFAULTS = {"application_name": "memspool", "connect_timeout": "10", "keepalives_idle": "30"}
_DEADLINE: ContextVar[float] = ContextVar("deadline")  # the pool passes no argument to `_connect`


class Server:
    """An engine with its pool, and the server's errors in a user's terms."""

    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:  # its message would quote the password
            raise SettingsError("database_url is not a URL that PostgreSQL understands") from None
        self._options: dict[str, Any] = {**_DEFAULTS, **given, "client_encoding": "UTF8"}
        port = f":{given['port']}" if str(given.get("port", "")).isdigit() else ""
        self.name = f"{given.get('host') or 'localhost'}{port}/{given.get('dbname') or ''}"
        self._engine = make_engine(
            "postgresql+psycopg://",
            creator=self._connect,
            pool_size=_MOST_CONNECTIONS,
            max_overflow=-1,
            pool_use_lifo=True,
            use_native_hstore=False,
        )
        # This limits the pool, whose own limit cannot have a different timeout for each caller.
        self._places = threading.Semaphore(_MOST_CONNECTIONS)
        self._late: list[Driver] = []
        self._ahead, self._heard_at = 0.0, 0.0  # its clock less ours, and when it last answered
        self.clock_watch = ClockWatch()

    def note_time(self, now: float) -> None:
        """Record the time that the server has just reported."""
        self._heard_at = time.time()
        self._ahead = now - self._heard_at

    def estimate_time(self) -> float:
        """Estimate the time by the server's clock, without asking."""
        return time.time() + self._ahead

    @contextmanager
    def connection(
        self, opening: str, timeout: float, *, optional: bool = False
    ) -> Iterator[tuple[Connection, Driver, float]]:
        """Lend a connection that has answered `opening`, with that answer, which is the time.

        An `optional` opening is sent only if the connection is in doubt. Else the time is a guess.
        One that is left in a transaction is closed, which rolls back with no wait for the server.
        """
        deadline = time.monotonic() + timeout
        places = self._places
        if not places.acquire(timeout=timeout):
            raise self.busy()
        _DEADLINE.set(deadline)
        try:
            for last_try in (False, True):
                with self._checked_out() as (connection, driver):
                    heard_lately = abs(time.time() - self._heard_at) < _TRUSTED_SECONDS
                    if optional and heard_lately and not driver.was_dropped:
                        yield connection, driver, self.estimate_time()
                        return
                    driver.timeout = max(deadline - time.monotonic(), ROUND_TRIP_SECONDS)
                    try:
                        cursor = driver.execute(opening.encode(), prepare=False)
                    except psycopg.OperationalError:
                        if last_try or not driver.broken:
                            raise
                        self.close()  # the server has restarted, and cut the others off too
                        continue
                    self.note_time(now := cursor.set_result(-1).fetchall()[0][0])
                    yield connection, driver, now
                    return
        except psycopg.Error as error:
            raise self.explain(error) from None
        finally:
            places.release()

    def close(self) -> None:
        """Close the connections that are not in use."""
        self._engine.pool.dispose()
        while driver := self._arrived_late():
            driver.close()

    def after_fork(self) -> None:
        """Leave the parent its connections: to close one would end the parent's session."""
        self._engine.dispose(close=False)
        self._places, self._late = threading.Semaphore(_MOST_CONNECTIONS), []

    @contextmanager
    def _checked_out(self) -> Iterator[tuple[Connection, Driver]]:
        with self._engine.connect() as connection:
            driver = connection.connection.driver_connection
            assert isinstance(driver, Driver)
            try:
                yield connection, driver
            finally:
                driver.queued.clear()
                if driver.pgconn.transaction_status != psycopg.pq.TransactionStatus.IDLE:
                    connection.invalidate()

    def _connect(self) -> Driver:
        """Connect in a thread, as neither psycopg nor a name's look-up takes a short timeout."""
        if not (driver := self._arrived_late()):
            made: Future[Driver] = Future()
            try:
                threading.Thread(
                    target=self._open, args=[made], name="memspool-connect", daemon=True
                ).start()
            except RuntimeError:  # the interpreter is exiting, and an agent saves its last turn
                self._open(made)
            try:
                driver = made.result(_DEADLINE.get() - time.monotonic())
            except TimeoutError:
                made.add_done_callback(self._keep_late)
                raise psycopg.errors.ConnectionTimeout("it did not answer in time") from None
        driver.timeout = max(_DEADLINE.get() - time.monotonic(), ROUND_TRIP_SECONDS)
        return driver

    def _open(self, made: Future[Driver]) -> None:
        try:
            made.set_result(Driver.open(self._options))
        except BaseException as error:  # noqa: BLE001 - raised again in the caller's thread
            made.set_exception(error)

    def _keep_late(self, made: Future[Driver]) -> None:
        """Keep a connection that came too late for its caller, so that a slow server is of use."""
        if made.exception():
            return
        if len(self._late) < _MOST_CONNECTIONS:
            self._late.append(made.result())
        else:
            made.result().close()

    def _arrived_late(self) -> Driver | None:
        try:
            return self._late.pop()
        except IndexError:
            return None

    def explain(self, error: psycopg.Error, *, preparing: bool = False) -> MemspoolError:
        """Put an error in a user's terms. While `preparing`, a failed write stops reads too."""
        explained = self._translate(error)
        if isinstance(explained, JournalError) and error.sqlstate in _WRITES_ONLY:
            explained.writes_only = not preparing
        return explained

    def _translate(self, error: psycopg.Error) -> MemspoolError:
        """Explain an error by its first line alone, as its details may quote a row."""
        journal, state = f"the journal at {self.name}", error.sqlstate or ""
        line = error.diag.message_primary or str(error).partition("\n")[0]
        reason = " ".join(line.rpartition("failed: ")[2].removeprefix("FATAL:").split())
        if state == "55P03":
            return self.busy()
        if state == "40P01":
            return JournalDeadlock(f"{journal} undid one of two writes that waited for each other")
        if state == "57014":
            return JournalBusy(f"{journal} took too long; look at pg_stat_activity")
        if state == "53100":
            return JournalError(f"the disk that holds {journal} is full; free some space")
        if state in ("42P01", "42703", "XX001", "XX002"):
            return JournalDamaged(f"{journal} is damaged ({reason}); restore it from a backup")
        if state == "42501":
            role = Identifier(self._options.get("user") or getpass.getuser()).as_string()
            return JournalError(
                f"{journal} is closed to us ({reason}); make its user the owner, or have an "
                f"administrator run `GRANT USAGE, CREATE ON SCHEMA memspool TO {role}`, and "
                "grant it ALL on the tables and sequences there"
            )
        if state == "25006":  # perhaps a standby after a failover, so it is worth waiting for
            return JournalUnreachable(
                f"{journal} is read-only ({reason}); "
                "let it take writes, or point database_url at the primary server"
            )
        lost = isinstance(error, psycopg.OperationalError) and state[:2] in ("", "08", "53", "57")
        if lost or state == "25P03":  # ended for idling
            return JournalUnreachable(
                f"{journal} is out of reach ({reason}); start PostgreSQL, or fix database_url"
            )
        if state == "54000":
            return InvalidInput("an id or a key is too long for PostgreSQL to index")
        if isinstance(error, psycopg.DataError):  # its message would quote the value
            return InvalidInput(f"{journal} cannot hold a value ({type(error).__name__})")
        kind = RowRefused if isinstance(error, psycopg.IntegrityError) else JournalError
        return kind(f"{journal} failed: {reason}")

    def busy(self) -> JournalError:
        """Return the error for a lock or a connection that did not come free in time."""
        return JournalBusy(
            f"the journal at {self.name} stayed locked; look for a hung session in pg_stat_activity"
        )


_SERVERS: dict[str, Server] = {}


def server_at(url: str) -> Server:
    """Return this process's one `Server` for that URL."""
    return _SERVERS.get(url) or _SERVERS.setdefault(url, Server(url))


def _after_fork() -> None:
    for server in _SERVERS.values():
        server.after_fork()


os.register_at_fork(after_in_child=_after_fork)
