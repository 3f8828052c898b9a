"""A journal's files: whether the write-ahead log belongs to the database, and why they fail.

`hermes import` and `cp` write a backup over the file and leave the log. SQLite would lay the log's
pages over the backup, which corrupts it. So each writer leaves an empty marker file, named after
the log's salt and the header of the database file. A checkpoint can only give the file a header
that is in the log. Any other header means that the file was overwritten. A log without a marker is
always kept.
"""

import errno
import hashlib
import logging
import os
import shutil
import sqlite3
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from memspool.config.files import privately
from memspool.errors import JournalDamaged, JournalError, RowRefused

log = logging.getLogger(__name__)

_MAGIC = b"SQLite format 3\0"
_HEADER_BYTES = 100
_LOG_HEADER_BYTES = 32
_FRAME_HEADER_BYTES = 24
_MARKER_SUFFIX = ".db-shm"  # `hermes backup` leaves such files out
_QUIET_SECONDS = 0.05
_COPYING_SECONDS = 1.0

Stamp = tuple[int, int, int]
"""A file's inode, size and time of modification."""


@dataclass
class _Shared:
    descriptors: list[int]
    users: int = 0


class DatabaseFile:
    """Reads the database file directly. Hold one for as long as a connection to it is open.

    Closing any descriptor of a file drops all of the process's locks on it, SQLite's included. So
    the process shares one descriptor for each file, and the last user closes it.
    """

    _shared: "dict[tuple[int, int], _Shared]" = {}  # noqa: RUF012
    _lock = threading.RLock()

    def __init__(self, path: Path) -> None:
        with self._lock:
            status = path.stat()
            if (status.st_dev, status.st_ino) not in self._shared:
                descriptor = os.open(path, os.O_RDONLY)
                status = os.fstat(descriptor)  # the path may name another file by now
                shared = self._shared.setdefault((status.st_dev, status.st_ino), _Shared([]))
                shared.descriptors.append(descriptor)
            self.inode = status.st_ino
            self._key = status.st_dev, status.st_ino
            self._shared[self._key].users += 1
            self.descriptor = self._shared[self._key].descriptors[0]

    def header(self) -> bytes:
        """Read SQLite's header from the file."""
        return os.pread(self.descriptor, _HEADER_BYTES, 0)

    def stamp(self) -> Stamp:
        """Return the open file's stamp."""
        return _stamp(os.fstat(self.descriptor))

    def is_complete(self) -> bool:
        """Say whether the file is a database, and as long as its header says."""
        header = self.header()
        if not header.startswith(_MAGIC):
            return False
        page_size, pages = int.from_bytes(header[16:18]), int.from_bytes(header[28:32])
        return self.stamp()[1] >= pages * (65536 if page_size == 1 else page_size)

    def close(self) -> None:
        """Give up this use of the shared descriptor."""
        with self._lock:
            shared = self._shared[self._key]
            shared.users -= 1
            if not shared.users:
                del self._shared[self._key]
                for descriptor in shared.descriptors:
                    os.close(descriptor)


