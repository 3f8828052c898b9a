"""Opens `memory_store.db`, and keeps Memspool's index in it current."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from memspool.providers.holographic import schema
from memspool.providers.outcomes import Misconfigured, ProviderError, Unavailable
from memspool.text.terms import terms

_BUSY_SECONDS = 1  # a longer wait would hold a worker's slot; the job is retried instead


class FactFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._inode: int | None = None

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self._connected() as connection:
            if connection.execute("SELECT 1 FROM memspool_stale LIMIT 1").fetchone():
                with _transaction(connection, "BEGIN IMMEDIATE"):
                    _reindex(connection)
            with _transaction(connection, "BEGIN"):
                yield connection

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        with self._connected() as connection, _transaction(connection, "BEGIN IMMEDIATE"):
            yield connection
            _reindex(connection)

    def scrub(self) -> None:
        """Leave no copy of a deleted fact in the indexes, the free pages or the log."""
        with self._connected() as connection:
            for index in ("facts_fts", "memspool_index"):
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
                if not self._path.exists() or self._path.stat().st_ino != self._inode:
                    self._disconnect()  # writes to a deleted or replaced file would be lost
                yield self._connection or self._open()
            except (sqlite3.DatabaseError, OSError) as error:
                self._disconnect()
                raise self._outcome(error) from None

    def _open(self) -> sqlite3.Connection:
        if not self._path.exists():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.touch(mode=0o600)
        self._inode = self._path.stat().st_ino
        self._connection = connection = sqlite3.connect(
            self._path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        connection.row_factory = sqlite3.Row
        connection.execute("PRAGMA synchronous=FULL")
        if not _has_table(connection, schema.MARKER_TABLE):
            if not _has_table(connection, "facts"):
                connection.execute("PRAGMA journal_mode=WAL")
            with _transaction(connection, "BEGIN IMMEDIATE"):
                _create(connection)
        for statement in schema.SOURCES:
            connection.execute(statement)
        return connection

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


@contextmanager
def _transaction(connection: sqlite3.Connection, begin: str) -> Iterator[None]:
    connection.execute(begin)
    with connection:
        yield


def _has_table(connection: sqlite3.Connection, name: str) -> bool:
    return bool(connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [name]).fetchone())


def _create(connection: sqlite3.Connection) -> None:
    if _has_table(connection, schema.MARKER_TABLE):
        return  # another profile that shares the file got there first
    had_index = _has_table(connection, "facts_fts")
    for statement in schema.HERMES:
        connection.execute(statement)
    if not had_index:
        connection.execute("INSERT INTO facts_fts (facts_fts) VALUES ('rebuild')")
    if "hrr_vector" not in {row["name"] for row in connection.execute("PRAGMA table_info(facts)")}:
        connection.execute("ALTER TABLE facts ADD COLUMN hrr_vector BLOB")
    for statement in schema.MEMSPOOL:
        connection.execute(statement)


def _reindex(connection: sqlite3.Connection) -> None:
    stale = connection.execute(
        "SELECT s.fact_id, f.content, f.tags FROM (SELECT DISTINCT fact_id FROM memspool_stale) s "
        "LEFT JOIN facts f USING (fact_id)"
    ).fetchall()
    for fact_id, content, tags in stale:
        connection.execute("DELETE FROM memspool_index WHERE rowid = ?", [fact_id])
        if content is not None:
            # Stop words stay, as a name such as "Will" or "The Who" is made of them.
            words = " ".join(terms(f"{content} {tags or ''}", keep_stop_words=True))
            connection.execute(
                "INSERT INTO memspool_index (rowid, terms) VALUES (?, ?)", [fact_id, words]
            )
    connection.execute("DELETE FROM memspool_stale")
