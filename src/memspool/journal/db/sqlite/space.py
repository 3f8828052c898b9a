"""Clears deleted rows out of SQLite's files.

They linger in free pages, in the gaps of live pages, in the write-ahead log, and as terms in the
segments of the full-text index.
"""

import sqlite3
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from memspool.errors import JournalError

Exclusive = Callable[[], AbstractContextManager[sqlite3.Connection]]
"""Takes the write lock, and gives a connection that is in no transaction."""

_INCREMENTAL = 2
_PAGES_PER_STEP = 500
_READERS_SECONDS = 20.0
_PAUSE_SECONDS = 0.005  # the write lock has no queue; let others have it


def scrub(exclusive: Exclusive) -> None:
    """Erase every trace of deleted rows. Only a rewrite reaches the gaps, so writers must wait."""
    _merge_index(exclusive)
    _rewrite(exclusive)
    if not _empty_log(exclusive, _READERS_SECONDS):
        raise JournalError(
            "the text has left the journal, but is still in its files, as another program keeps "
            "reading it; let that end (an export, perhaps), and run the same `forget` again"
        )


def shrink(exclusive: Exclusive) -> None:
    """Give free pages back to the file system, in steps between which others can write."""
    _merge_index(exclusive)
    with exclusive() as driver:
        in_steps = driver.execute("PRAGMA auto_vacuum").fetchone()[0] == _INCREMENTAL
    if not in_steps:  # a file from before that setting; the rewrite gives it the setting
        _rewrite(exclusive)
    while True:
        with exclusive() as driver:
            if not driver.execute("PRAGMA freelist_count").fetchone()[0]:
                break
            driver.executescript(f"PRAGMA incremental_vacuum({_PAGES_PER_STEP})")
        time.sleep(_PAUSE_SECONDS)
    _empty_log(exclusive, 1)  # if a reader is in the way, the next checkpoint shortens the file


def _merge_index(exclusive: Exclusive) -> None:
    """Merge the index into one segment, which keeps no deleted row. A negative step starts that."""
    step = -_PAGES_PER_STEP
    while True:
        with exclusive() as driver:
            before = driver.total_changes
            driver.execute(
                "INSERT INTO passage_index (passage_index, rank) VALUES ('merge', ?)", [step]
            )
            if driver.total_changes - before < 2:  # FTS5's sign that nothing was left to do
                return
        step = _PAGES_PER_STEP
        time.sleep(_PAUSE_SECONDS)


def _rewrite(exclusive: Exclusive) -> None:
    with exclusive() as driver:
        driver.executescript("PRAGMA synchronous=FULL; PRAGMA auto_vacuum=INCREMENTAL; VACUUM")


def _empty_log(exclusive: Exclusive, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while True:
        with exclusive() as driver:
            driver.execute("PRAGMA busy_timeout=100")
            if not driver.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                return True
        if time.monotonic() > deadline:
            return False
        time.sleep(10 * _PAUSE_SECONDS)
