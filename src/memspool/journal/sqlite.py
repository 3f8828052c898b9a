"""The journal on SQLite.

Every write, and so every checkpoint, happens under one cross-process file lock. SQLite before
3.51.3 has a race between concurrent writers and a WAL reset that can lose commits, and its own
lock lets one writer starve.
"""

import fcntl
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from memspool.config.locks import try_lock
from memspool.errors import JournalBusy, JournalDamaged, JournalError
from memspool.journal import migrate, sqlite_search, sqlite_space
from memspool.journal.database import Database, Matches, Transaction
from memspool.journal.sqlite_errors import damaged, explain
from memspool.journal.sqlite_transaction import SqliteTransaction


class _Channel:
    """One connection, opened on demand and used by one thread at a time."""

    def __init__(self, connect: Callable[[], sqlite3.Connection]) -> None:
        self.lock = threading.RLock()
        self._connect = connect
        self._connection: sqlite3.Connection | None = None

    def driver(self) -> sqlite3.Connection:
        if self._connection is None:
            self._connection = self._connect()
        return self._connection

    def close(self) -> None:
        with self.lock:
            connection, self._connection = self._connection, None
            if connection is not None:
                connection.close()


class SqliteDatabase(Database):
    id = ""  # until `identity.establish` has looked for an original

    def __init__(self, path: Path, patience: float) -> None:
        self.path = path
        self._patience = patience
        self._reader = _Channel(self._connect)
        self._writer = _Channel(self._connect)
        self._lock_path = Path(f"{path}.lock")
        self._lock_file: int | None = None
        self._inode: int | None = None
        with _REGISTRY_LOCK:
            _OPEN.add(self)

    def is_prepared(self) -> bool:
        with self._explained():
            if not self.path.exists():
                return False
            self._inode = self.path.stat().st_ino
            # A file cut to nothing is a valid empty database, so its creation is noted beside it.
            if (
                self._lock_path.exists()
                and self._lock_path.stat().st_size
                and not self.path.stat().st_size
            ):
                raise damaged(self.path, "it has been emptied")
        with self.read() as tx:
            tables = [row.name for row in tx.rows("SELECT name FROM sqlite_master")]
            sql = f"SELECT version_num FROM {migrate.VERSION_TABLE}"
            version = tx.value(sql) if migrate.VERSION_TABLE in tables else None
        return bool(tables) and migrate.is_newest(version, str(self.path))

    def prepare(self) -> None:
        with self._explained():
            self.path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.parent.mkdir(mode=0o700, exist_ok=True)
            if not self.path.exists():
                # Creating and closing a descriptor is safe only here: on a file that is in use,
                # it would drop the locks that SQLite holds for this process.
                with self._locked(self._patience):
                    if not self.path.exists():
                        self._lock_path.write_text("")
                        self.path.touch(mode=0o600)
        if self.is_prepared():
            return
        self.migrated = self.path.stat().st_size > 0
        from memspool.journal.upgrade import upgrade_sqlite  # slow, so before the lock is taken

        with self._explained(), self._locked(max(self._patience, 10)):
            self._writer.driver().execute("PRAGMA auto_vacuum=INCREMENTAL")  # for a new file
            self._writer.driver().execute("PRAGMA journal_mode=WAL")
            upgrade_sqlite(self._connect)
            self._lock_path.write_text("created\n")

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        with self._explained(), self._reader.lock, self._transaction(self._reader, "BEGIN") as tx:
            yield tx

    @contextmanager
    def write(
        self, *, durable: bool = True, patience: float | None = None
    ) -> Iterator[Transaction]:
        deadline = time.monotonic() + (patience or self._patience)
        with self._explained(), self._locked(patience or self._patience):
            self._refuse_if_replaced()
            driver = self._writer.driver()
            driver.execute(f"PRAGMA busy_timeout={max(deadline - time.monotonic(), 0) * 1000:.0f}")
            driver.execute("PRAGMA synchronous=FULL" if durable else "PRAGMA synchronous=NORMAL")
            with self._transaction(self._writer, "BEGIN IMMEDIATE") as tx:
                yield tx

    def revision(self) -> object:
        with self._explained(), self._reader.lock:
            return self._reader.driver().execute("PRAGMA data_version").fetchone()

    def match(
        self, tx: Transaction, words: list[str], scope: dict[str, object], limit: int
    ) -> Matches:
        return sqlite_search.match(tx, words, scope, limit)

    def scrub(self) -> str | None:
        sqlite_space.scrub(self._alone)
        return None

    def shrink(self) -> None:
        sqlite_space.shrink(self._alone)

    def close(self) -> None:
        with self._writer.lock:
            self._reader.close()
            self._writer.close()
            if self._lock_file is not None:
                os.close(self._lock_file)
                self._lock_file = None

    def __del__(self) -> None:
        if self._lock_file is not None:
            os.close(self._lock_file)

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            f"{self.path.as_uri()}?mode=rw",
            uri=True,
            timeout=self._patience,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=256,
        )
        connection.execute("PRAGMA foreign_keys=ON")
        connection.execute("PRAGMA fullfsync=ON")  # macOS's plain fsync stops at the drive's cache
        connection.execute("PRAGMA secure_delete=FAST")
        return connection

    @contextmanager
    def _transaction(self, channel: _Channel, begin: str) -> Iterator[Transaction]:
        with channel.driver() as driver:  # commits, or rolls back
            driver.execute(begin)
            yield SqliteTransaction(driver, (self.clock or time.time)())

    @contextmanager
    def _alone(self) -> Iterator[sqlite3.Connection]:
        """The write lock, with no transaction."""
        with self._explained(), self._locked(max(self._patience, 10)):
            self._refuse_if_replaced()
            yield self._writer.driver()

    @contextmanager
    def _locked(self, patience: float) -> Iterator[None]:
        # flock on a kept descriptor: reopening a lock file each time costs as much as a commit.
        deadline = time.monotonic() + patience
        if not self._writer.lock.acquire(timeout=patience):
            raise self._busy(patience)
        try:
            if self._lock_file is None:
                self._lock_file = os.open(self._lock_path, os.O_RDWR | os.O_CREAT, 0o600)
            while not try_lock(self._lock_file):
                if (left := deadline - time.monotonic()) <= 0:
                    raise self._busy(patience)
                # Briskly at first: a worker with a backlog leaves the lock free only for instants.
                time.sleep(0.00002 if patience - left < 0.03 else 0.0005)
            try:
                yield
            finally:
                fcntl.flock(self._lock_file, fcntl.LOCK_UN)
        finally:
            self._writer.lock.release()

    def _busy(self, patience: float) -> JournalError:
        return JournalBusy(
            f"the journal {self.path} stayed locked for {patience:g} s; "
            "look for a stopped or hung process that has it open"
        )

    def _refuse_if_replaced(self) -> None:
        """A commit to a deleted file would succeed, and be lost."""
        try:
            same = self.path.stat().st_ino == self._inode
        except FileNotFoundError:
            same = False
        if not same:
            raise JournalDamaged(
                f"the journal {self.path} was deleted or replaced while in use; "
                "restart this program"
            )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise explain(error, self.path) from None


# A forked child inherits SQLite's record of the parent's locks, but not the locks. Even its own new
# connections would then write to a WAL that another process feels free to delete. So no connection
# crosses a fork: all are closed just before it, and both sides reopen on demand.
_OPEN: "weakref.WeakSet[SqliteDatabase]" = weakref.WeakSet()
_REGISTRY_LOCK = threading.RLock()
_FORKING: list[ExitStack] = []


def _before_fork() -> None:
    _REGISTRY_LOCK.acquire()
    held = ExitStack()
    _FORKING.append(held)
    for database in list(_OPEN):
        held.enter_context(database._writer.lock)
        held.enter_context(database._reader.lock)
        database.close()


def _after_fork() -> None:
    _FORKING.pop().close()
    _REGISTRY_LOCK.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
