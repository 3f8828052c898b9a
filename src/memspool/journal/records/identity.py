"""Tells a journal from a copy of it.

Cloning a profile copies its journal, pending work and all. That work is the original's to deliver.
A home that was moved or restored has no original left, and keeps its work.
"""

import logging
import os
import uuid
from pathlib import Path

from memspool.config.profile import Profile
from memspool.errors import JournalError
from memspool.journal.db import meta
from memspool.journal.db.database import Database, Transaction
from memspool.journal.db.sqlite.database import SqliteDatabase
from memspool.journal.queue import jobs

log = logging.getLogger(__name__)

_TABLES_WITH_A_PROFILE = (
    "sessions",
    "events",
    "transcripts",
    "entries",
    "memory_files",
    "streams",
    "providers",
    "passages",
    "notes",
    "pauses",
    "totals",
    "forgotten",
    "receipts",
    "id_claims",
)


def establish(database: Database, profile: Profile) -> str:
    """The journal's id. On first use in a new place, a home's own journal is made that home's."""
    with database.read() as tx:
        stored = _read(tx)
    if stored and not _is_relocated(stored, profile):
        return stored["id"]
    is_copy = bool(stored) and _original_exists(stored)
    with database.write() as tx:
        stored = _read(tx)
        if stored and not _is_relocated(stored, profile):
            return stored["id"]
        if stored:
            _adopt(tx, stored["profile"], profile.name)
        if is_copy:
            _leave_work_to_original(tx, stored["path"])
        stored = {
            "id": uuid.uuid4().hex,
            "path": str(profile.journal_path),
            "profile": profile.name,
        }
        meta.put(tx, stored)
    return stored["id"]


def is_from_elsewhere(tx: Transaction, profile: Profile) -> bool:
    """Whether `establish` would take it for a copy, or for a journal that has moved."""
    return bool(stored := _read(tx)) and _is_relocated(stored, profile)


def touch(tx: Transaction) -> None:
    """Write something, to learn whether the journal takes writes."""
    meta.put(tx, {"checked_at": str(tx.now)})


def _read(tx: Transaction) -> dict[str, str]:
    rows = tx.rows("SELECT name, value FROM meta WHERE name IN ('id', 'path', 'profile')")
    return {row.name: row.value for row in rows}


def _is_relocated(stored: dict[str, str], profile: Profile) -> bool:
    here = profile.journal_path
    if stored["path"] == str(here) or not here.is_relative_to(profile.home):
        return False
    # One file can have two paths, through a bind mount or a link.
    return not (os.path.exists(stored["path"]) and here.samefile(stored["path"]))  # noqa: PTH110


def _original_exists(stored: dict[str, str]) -> bool:
    path = Path(stored["path"])
    if not os.path.exists(path):  # noqa: PTH110 - False, not an error, behind a closed directory
        return False
    original = SqliteDatabase(path, timeout=1)
    try:
        with original.read() as tx:
            return _read(tx).get("id") == stored["id"]
    except JournalError as error:
        log.warning("Keeping this copy's pending work, as its original is unusable: %s", error)
        return False
    finally:
        original.close()


def _adopt(tx: Transaction, old_name: str, new_name: str) -> None:
    for table in ("workers", "requests", "recall_cache"):
        tx.run(f"DELETE FROM {table}")
    if old_name == new_name or tx.value("SELECT 1 FROM streams WHERE profile = :p", p=new_name):
        return
    for table in _TABLES_WITH_A_PROFILE:
        tx.run(
            f"UPDATE {table} SET profile = :new WHERE profile = :old", old=old_name, new=new_name
        )


def _leave_work_to_original(tx: Transaction, original: str) -> None:
    count = jobs.discard_all(tx, f"left to the original of this copied journal, {original}")
    tx.run("UPDATE streams SET due_at = NULL, lease_until = NULL, retries = 0, task_id = NULL")
    tx.run("UPDATE sessions SET close_at = NULL, uncommitted = 0")
    tx.run("DELETE FROM providers")
    tx.run("DELETE FROM pauses")
    if count:
        log.warning("This journal is a copy: %d unfinished jobs stay with %s", count, original)
