"""A psycopg connection that never waits for ever, and sends many statements in one round trip."""

import math
import select
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

import psycopg
import psycopg.generators
from psycopg.adapt import Buffer, Loader


class Driver(psycopg.Connection[Any]):
    """A connection that waits `timeout` seconds for each reply, even from a frozen server.

    A statement that is queued goes to the server with the next one that is not.
    """

    timeout = math.inf
    queueing = False
    """While this is set, cursors queue their statements, and have no result."""
    queued: list[tuple[psycopg.Cursor[Any], Any, list[Any]]]

    @classmethod
    def open(cls, options: dict[str, Any]) -> Self:
        """Connect. The caller begins and ends its transactions."""
        driver = cls.connect(**options, autocommit=True, cursor_factory=_Cursor)
        driver.queued = []
        driver.adapters.register_loader("numeric", _Number)
        driver.timeout = float(options["connect_timeout"]) or math.inf
        # A pooler such as PgBouncer makes up a process id. It may give each transaction to another
        # of the server's sessions, which would not know a statement that was prepared earlier.
        if driver.execute("SELECT pg_backend_pid()").fetchall()[0][0] != driver.info.backend_pid:
            driver.prepare_threshold = None
        return driver

    @property
    def was_dropped(self) -> bool:
        """Whether the server has hung up. An idle connection has no other reason to be readable."""
        socket = select.poll()
        socket.register(self.fileno(), select.POLLIN)
        return bool(socket.poll(0))

    def queue(self, query: Any, rows: Iterable[Any] = (None,)) -> psycopg.Cursor[Any]:
        """Queue a statement for each set of parameters. The cursor will have its result."""
        cursor = psycopg.Cursor(self)
        self.queued.append((cursor, query, list(rows)))
        return cursor

    @contextmanager
    def after_queued(self) -> Iterator[None]:
        """Send the queued statements and those of the block, and wait for all of their replies."""
        queued, self.queued = self.queued, []
        self._pipeline = _OnePacket(self)
        with self.pipeline():
            for cursor, query, rows in queued:
                if len(rows) == 1:
                    cursor.execute(query, rows[0])
                else:
                    cursor.executemany(query, rows)
            yield

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        return super().wait(self._with_deadline(gen), *arguments, **options)

    def _with_deadline(self, steps: Any) -> Any:
        """Run one of psycopg's generators, which it wakes ten times a second, up to a deadline."""
        deadline = time.monotonic() + self.timeout
        try:
            wanted = next(steps)
            while True:
                ready = yield wanted
                if not ready and time.monotonic() > deadline:
                    self.close()
                    with suppress(psycopg.Error):  # a pipeline tries to finish, and cannot
                        steps.close()
                    raise psycopg.errors.ConnectionTimeout("it did not answer in time")
                wanted = steps.send(ready)
        except StopIteration as done:
            return done.value


class _OnePacket(psycopg.Pipeline):
    """A pipeline that writes to the socket once, at its end, and not after each statement.

    It overrides private methods. If a later psycopg lacks them, it is only slower.
    """

    def _communicate_gen(self) -> Any:
        while self.command_queue:
            self.command_queue.popleft()()  # libpq buffers these
        yield from ()

    def _exit_gen(self) -> Any:
        self._enqueue_sync()
        yield from self._communicate_gen()
        # Not as psycopg does, with a Flush after the Sync, for which a pooler would keep a session.
        yield from psycopg.generators.send(self.pgconn)
        yield from self._fetch_gen(flush=False)


class _Cursor(psycopg.Cursor[Any]):
    """The cursor that SQLAlchemy gets, through which its statements join the driver's queue."""

    @property
    def _driver(self) -> Driver:
        assert isinstance(self.connection, Driver)
        return self.connection

    def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
        if self._driver.queueing:
            self._driver.queue(query, [params])
        elif self._driver.queued:
            with self._driver.after_queued():
                super().execute(query, params, **options)
        else:
            super().execute(query, params, **options)
        return self

    def executemany(self, query: Any, params_seq: Iterable[Any], **options: Any) -> None:
        if self._driver.queueing:
            self._driver.queue(query, params_seq)
        else:
            with self._driver.after_queued():
                super().executemany(query, params_seq, **options)


class _Number(Loader):
    """Loads a sum as a plain number, as on SQLite, and not as a `Decimal`."""

    def load(self, data: Buffer) -> float:
        text = bytes(data)
        return float(text) if b"." in text else int(text)
