"""Connections to one server. None of them waits without limit, and all profiles share them."""

import getpass
import math
import os
import threading
import time
from concurrent.futures import Future
from typing import Any

import psycopg
from psycopg.adapt import Buffer, Loader
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import namedtuple_row
from psycopg.sql import Identifier

from memspool.errors import (
    InvalidInput,
    JournalBusy,
    JournalDamaged,
    JournalError,
    JournalUnreachable,
    MemspoolError,
    SettingsError,
)

_MOST_CONNECTIONS = 10
_WRITES_ONLY = ("25006", "53100")  # read-only, and a full disk
_DEFAULTS = {"application_name": "memspool", "connect_timeout": "10", "keepalives_idle": "30"}


class Connection(psycopg.Connection[Any]):
    timeout = math.inf
    """For each reply. The driver itself would wait for a frozen server for ever."""

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        return super().wait(_until(time.monotonic() + self.timeout, gen), *arguments, **options)


def _until(deadline: float, steps: Any) -> Any:
    """The driver wakes its generators ten times a second, with or without a reply."""
    try:
        wanted = next(steps)
        while True:
            ready = yield wanted
            if not ready and time.monotonic() > deadline:
                raise psycopg.errors.ConnectionTimeout("it did not answer in time")
            wanted = steps.send(ready)
    except StopIteration as done:
        return done.value


class _Number(Loader):
    """A sum is a plain number, as on SQLite, not a `Decimal`."""

    def load(self, data: Buffer) -> float:
        text = bytes(data)
        return float(text) if b"." in text else int(text)


class Server:
    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:  # its message would quote the password
            raise SettingsError("database_url is not a URL that PostgreSQL understands") from None
        self._options: dict[str, Any] = {**_DEFAULTS, **given, "client_encoding": "UTF8"}
        port = f":{given['port']}" if str(given.get("port", "")).isdigit() else ""
        self.name = f"{given.get('host') or 'localhost'}{port}/{given.get('dbname') or ''}"
        self._idle: list[Connection] = []
        self.places = threading.Semaphore(_MOST_CONNECTIONS)
        """Hold one for as long as a connection is in use."""

    def take(self) -> Connection | None:
        """One that has been used before, and may have been cut off since."""
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def give_back(self, connection: Connection) -> None:
        idle = connection.pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE
        if idle and len(self._idle) < _MOST_CONNECTIONS:
            self._idle.append(connection)
        else:
            connection.close()

    def close(self) -> None:
        while connection := self.take():
            connection.close()

    def connect(self, timeout: float) -> Connection:
        """In a thread, as neither a name's look-up nor the driver can be held to a short time."""
        made: Future[Connection] = Future()

        def work() -> None:
            try:
                made.set_result(self._connect())
            except BaseException as error:  # noqa: BLE001 - raised again in the caller's thread
                made.set_exception(error)

        try:
            threading.Thread(target=work, name="memspool-connect", daemon=True).start()
        except RuntimeError:  # the interpreter is exiting, and an agent is saving its last turn
            work()
        try:
            return made.result(timeout)
        except TimeoutError:
            # A slow server is of use next time, if it does let us in.
            made.add_done_callback(lambda f: None if f.exception() else self.give_back(f.result()))
            raise psycopg.errors.ConnectionTimeout("it did not answer in time") from None

    def _connect(self) -> Connection:
        connection = Connection.connect(
            **self._options,
            autocommit=True,
            row_factory=namedtuple_row,
            cursor_factory=psycopg.RawCursor,
        )
        connection.adapters.register_loader("numeric", _Number)
        return connection

    def explain(self, error: psycopg.Error, *, preparing: bool = False) -> MemspoolError:
        """The error in a user's terms. Without its schema, a journal cannot be read either."""
        explained = self._translate(error)
        if isinstance(explained, JournalError) and error.sqlstate in _WRITES_ONLY:
            explained.writes_only = not preparing
        return explained

    def _translate(self, error: psycopg.Error) -> MemspoolError:
        """Only the error's first line is used, as its details may quote a row."""
        journal, state = f"the journal at {self.name}", error.sqlstate or ""
        line = error.diag.message_primary or str(error).partition("\n")[0]
        reason = " ".join(line.rpartition("failed: ")[2].removeprefix("FATAL:").split())
        if state == "55P03":
            return self.busy()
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
                f"{journal} is out of reach ({reason}); start PostgreSQL, or mend database_url"
            )
        if state == "54000":
            return InvalidInput("an id or a key is too long for PostgreSQL to index")
        if isinstance(error, psycopg.DataError):  # its message would quote the value
            return InvalidInput(f"{journal} cannot hold a value ({type(error).__name__})")
        return JournalError(f"{journal} failed: {reason}")

    def busy(self) -> JournalError:
        return JournalBusy(
            f"the journal at {self.name} stayed locked; look for a hung session in pg_stat_activity"
        )


_SERVERS: dict[str, Server] = {}
_INHERITED: list[Connection] = []


def server_at(url: str) -> Server:
    return _SERVERS.get(url) or _SERVERS.setdefault(url, Server(url))


def _leave_connections_to_parent() -> None:
    for server in _SERVERS.values():
        _INHERITED.extend(server._idle)  # to close one would end the parent's session
        server._idle.clear()
        server.places = threading.Semaphore(_MOST_CONNECTIONS)


os.register_at_fork(after_in_child=_leave_connections_to_parent)
