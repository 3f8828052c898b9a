"""Opens the fact files, and keeps Memspool's index in them current.

`hermes import` overwrites a file in place and leaves its write-ahead log, from which SQLite would
copy pages of the old database into the restored one. So the log is emptied after each change, and
a file that another program has written is opened again.
"""

import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from memspool.providers.holographic import schema
from memspool.providers.outcomes import Misconfigured, ProviderError, Unavailable
from memspool.text.terms import terms

_BUSY_SECONDS = 1  # a longer wait would hold a worker's slot; the job is retried instead
_RESTORE_SECONDS = 30  # `hermes import` empties a file before it unpacks the backup's copy


class _Stamp(NamedTuple):
    """What changes when a file is written or replaced."""

    inode: int
    size: int
    modified: float


class FactFile:
    """`memory_store.db`, which all users and Hermes share."""

    _INDEXES: tuple[str, ...] = ("facts_fts", "memspool_index")
    _OWNER = "''"
    """The SQL for the owner of the fact `f`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._left_as: _Stamp | None = None

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self._connected() as connection:
            if connection.execute("SELECT 1 FROM memspool_stale LIMIT 1").fetchone():
                with _transaction(connection, "BEGIN IMMEDIATE"):
                    _reindex(connection, self._OWNER)
            with _transaction(connection, "BEGIN"):
                yield connection

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        with self._connected() as connection, _transaction(connection, "BEGIN IMMEDIATE"):
            yield connection
            _reindex(connection, self._OWNER)

    def scrub(self) -> None:
        """Leave no copy of a deleted fact in the indexes, the free pages or the log."""
        with self._connected() as connection:
            for index in self._INDEXES:
                connection.execute(f"INSERT INTO {index} ({index}) VALUES ('optimize')")
            connection.execute("VACUUM")
            if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise Unavailable(f"{self._path} is being read by another program")

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                if (stamp := self._stamp()) != self._left_as:
                    self._disconnect()
                    self._check_not_being_restored(stamp)
                changes = self._connection.total_changes if self._connection else 0
                connection = self._connection or self._open()
                yield connection
                if connection.total_changes > changes:
                    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                self._left_as = self._stamp()
            except (sqlite3.DatabaseError, OSError) as error:
                self._disconnect()
                raise self._outcome(error) from None

    def _stamp(self) -> _Stamp | None:
        if not self._path.exists():
            return None
        status = self._path.stat()
        return _Stamp(status.st_ino, status.st_size, status.st_mtime)

    def _check_not_being_restored(self, stamp: _Stamp | None) -> None:
        """Refuse a file that was just emptied, as what is written to it would be overwritten."""
        if stamp is None or stamp.size or self._left_as is None:
            return
        if abs(time.time() - stamp.modified) < _RESTORE_SECONDS:
            raise Unavailable(f"{self._path} was just emptied, and may be about to be restored")

    def _open(self) -> sqlite3.Connection:
        if not self._path.exists():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.touch(mode=0o600)
        self._connection = connection = sqlite3.connect(
            self._path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        connection.row_factory = sqlite3.Row
        connection.execute("PRAGMA synchronous=FULL")
        if not _has_table(connection, schema.MARKER_TABLE):
            if not _has_table(connection, "facts"):
                connection.execute("PRAGMA journal_mode=WAL")
            with _transaction(connection, "BEGIN IMMEDIATE"):
                # Another profile that shares the file may have got there first.
                if not _has_table(connection, schema.MARKER_TABLE):
                    self._create(connection)
        for statement in schema.SOURCES:
            connection.execute(statement)
        return connection

    def _create(self, connection: sqlite3.Connection) -> None:
        had_index = _has_table(connection, "facts_fts")
        for statement in schema.HERMES:
            connection.execute(statement)
        if not had_index:
            connection.execute("INSERT INTO facts_fts (facts_fts) VALUES ('rebuild')")
        columns = {row["name"] for row in connection.execute("PRAGMA table_info(facts)")}
        if "hrr_vector" not in columns:
            connection.execute("ALTER TABLE facts ADD COLUMN hrr_vector BLOB")
        for statement in schema.MEMSPOOL:
            connection.execute(statement)

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _outcome(self, error: Exception) -> ProviderError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        reason = error.strerror if isinstance(error, OSError) else str(error)
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            return Unavailable(f"{self._path} is locked by another program")
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            return Unavailable(f"{self._path} cannot be written ({reason}); is the disk full?")
        return Misconfigured(
            f"{self._path} cannot be used ({reason}); mend or restore the file, "
            "or check plugins.hermes-memory-store.db_path in config.yaml"
        )


class PrivateFactFile(FactFile):
    """The facts of all isolated users, in a file that Hermes never opens."""

    _INDEXES = ("memspool_index",)
    _OWNER = "f.owner"

    def __init__(self, shared: Path) -> None:
        # `hermes backup` takes a consistent snapshot only of a file whose name ends in `.db`.
        super().__init__(shared.with_name(f"{shared.name.removesuffix('.db')}.private.db"))

    def _create(self, connection: sqlite3.Connection) -> None:
        for statement in schema.PRIVATE:
            connection.execute(statement)


def index_terms(owner: str, words: Iterable[str]) -> list[str]:
    """Prefix terms with their owner, so that a search reads and counts only that owner's facts."""
    return [owner + word for word in words]


@contextmanager
def _transaction(connection: sqlite3.Connection, begin: str) -> Iterator[None]:
    connection.execute(begin)
    with connection:
        yield


def _has_table(connection: sqlite3.Connection, name: str) -> bool:
    return bool(connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [name]).fetchone())


def _reindex(connection: sqlite3.Connection, owner_sql: str) -> None:
    stale = connection.execute(
        f"SELECT s.fact_id, f.content, f.tags, {owner_sql} "
        "FROM (SELECT DISTINCT fact_id FROM memspool_stale) s LEFT JOIN facts f USING (fact_id)"
    ).fetchall()
    for fact_id, content, tags, owner in stale:
        connection.execute("DELETE FROM memspool_index WHERE rowid = ?", [fact_id])
        if content is not None:
            # Stop words stay, as a name such as "Will" or "The Who" is made of them.
            words = terms(f"{content} {tags or ''}", keep_stop_words=True)
            connection.execute(
                "INSERT INTO memspool_index (rowid, terms) VALUES (?, ?)",
                [fact_id, " ".join(index_terms(owner, words))],
            )
    connection.execute("DELETE FROM memspool_stale")
