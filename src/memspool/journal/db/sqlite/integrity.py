"""Checks every page of a SQLite journal, and remembers the result for a large one.

The result is kept with the stamp of the database file. Memspool's own checkpoints move that stamp
on, so the result holds until another program writes to the file, or for a day at most.
"""

import json
import sqlite3
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, replace
from pathlib import Path

from memspool.config.files import privately
from memspool.journal.db.sqlite.channel import connect
from memspool.journal.db.sqlite.files import JournalFiles, Stamp

ALWAYS_CHECKED_BYTES = 2 * 1024 * 1024
INTACT = "ok"

_VALID_SECONDS = 86400


@dataclass(frozen=True)
class _Result:
    stamp: list[int]
    checked_at: float
    verdict: str | None
    """None while the check is running."""


def check_pages(path: Path, timeout: float) -> str:
    """Return `INTACT` or the first fault, from a new connection, as cached pages could hide one."""
    with closing(connect(path, timeout, "ro")) as connection:
        try:
            verdict: str = connection.execute("PRAGMA integrity_check(1)").fetchall()[0][0]
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_CORRUPT:
                raise
            verdict = str(error)
    return verdict.splitlines()[-1]


class LastCheck:
    """The result of the last check, in a file beside the journal."""

    def __init__(self, files: JournalFiles) -> None:
        self._files = files
        self._path = Path(f"{files.path}.checked")

    def verdict(self) -> str | None:
        """Return the remembered verdict, if it still holds."""
        last = self._read()
        if last and last.stamp == list(self._files.stamp()):
            return last.verdict if abs(time.time() - last.checked_at) < _VALID_SECONDS else None
        return None

    def renew(
        self, check: Callable[[], str], locked: Callable[[], AbstractContextManager[None]]
    ) -> str:
        """Run `check` without the write lock, and remember its verdict."""
        with locked():
            self._write(_Result(list(self._files.stamp()), began := time.time(), None))
        verdict = check()
        with locked():
            if (last := self._read()) and last.checked_at == began:
                self._write(replace(last, verdict=verdict))
        return verdict

    def follow(self, before: Stamp, after: Stamp) -> None:
        """Keep the verdict across a checkpoint."""
        if before != after and (last := self._read()) and last.stamp == list(before):
            self._write(replace(last, stamp=list(after)))

    def forget(self) -> None:
        """Discard the verdict."""
        self._path.unlink(missing_ok=True)

    def _read(self) -> _Result | None:
        try:
            return _Result(**json.loads(self._path.read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return None  # absent or half-written, so the journal is checked again

    def _write(self, result: _Result) -> None:
        with open(self._path, "w", opener=privately) as file:
            json.dump(vars(result), file)
