"""The journal: events, their order, attempts, due times and receipts.

`schema.py` has the tables. `records/` keeps what was said, `queue/` what is to be delivered and
`search/` the index, each as functions that take a `Transaction`. What differs between SQLite and
PostgreSQL is in `db/`.
"""

from memspool.config.installation import extra_command
from memspool.config.profile import Profile
from memspool.errors import SettingsError
from memspool.journal.db.database import Database, Transaction
from memspool.journal.db.sqlite.database import SqliteDatabase
from memspool.journal.records import identity

__all__ = ["Database", "Transaction", "journal_mode", "open_journal"]


def open_journal(profile: Profile, *, timeout: float = 1.5) -> Database:
    """Open, create or migrate a profile's journal. `timeout` bounds each wait for a lock.

    PostgreSQL is not contacted before the first use, so that an agent can start in an outage.
    """
    if profile.postgres_url:
        return _on_postgres(profile.postgres_url, profile.name, timeout)
    database = SqliteDatabase(profile.journal_path, timeout, journal_mode(profile))
    try:
        database.prepare()
        database.id = identity.establish(database, profile)
    except BaseException:
        database.close()
        raise
    return database


def journal_mode(profile: Profile) -> str | None:
    """Return the journal mode that Hermes has been told to use on this disk, if any."""
    if not isinstance(profile.files.config.get("database"), dict):
        return None
    mode = str(profile.files.section("database").values.get("journal_mode")).strip().lower()
    return mode if mode in ("wal", "delete") else None


def _on_postgres(url: str, profile: str, timeout: float) -> Database:
    try:
        from memspool.journal.db.postgres.database import PostgresDatabase
    except ImportError:
        raise SettingsError(
            "database_url names PostgreSQL, and psycopg cannot be imported; "
            f"for the `postgres` extra, run `{extra_command('postgres')}`"
        ) from None
    return PostgresDatabase(url, profile, timeout)
