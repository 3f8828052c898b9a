"""Creates and opens the two fact files, and keeps Memspool's index in them current.

`memory_store.db` has Hermes's format, and beside it tables that Hermes ignores. The private file,
which Hermes never opens, has those tables too, and its own `facts`, in which each row has an owner.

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

from memspool.providers.outcomes import Misconfigured, ProviderError, Unavailable
from memspool.text.terms import terms

_BUSY_SECONDS = 1  # a longer wait would hold a worker's slot; the job is retried instead
_RESTORE_SECONDS = 30  # `hermes import` empties a file before it unpacks the backup's copy

_Stamp = tuple[int, int, float]
"""A file's inode, size and modification time, which change when it is written or replaced."""

PRIVATE_IDS_ABOVE = 1_000_000_000
"""Private facts are numbered on from here, so that an id alone says which file holds its fact."""

_STAMP = "TIMESTAMP DEFAULT CURRENT_TIMESTAMP"
_INDEX_NEW = (
    "INSERT INTO facts_fts (rowid, content, tags) VALUES (new.fact_id, new.content, new.tags);"
)
_UNINDEX_OLD = (
    "INSERT INTO facts_fts (facts_fts, rowid, content, tags) "
    "VALUES ('delete', old.fact_id, old.content, old.tags);"
)

_HERMES = (
    "CREATE TABLE IF NOT EXISTS facts (fact_id INTEGER PRIMARY KEY AUTOINCREMENT, "
    "content TEXT NOT NULL UNIQUE, category TEXT DEFAULT 'general', tags TEXT DEFAULT '', "
    "trust_score REAL DEFAULT 0.5, retrieval_count INTEGER DEFAULT 0, "
    f"helpful_count INTEGER DEFAULT 0, created_at {_STAMP}, updated_at {_STAMP}, hrr_vector BLOB)",
    "CREATE TABLE IF NOT EXISTS entities (entity_id INTEGER PRIMARY KEY AUTOINCREMENT, "
    "name TEXT NOT NULL, entity_type TEXT DEFAULT 'unknown', aliases TEXT DEFAULT '', "
    f"created_at {_STAMP})",
    "CREATE TABLE IF NOT EXISTS fact_entities (fact_id INTEGER REFERENCES facts (fact_id), "
    "entity_id INTEGER REFERENCES entities (entity_id), PRIMARY KEY (fact_id, entity_id))",
    "CREATE TABLE IF NOT EXISTS memory_banks (bank_id INTEGER PRIMARY KEY AUTOINCREMENT, "
    "bank_name TEXT NOT NULL UNIQUE, vector BLOB NOT NULL, dim INTEGER NOT NULL, "
    f"fact_count INTEGER DEFAULT 0, updated_at {_STAMP})",
    "CREATE INDEX IF NOT EXISTS idx_facts_trust ON facts (trust_score DESC)",
    "CREATE INDEX IF NOT EXISTS idx_facts_category ON facts (category)",
    "CREATE INDEX IF NOT EXISTS idx_entities_name ON entities (name)",
    "CREATE VIRTUAL TABLE IF NOT EXISTS facts_fts "
    "USING fts5(content, tags, content=facts, content_rowid=fact_id)",
    f"CREATE TRIGGER IF NOT EXISTS facts_ai AFTER INSERT ON facts BEGIN {_INDEX_NEW} END",
    f"CREATE TRIGGER IF NOT EXISTS facts_ad AFTER DELETE ON facts BEGIN {_UNINDEX_OLD} END",
    "CREATE TRIGGER IF NOT EXISTS facts_au AFTER UPDATE ON facts "
    f"BEGIN {_UNINDEX_OLD} {_INDEX_NEW} END",
)


def _mark_stale(name: str, event: str, row: str) -> str:
    return (
        f"CREATE TRIGGER memspool_{name} AFTER {event} ON facts "
        f"BEGIN INSERT INTO memspool_stale (fact_id) VALUES ({row}.fact_id); END"
    )


_BOOKKEEPING = (
    # The jobs already applied, written in the same transaction as their change.
    "CREATE TABLE memspool_jobs (key TEXT PRIMARY KEY, ref TEXT, result TEXT) WITHOUT ROWID",
    # Which mirrored entries a fact stands for: the same sentence can be in both memory files.
    "CREATE TABLE memspool_mirrors (subject TEXT PRIMARY KEY, fact_id INTEGER NOT NULL)",
    "CREATE INDEX memspool_mirrors_fact ON memspool_mirrors (fact_id)",
    # Hermes's index knows no word forms and no Chinese. Ours holds analysed terms, so the
    # triggers, which fire for Hermes's writes too, can only note which facts to reindex.
    "CREATE VIRTUAL TABLE memspool_index USING fts5(terms, tokenize=ascii)",
    "CREATE TABLE memspool_stale (fact_id INTEGER NOT NULL)",
    _mark_stale("added", "INSERT", "new"),
    _mark_stale("changed", "UPDATE OF content, tags", "new"),
    _mark_stale("removed", "DELETE", "old"),
)

