"""The journal: events, their order, attempts, due times and receipts.

Each module holds the operations on one noun, as functions that take a `Transaction`. Their SQL is
common to SQLite and PostgreSQL; what differs is behind `Database`.
"""

from memspool.config.profile import Profile
from memspool.journal import identity
from memspool.journal.database import Database, Transaction
from memspool.journal.sqlite import SqliteDatabase

__all__ = ["Database", "Transaction", "open_journal"]


def open_journal(profile: Profile, *, patience: float = 1.5) -> Database:
    """Open, create or migrate a profile's journal. `patience` bounds each wait for a lock."""
    database = SqliteDatabase(profile.journal_path, patience)
    try:
        database.prepare()
        database.id = identity.establish(database, profile)
    except BaseException:
        database.close()
        raise
    return database
