"""The journal: events, their order, attempts, due times and receipts.

`schema.py` has the tables. `records/` keeps what was said, `queue/` what is to be delivered and
`search/` the index, each as functions that take a `Transaction`. What differs between SQLite and
PostgreSQL is in `db/`.
"""

from memspool.config.profile import Profile
from memspool.errors import SettingsError
from memspool.journal.db.database import Database, Transaction
from memspool.journal.db.sqlite.database import SqliteDatabase
from memspool.journal.records import identity

__all__ = ["Database", "Transaction", "open_journal"]


def open_journal(profile: Profile, *, timeout: float = 1.5) -> Database:
    """Open, create or migrate a profile's journal. `timeout` bounds each wait for a lock.

    PostgreSQL is not contacted before the first use, so that an agent can start in an outage.
    """
    if profile.postgres_url:
        return _on_postgres(profile.postgres_url, profile.name, timeout)
    database = SqliteDatabase(profile.journal_path, timeout)
    try:
        database.prepare()
        database.id = identity.establish(database, profile)
    except BaseException:
        database.close()
        raise
    return database


def _on_postgres(url: str, profile: str, timeout: float) -> Database:
    try:
        from memspool.journal.db.postgres.database import PostgresDatabase
    except ImportError:
        raise SettingsError(
            "database_url names PostgreSQL, and psycopg cannot be imported; "
            "install Memspool with its `postgres` extra"
        ) from None
    return PostgresDatabase(url, profile, timeout)