_MEMSPOOL = (
    *_BOOKKEEPING,
    "INSERT INTO memspool_stale SELECT fact_id FROM facts",
    "CREATE INDEX memspool_entity_names ON entities (name COLLATE NOCASE)",
    "CREATE INDEX memspool_entity_aliases ON entities (aliases) WHERE aliases <> ''",
    "CREATE INDEX memspool_entity_facts ON fact_entities (entity_id)",
)

_PRIVATE = (
    "CREATE TABLE facts (fact_id INTEGER PRIMARY KEY AUTOINCREMENT, owner TEXT NOT NULL, "
    "content TEXT NOT NULL, category TEXT, tags TEXT, trust_score REAL, "
    "retrieval_count INTEGER DEFAULT 0, helpful_count INTEGER DEFAULT 0, "
    f"created_at {_STAMP}, updated_at {_STAMP}, hrr_vector BLOB, UNIQUE (owner, content))",
    f"INSERT INTO sqlite_sequence (name, seq) VALUES ('facts', {PRIVATE_IDS_ABOVE})",
    *_BOOKKEEPING,
)

# Which jobs stored a fact, as the same sentence twice is one. A store may be older than this table.
_SOURCES = (
    "CREATE TABLE IF NOT EXISTS memspool_sources "
    "(key TEXT, fact_id INTEGER, PRIMARY KEY (key, fact_id)) WITHOUT ROWID",
    "CREATE INDEX IF NOT EXISTS memspool_sources_fact ON memspool_sources (fact_id)",
)


class FactFile:
    """The shared fact file or, with `private`, the one beside it for all isolated users."""

    def __init__(self, shared: Path, *, private: bool = False) -> None:
        # `hermes backup` takes a consistent snapshot only of a file whose name ends in `.db`.
        name = f"{shared.name.removesuffix('.db')}.private.db"
        self._path = shared.with_name(name) if private else shared
        self._private = private
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._left_as: _Stamp | None = None

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """Begin a read transaction, after indexing what other programs have changed."""
        with self._connected() as connection:
            if connection.execute("SELECT 1 FROM memspool_stale LIMIT 1").fetchone():
                with _transaction(connection, "BEGIN IMMEDIATE"):
                    self._reindex(connection)
            with _transaction(connection, "BEGIN"):
                yield connection

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """Begin a write transaction, which indexes its changes before it commits."""
        with self._connected() as connection, _transaction(connection, "BEGIN IMMEDIATE"):
            yield connection
            self._reindex(connection)

    def scrub(self) -> None:
        """Leave no copy of a deleted fact in the indexes, the free pages or the log."""
        with self._connected() as connection:
            for index in ["memspool_index"] if self._private else ["facts_fts", "memspool_index"]:
                connection.execute(f"INSERT INTO {index} ({index}) VALUES ('optimize')")
            connection.execute("VACUUM")
            if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise Unavailable(f"{self._path} is being read by another program")

    def close(self) -> None:
        """Close the connection. The next use opens it again."""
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
        return status.st_ino, status.st_size, status.st_mtime

    def _check_not_being_restored(self, stamp: _Stamp | None) -> None:
        """Refuse a file that was just emptied, as what is written to it would be overwritten."""
        if stamp and self._left_as:
            _, size, modified = stamp
            if not size and abs(time.time() - modified) < _RESTORE_SECONDS:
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
        if not _has_table(connection, "memspool_jobs"):
            if not _has_table(connection, "facts"):
                connection.execute("PRAGMA journal_mode=WAL")
            with _transaction(connection, "BEGIN IMMEDIATE"):
                # Another profile that shares the file may have got there first.
                if not _has_table(connection, "memspool_jobs"):
                    for statement in _PRIVATE if self._private else _shared_schema(connection):
                        connection.execute(statement)
        for statement in _SOURCES:
            connection.execute(statement)
        return connection

    def _reindex(self, connection: sqlite3.Connection) -> None:
        owner_sql = "f.owner" if self._private else "''"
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
            f"{self._path} cannot be used ({reason}); fix or restore the file, "
            "or check plugins.hermes-memory-store.db_path in config.yaml"
        )


def index_terms(owner: str, words: Iterable[str]) -> list[str]:
    """Prefix terms with their owner, so that a search reads and counts only that owner's facts."""
    return [owner + word for word in words]


@contextmanager
def _transaction(connection: sqlite3.Connection, begin: str) -> Iterator[None]:
    connection.execute(begin)
    with connection:
        yield


def _shared_schema(connection: sqlite3.Connection) -> Iterator[str]:
    """Yield the statements that complete a shared file, which an older Hermes may have made."""
    had_index = _has_table(connection, "facts_fts")
    columns = {row["name"] for row in connection.execute("PRAGMA table_info(facts)")}
    yield from _HERMES
    if not had_index:
        yield "INSERT INTO facts_fts (facts_fts) VALUES ('rebuild')"
    if columns and "hrr_vector" not in columns:
        yield "ALTER TABLE facts ADD COLUMN hrr_vector BLOB"
    yield from _MEMSPOOL


def _has_table(connection: sqlite3.Connection, name: str) -> bool:
    return bool(connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [name]).fetchone())