class JournalFiles:
    """The database file, its log, the log's index and the markers."""

    def __init__(self, path: Path) -> None:
        self.path = Path(os.path.realpath(path))  # SQLite keeps the log beside a link's target
        self._log, self._index = f"{self.path}-wal", f"{self.path}-shm"
        self._paths = str(self.path), self._log, self._index
        self._marked: tuple[bytes, bytes] | None = None

    def inodes(self) -> tuple[int | None, ...]:
        """Return the inodes of the database file, the log and the index, or None if missing."""
        return tuple(map(inode_of, self._paths))

    def stamp(self) -> Stamp:
        """Return the stamp of the file that the path now names."""
        return _stamp(self.path.stat())

    def log_expects(self, header: bytes) -> bool:
        """Say whether the log is known to continue a database file with this header."""
        return self._marker(self._salt(), header).exists() or self.log_has(header)

    def log_is_stale(self, header: bytes) -> bool:
        """Say whether the log is known to continue another file. Only the write lock makes sure."""
        if inode_of(self._log) is None or self.log_expects(header):
            return False
        return bool(self._markers(f"{self._salt().hex()}-"))

    def log_has(self, header: bytes) -> bool:
        """Say whether a checkpoint of the log could have written this header."""
        try:
            with open(self._log, "rb", buffering=0) as file:  # noqa: PTH123
                start = file.read(_LOG_HEADER_BYTES)
                step = _FRAME_HEADER_BYTES + int.from_bytes(start[8:12])
                size = os.fstat(file.fileno()).st_size
                wanted = (1).to_bytes(4), start[16:24], header
                for offset in reversed(range(_LOG_HEADER_BYTES, size, step)):
                    frame = os.pread(file.fileno(), _FRAME_HEADER_BYTES + _HEADER_BYTES, offset)
                    if (frame[:4], frame[8:16], frame[_FRAME_HEADER_BYTES:]) == wanted:
                        return True
        except FileNotFoundError:
            return False
        return False

    def mark_log(self, header: bytes) -> None:
        """Record that the log continues the file with this header. Hold the write lock."""
        salt = self._salt()
        if self._marked != (salt, header):
            marker = self._marker(salt, header)
            marker.touch(mode=0o600)
            for other in self._markers():
                if other != marker:
                    other.unlink(missing_ok=True)
            self._marked = salt, header

    def remove_unused_markers(self) -> None:
        """Delete the markers if there is no log."""
        self._marked = None
        markers = self._markers()  # first, as another process may begin a log at any moment
        if inode_of(self._log) is None:
            for marker in markers:
                marker.unlink(missing_ok=True)

    def remove_log(self) -> None:
        """Delete the log of a database file that is gone. Hold the write lock."""
        for path in (self._index, self._log):
            Path(path).unlink(missing_ok=True)
        self.remove_unused_markers()

    def detach(self, file: DatabaseFile) -> None:
        """Put a copy in the file's place, and delete a stale log. Hold the write lock.

        Connections in any process are left with the former inode, where they can do no harm.
        """
        draft = Path(f"{self.path}.restoring")
        try:
            self._copy_when_complete(file, draft)
            stale = self.log_is_stale(file.header())
            if inode_of(str(self.path)) != file.inode:
                return  # it has been replaced again, and the next use will look at that one
            Path(self._index).unlink(missing_ok=True)
            draft.replace(self.path)
        finally:
            draft.unlink(missing_ok=True)
        if stale:
            self.remove_log()
        directory = os.open(self.path.parent, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)
        log.warning("The journal %s was replaced while in use; using the new file", self.path)

    def _copy_when_complete(self, file: DatabaseFile, draft: Path) -> None:
        deadline = time.monotonic() + _COPYING_SECONDS
        while time.monotonic() < deadline:
            stamp = file.stamp()
            time.sleep(_QUIET_SECONDS)
            if file.is_complete() and file.stamp() == stamp:
                with (
                    open(file.descriptor, "rb", closefd=False) as source,
                    open(draft, "wb", opener=privately) as copy,
                ):
                    source.seek(0)
                    shutil.copyfileobj(source, copy)
                    copy.flush()
                    if os.geteuid() == 0:
                        owner = os.fstat(file.descriptor)
                        os.fchown(copy.fileno(), owner.st_uid, owner.st_gid)
                    os.fsync(copy.fileno())
                if file.stamp() == stamp:
                    return
        raise damaged(self.path, "it has been overwritten with an incomplete copy")

    def _salt(self) -> bytes:
        """Read the log's salt, which changes when SQLite restarts it. An empty log has none."""
        try:
            descriptor = os.open(self._log, os.O_RDONLY)
        except FileNotFoundError:
            return b""
        try:
            return os.pread(descriptor, 8, 16)
        finally:
            os.close(descriptor)

    def _marker(self, salt: bytes, header: bytes) -> Path:
        digest = hashlib.blake2b(header, digest_size=8).hexdigest()
        return Path(f"{self.path}.base-{salt.hex()}-{digest}{_MARKER_SUFFIX}")

    def _markers(self, start: str = "") -> list[Path]:
        prefix = f"{self.path.name}.base-{start}"
        try:
            return [path for path in self.path.parent.iterdir() if path.name.startswith(prefix)]
        except FileNotFoundError:
            return []


def damaged(path: Path, reason: str | None) -> JournalDamaged:
    """Build the error for a damaged journal."""
    return JournalDamaged(
        f"the journal {path} is damaged ({reason}); run `memspool down`, then restore a backup, "
        "salvage it with sqlite3's .recover, or move it aside to start afresh"
    )


def explain(error: BaseException, path: Path) -> JournalError:
    """Say in a user's terms why SQLite or the operating system failed, and what to do."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    number = error.errno if isinstance(error, OSError) else None
    reason = error.strerror if isinstance(error, OSError) else str(error)
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or "no such table" in str(error):
        return damaged(path, reason)
    if code == sqlite3.SQLITE_FULL or number in (errno.ENOSPC, errno.EDQUOT):
        return JournalError(f"the disk that holds the journal {path} is full; free some space")
    if code == sqlite3.SQLITE_IOERR:
        return JournalError(
            f"the journal {path} could not be written ({reason}); "
            "the disk is full, over a quota or failing"
        )
    if code == sqlite3.SQLITE_BUSY:
        return JournalError(f"the journal {path} is locked by another program; close that program")
    if number or code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM):
        return JournalError(
            f"the journal {path} is not writable ({reason}); "
            "check the owner and permissions of the file and its directory"
        )
    kind = RowRefused if code == sqlite3.SQLITE_CONSTRAINT else JournalError
    return kind(f"the journal {path} failed: {reason}")


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_size, status.st_mtime_ns


def inode_of(path: str) -> int | None:
    """Return a file's inode, or None if it is missing."""
    try:
        return os.stat(path).st_ino  # noqa: PTH116 - runs on every write, where pathlib is slow
    except FileNotFoundError:
        return None
