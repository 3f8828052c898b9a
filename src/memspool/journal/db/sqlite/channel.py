"""One connection to a SQLite journal, and what its files were when it last looked."""

import sqlite3
import threading
from contextvars import ContextVar
from pathlib import Path

from sqlalchemy import Connection, NullPool

from memspool.journal.db.database import make_engine
from memspool.journal.db.sqlite.files import DatabaseFile, JournalFiles

_WAL_FORMAT = b"\2"

# One engine serves every file, so that each statement is compiled once in a process. It has no
# pool, since when and in what order a file's connections close decides what reaches that file.
_DRIVER: ContextVar[sqlite3.Connection] = ContextVar("driver")
_ENGINE = make_engine("sqlite://", poolclass=NullPool, creator=lambda: _DRIVER.get())


def connect(path: Path, timeout: float, mode: str = "rw") -> sqlite3.Connection:
    """Connect to a journal's file. The caller begins and ends its transactions."""
    connection = sqlite3.connect(
        f"{path.as_uri()}?mode={mode}",
        uri=True,
        timeout=timeout,
        isolation_level=None,
        check_same_thread=False,
        cached_statements=256,
    )
    connection.execute("PRAGMA foreign_keys=ON")
    connection.execute("PRAGMA fullfsync=ON")  # macOS's plain fsync stops at the drive's cache
    connection.execute("PRAGMA secure_delete=FAST")
    return connection


def wrap(driver: sqlite3.Connection) -> Connection:
    """Return a SQLAlchemy connection that runs on `driver`, and closes it when it is closed."""
    token = _DRIVER.set(driver)
    try:
        return _ENGINE.connect()
    finally:
        _DRIVER.reset(token)


class Channel:
    """A long-lived connection, used by one thread at a time, which holds `lock`.

    The last connection to close copies the log into the database file, unless it is read-only. So
    a read-only connection is kept beside the real one, and closes last if the file was replaced.
    """

    driver: sqlite3.Connection
    connection: Connection

    def __init__(self, files: JournalFiles, timeout: float) -> None:
        self.lock = threading.RLock()
        self.file: DatabaseFile | None = None
        self.header = b""
        self.pragmas: object = None
        """What the last write has set on the connection, and the next need not set again."""
        self._files = files
        self._timeout = timeout
        self._inodes: tuple[int | None, ...] = ()
        self._connections: list[Connection | sqlite3.Connection] = []

    def open(self, file: DatabaseFile, header: bytes) -> None:
        """Connect to `file`, whose log fits `header`. The channel closes `file` from here on."""
        self.file, self.header, self.pragmas = file, header, None
        try:
            self.driver = connect(self._files.path, self._timeout)
            self._connections.append(self.driver)
            self._connections.append(last := connect(self._files.path, self._timeout, "ro"))
            for driver in (self.driver, last):
                driver.execute("PRAGMA schema_version").fetchall()  # opens the log
            self._connections[0] = self.connection = wrap(self.driver)
        except BaseException:
            self.close(checkpoint=False)
            raise
        self._inodes = (file.inode, *(self._files.inodes()[1:] if self.logged else (None, None)))

    @property
    def logged(self) -> bool:
        """Whether the file has a write-ahead log. If not, a commit has to wait for readers."""
        return self.header[18:19] == _WAL_FORMAT

    def is_current(self) -> bool:
        """Say whether it is open, and nothing but SQLite has changed its files."""
        if self.file is None or self._files.inodes() != self._inodes:
            return False
        header = self.file.header()
        if header != self.header:
            if self._inodes[1] is not None and not self._files.log_expects(header):
                return False
            self.header = header
        return True

    def lost_its_log(self) -> bool:
        """Say whether the log or its index was deleted or replaced, but not the database file."""
        now = self._files.inodes()
        if self.file is None or self._inodes[1] is None:
            return False
        return now[0] == self._inodes[0] and now != self._inodes

    def close(self, *, checkpoint: bool) -> None:
        """Disconnect. With `checkpoint`, the log may be copied into the database file."""
        connections, self._connections = self._connections, []
        for connection in reversed(connections) if checkpoint else connections:
            connection.close()
        file, self.file = self.file, None
        if file:
            file.close()
