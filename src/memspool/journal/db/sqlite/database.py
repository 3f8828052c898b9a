"""The journal on SQLite.

Every write, and so every checkpoint, happens under one cross-process file lock. SQLite before
3.51.3 has a race between concurrent writers and a WAL reset that can lose commits, and its own
lock lets one writer starve.
"""

import fcntl
import logging
import os
import secrets
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from sqlalchemy import text

from memspool.config.files import try_lock
from memspool.errors import JournalBusy, JournalError, JournalReplaced, describe
from memspool.journal.db import meta, migrate
from memspool.journal.db.clock import ClockWatch
from memspool.journal.db.database import Database, Lock, Transaction
from memspool.journal.db.sqlite import integrity, space
from memspool.journal.db.sqlite.channel import Channel, connect, wrap
from memspool.journal.db.sqlite.files import DatabaseFile, JournalFiles, damaged, explain, inode_of
from memspool.journal.db.sqlite.integrity import LastCheck

log = logging.getLogger(__name__)


class SqliteDatabase(Database):
    """A journal in one file, which may be restored from a backup while it is in use."""

    id = ""  # until `identity.establish` has looked for an original

    def __init__(self, path: Path, timeout: float, mode: str | None = None) -> None:
        """`mode` is "wal" or "delete". With None, a file keeps its own, and a new one gets WAL."""
        self.path = path
        self._mode = mode
        self._timeout = timeout
        self._files = files = JournalFiles(path)
        self._reader = Channel(files, timeout)
        self._writer = Channel(files, timeout)
        self._last_check = LastCheck(files)
        self._checking = threading.Lock()
        self._clock_watch = ClockWatch()
        self._lock_path = Path(f"{path}.lock")
        self._lock_file: int | None = None
        self._has_lock = False
        self._salted_header: bytes | None = None
        # Left to themselves, connections would copy a stale log into a restored file as they close.
        self._disconnect = partial(_disconnect, files, self._last_check, self._writer, self._reader)
        self._finalizer = weakref.finalize(self, self._disconnect, 1)
        with _REGISTRY_LOCK:
            _OPEN.add(self)

    def is_prepared(self) -> bool:
        with self._explained():
            if not self.path.exists():
                return False
            # A file cut to nothing is a valid empty database, so its creation is noted beside it.
            if (
                self._lock_path.exists()
                and self._lock_path.stat().st_size
                and not self.path.stat().st_size
            ):
                raise damaged(self.path, "it has been emptied")
        with self.read() as tx:
            return self._has_newest_schema(tx)

    def prepare(self) -> None:
        with self._explained():
            self.path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.parent.mkdir(mode=0o700, exist_ok=True)
            if not self.path.exists():
                # Creating and closing a descriptor is safe only here: on a file that is in use,
                # it would drop the locks that SQLite holds for this process.
                with self._locked(self._timeout):
                    if not self.path.exists():
                        self._files.remove_log()
                        self._lock_path.write_text("")
                        self.path.touch(mode=0o600)
        if self.is_prepared():
            if self._mode not in (None, self.mode):
                self._change_mode()
            return
        self.migrated = self.path.stat().st_size > 0
        with self._explained(), self._locked(max(self._timeout, 10)):
            driver = self._connected(self._writer).driver
            driver.execute("PRAGMA auto_vacuum=INCREMENTAL")  # for a new file
            if not self.migrated:
                driver.execute(f"PRAGMA journal_mode={self._mode or 'wal'}")
            with wrap(connect(self.path, self._timeout)) as connection:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                migrate.upgrade(connection)
                connection.commit()
            self._lock_path.write_text("created\n")
        if self.migrated and (self._mode or "wal") != self.mode:
            self._change_mode()

    @property
    def mode(self) -> str:
        """The journal mode that the file has now."""
        with self._explained(), self._reader.lock:
            return "wal" if self._connected(self._reader).logged else "delete"

    @contextmanager
    def read(self, *, snapshot: bool = True) -> Iterator[Transaction]:
        with (
            self._explained(),
            self._reader.lock,
            self._transaction(self._connected(self._reader), "BEGIN") as tx,
        ):
            yield tx

    @contextmanager
    def write(
        self, *, lock: Lock = "profile", durable: bool = True, timeout: float | None = None
    ) -> Iterator[Transaction]:
        deadline = time.monotonic() + (timeout or self._timeout)
        with self._explained(), self._writing(timeout or self._timeout) as driver:
            tenths = round(max(deadline - time.monotonic(), 0) * 10)
            if (pragmas := (tenths, durable)) != self._writer.pragmas:
                driver.execute(f"PRAGMA busy_timeout={tenths * 100}")
                # Without a log, a commit is the deletion of a file, which only EXTRA syncs.
                levels = ("NORMAL", "FULL") if self._writer.logged else ("FULL", "EXTRA")
                driver.execute(f"PRAGMA synchronous={levels[durable]}")
                self._writer.pragmas = pragmas
            header = self._writer.header
            with self._transaction(self._writer, "BEGIN IMMEDIATE") as tx:
                if header != self._salted_header and self._writer.logged:
                    # After the next checkpoint, no earlier copy of the file will have its header.
                    driver.execute(f"PRAGMA user_version={secrets.randbits(31)}")
                self._clock_watch.check(tx)
                yield tx
                tx.finish()
                if not self._writer.is_current():
                    raise self._being_replaced()
            self._salted_header = header

    def revision(self) -> object:
        with self._explained(), self._reader.lock:
            return self._connected(self._reader).driver.execute("PRAGMA data_version").fetchone()

    def verify(self, *, afresh: bool = False) -> None:
        with self._explained(), self._checking:
            super().verify()
            # The reader is free meanwhile, and may be closed: `DatabaseFile` says why to hold one.
            with closing(DatabaseFile(self.path)) as file:
                check = partial(integrity.check_pages, self.path, self._timeout)
                if file.stamp()[1] <= integrity.ALWAYS_CHECKED_BYTES:
                    verdict = check()
                elif afresh:
                    if (verdict := check()) != (self._last_check.verdict() or verdict):
                        self._last_check.forget()
                else:
                    locked = partial(self._locked, self._timeout)
                    verdict = self._last_check.verdict() or self._last_check.renew(check, locked)
        if verdict != integrity.INTACT:
            raise damaged(self.path, verdict)

    def scrub(self) -> str | None:
        space.scrub(self._alone)
        return None

    def shrink(self) -> None:
        space.shrink(self._alone)

    def close(self) -> None:
        with self._writer.lock:
            self._finalizer.detach()
            self._disconnect()
            self._salted_header = None
            if self._lock_file is not None:
                os.close(self._lock_file)
                self._lock_file = None

    def __del__(self) -> None:
        if self._lock_file is not None:
            os.close(self._lock_file)

    def _has_newest_schema(self, tx: Transaction) -> bool:
        tables = tx.execute(text("SELECT name FROM sqlite_master")).scalars().all()
        stored = text(f"SELECT version_num FROM {migrate.VERSION_TABLE}")
        version = tx.execute(stored).scalar() if migrate.VERSION_TABLE in tables else None
        return bool(tables) and migrate.is_newest(version, str(self.path))

    def _change_mode(self) -> None:
        """Change the journal mode. SQLite leaves WAL only if nobody else has the file open."""
        mode = self._mode or "wal"
        with self._explained(), self._locked(self._timeout):
            self._disconnect()
            with closing(DatabaseFile(self.path)), closing(connect(self.path, 0)) as driver:
                try:
                    driver.execute(f"PRAGMA journal_mode={mode}").fetchall()
                except sqlite3.OperationalError as error:
                    if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                        raise
                    log.warning(
                        "%s changes to journal_mode %s once nothing uses it", self.path, mode
                    )
            self._files.remove_unused_markers()

    def _connected(self, channel: Channel) -> Channel:
        """Return the channel, connected to whatever file is the journal now. Hold its lock."""
        if channel.is_current():
            return channel
        if not self.path.exists():
            raise self._replaced()  # a commit to a deleted file would succeed, and be lost
        if channel.file is not None:
            with self._locked(self._timeout):
                if channel.is_current():  # a writer had yet to leave its marker
                    return channel
                if channel.lost_its_log():
                    self._files.detach(channel.file)
                channel.close(checkpoint=False)
                self.reopenings += 1
        self._open(channel)
        return channel

    def _open(self, channel: Channel) -> None:
        if not self._finalizer.alive:
            self._finalizer = weakref.finalize(self, self._disconnect, 1)
        with closing(DatabaseFile(self.path)) as file:
            if self._files.log_is_stale(file.header()):
                with self._locked(self._timeout), closing(DatabaseFile(self.path)) as latest:
                    if self._files.log_is_stale(latest.header()):
                        self._files.detach(latest)
        file = DatabaseFile(self.path)
        channel.open(file, file.header())
        try:
            if self.id:
                with self._transaction(channel, "BEGIN") as tx:
                    if not self._has_newest_schema(tx) or meta.get(tx, "id") != self.id:
                        self.superseded = True
                        raise self._replaced()
        except BaseException:
            channel.close(checkpoint=False)
            raise

    def _being_replaced(self) -> JournalError:
        return JournalBusy(f"the journal {self.path} is being replaced; try again")

    def _replaced(self) -> JournalError:
        return JournalReplaced(
            f"the journal {self.path} was deleted or replaced while in use; restart this program"
        )

    @contextmanager
    def _transaction(self, channel: Channel, begin: str) -> Iterator[Transaction]:
        with channel.driver as driver:  # commits, or rolls back
            driver.execute(begin)
            yield Transaction(channel.connection, (self.clock or time.time)())

    @contextmanager
    def _alone(self) -> Iterator[sqlite3.Connection]:
        """Hold the write lock, with no transaction."""
        with self._explained(), self._writing(max(self._timeout, 10), empties_log=True) as driver:
            self._writer.pragmas = None  # the caller may set its own
            yield driver

    @contextmanager
    def _writing(
        self, timeout: float, *, empties_log: bool = False
    ) -> Iterator[sqlite3.Connection]:
        """Hold the write lock, and afterwards record what a checkpoint has done to the file."""
        with self._locked(timeout):
            driver, file = self._connected(self._writer).driver, self._writer.file
            assert file is not None
            stamp = file.stamp()
            try:
                yield driver
            except sqlite3.DatabaseError:
                if self._writer.is_current():
                    raise
                raise self._being_replaced() from None  # it only looked damaged
            try:
                # The channel's header is the one that it last checked, which was inside the
                # transaction. Another program may have run a checkpoint just before that.
                header, latest = self._writer.header, file.header()
                if not self._writer.logged:
                    self._last_check.follow(stamp, file.stamp())
                    return
                if latest == header or empties_log or self._files.log_has(latest):
                    header = latest
                    self._last_check.follow(stamp, file.stamp())
                self._files.mark_log(header)
            except OSError as error:  # the caller's write is on disk all the same
                log.warning("No marker can be left beside %s: %s", self.path, describe(error))

    @contextmanager
    def _locked(self, timeout: float) -> Iterator[None]:
        """Hold the write lock. A thread that holds it may take it again."""
        deadline = time.monotonic() + timeout
        if not self._writer.lock.acquire(timeout=timeout):
            raise self._busy(timeout)
        try:
            if self._has_lock:
                yield
                return
            lock_file = self._lock_descriptor()
            while not try_lock(lock_file):
                if (left := deadline - time.monotonic()) <= 0:
                    raise self._busy(timeout)
                # Briskly at first: a worker with a backlog leaves the lock free only for instants.
                time.sleep(0.00002 if timeout - left < 0.03 else 0.0005)
            self._has_lock = True
            try:
                yield
            finally:
                self._has_lock = False
                fcntl.flock(lock_file, fcntl.LOCK_UN)
        finally:
            self._writer.lock.release()

    def _lock_descriptor(self) -> int:
        """Return the open lock file. To open it each time would cost as much as a commit."""
        if self._lock_file is not None:
            if inode_of(str(self._lock_path)) == os.fstat(self._lock_file).st_ino:
                return self._lock_file
            os.close(self._lock_file)  # a restore has replaced it, and others lock the new one
            self._lock_file = None
        if self.id and not self.path.exists():
            raise self._replaced()
        self._lock_file = os.open(self._lock_path, os.O_RDWR | os.O_CREAT, 0o600)
        return self._lock_file

    def _busy(self, timeout: float) -> JournalError:
        return JournalBusy(
            f"the journal {self.path} stayed locked for {timeout:g} s; "
            "look for a stopped or hung process that has it open"
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            is_busy = getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
            if is_busy and self._mode == "delete":  # as any long read causes, such as an export's
                raise self._busy(self._timeout) from None
            raise explain(error, self.path) from None


def _disconnect(
    files: JournalFiles, last_check: LastCheck, writer: Channel, reader: Channel, wait: float = -1
) -> None:
    """Close both channels, but for one that another thread keeps for more than `wait` seconds."""
    for channel in (reader, writer):
        if not channel.lock.acquire(timeout=wait):
            continue
        try:
            if channel.file is not None and channel.is_current():
                before = channel.file.stamp()
                channel.close(checkpoint=True)
                last_check.follow(before, files.stamp())
                files.remove_unused_markers()
        except OSError as error:
            log.warning("The files beside %s were not tidied: %s", files.path, describe(error))
        finally:
            channel.close(checkpoint=False)
            channel.lock.release()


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
        held.enter_context(database._checking)
        held.enter_context(database._writer.lock)
        held.enter_context(database._reader.lock)
        database.close()


def _after_fork() -> None:
    _FORKING.pop().close()
    _REGISTRY_LOCK.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
