"""Looks at a journal without creating, migrating or adopting it, as opening it would."""

import errno
import shutil
from contextlib import closing, suppress
from enum import Enum, auto

from memspool.config.profile import Profile
from memspool.journal import open_journal
from memspool.journal.db.database import Database
from memspool.journal.db.sqlite.database import SqliteDatabase
from memspool.journal.db.sqlite.errors import explain
from memspool.journal.records import identity

_TIMEOUT_SECONDS = 5
_LEAST_ROOM = 1024 * 1024


class Condition(Enum):
    UNPREPARED = auto()
    """Its next use creates it, or brings its format up to date."""
    RELOCATED = auto()
    """Copied or moved here, and not used since."""
    READY = auto()


class _TakeBack(Exception):
    pass


def condition_of(profile: Profile) -> Condition:
    """Raises `JournalError` if it cannot be read, is damaged, or would take no write."""
    if profile.postgres_url:
        with closing(open_journal(profile, timeout=_TIMEOUT_SECONDS)) as server:
            if not server.is_prepared():
                server.check_may_prepare()
                return Condition.UNPREPARED
            server.verify()
            return _after_a_trial(server)
    path = profile.journal_path
    with closing(SqliteDatabase(path, _TIMEOUT_SECONDS)) as database:
        if not database.is_prepared():
            return Condition.UNPREPARED
        database.verify(afresh=True)
        with database.read() as tx:
            if identity.is_from_elsewhere(tx, profile):
                return Condition.RELOCATED
        if shutil.disk_usage(path).free < _LEAST_ROOM:
            raise explain(OSError(errno.ENOSPC, "no room"), path)
        return _after_a_trial(database)


def _after_a_trial(database: Database) -> Condition:
    with suppress(_TakeBack), database.write(durable=False) as tx:
        identity.touch(tx)
        raise _TakeBack
    return Condition.READY
