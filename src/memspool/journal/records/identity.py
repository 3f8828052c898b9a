"""Tells a journal from a copy of it.

Cloning a profile copies its journal, pending work and all. That work is the original's to deliver.
A home that was moved or restored has no original left, and keeps its work.
"""

import logging
import os
import uuid
from pathlib import Path

from sqlalchemy import delete, select, update

from memspool.config.profile import Profile
from memspool.errors import JournalError
from memspool.journal import schema
from memspool.journal.db import meta
from memspool.journal.db.database import Database, Transaction
from memspool.journal.db.sqlite.database import SqliteDatabase
from memspool.journal.queue import jobs

log = logging.getLogger(__name__)


def establish(database: Database, profile: Profile) -> str:
    """Return the journal's id. One that was moved or copied gets a new id, and is adopted here."""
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
        new_id = uuid.uuid4().hex
        meta.put(tx, {"id": new_id, "path": str(profile.journal_path), "profile": profile.name})
    return new_id


def is_from_elsewhere(tx: Transaction, profile: Profile) -> bool:
    """Say whether `establish` would take the journal for a copy, or for one that has moved."""
    return bool(stored := _read(tx)) and _is_relocated(stored, profile)


def touch(tx: Transaction) -> None:
    """Write something, to learn whether the journal takes writes."""
    meta.put(tx, {"checked_at": str(tx.now)})


def _read(tx: Transaction) -> dict[str, str]:
    values = select(schema.META.c.name, schema.META.c.value)
    return dict(tx.execute(values.where(schema.META.c.name.in_(["id", "path", "profile"]))).all())


def _is_relocated(stored: dict[str, str], profile: Profile) -> bool:
    here = profile.journal_path
    if stored["path"] == str(here) or not here.is_relative_to(profile.files.outer):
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
    for cleared in (schema.WORKERS, schema.REQUESTS, schema.RECALL_CACHE, schema.COPIES):
        tx.execute(delete(cleared))
    in_use = select(schema.STREAMS.c.id).filter_by(profile=new_name).limit(1)
    if old_name == new_name or tx.execute(in_use).scalar():
        return
    for table in schema.METADATA.tables.values():
        if "profile" in table.c and table not in (schema.APPLIED_WRITES, schema.OWNERS):
            tx.execute(update(table).filter_by(profile=old_name).values(profile=new_name))


def discard_work(tx: Transaction, original: str) -> int:
    """Discard a copied journal's unfinished jobs, and count them. No session is owed an end."""
    tx.execute(update(schema.STREAMS), due_at=None, lease_until=None, retries=0, task_id=None)
    tx.execute(update(schema.SESSIONS), close_at=None, uncommitted=0)
    return jobs.discard_all(tx, f"left to the original of this copied journal, {original}")


def _leave_work_to_original(tx: Transaction, original: str) -> None:
    tx.execute(delete(schema.INBOX).where(schema.INBOX.c.problem.is_not(None)))
    count = (
        discard_work(tx, original) + tx.execute(update(schema.INBOX), original=original).rowcount
    )
    tx.execute(delete(schema.PROVIDERS))
    tx.execute(delete(schema.PAUSES))
    if count:
        log.warning("This journal is a copy: %d unfinished jobs stay with %s", count, original)
