"""Says in a user's terms why SQLite failed, and what to do."""

import errno
import sqlite3
from pathlib import Path

from memspool.errors import JournalDamaged, JournalError


def damaged(path: Path, reason: str | None) -> JournalDamaged:
    """Build the error for a damaged journal."""
    return JournalDamaged(
        f"the journal {path} is damaged ({reason}); run `memspool down`, then restore a backup, "
        "salvage it with sqlite3's .recover, or move it aside to start afresh"
    )


def explain(error: BaseException, path: Path) -> JournalError:
    """Translate an error of SQLite's or of the operating system's."""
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
    return JournalError(f"the journal {path} failed: {reason}")
