"""The journal on PostgreSQL. Importing this needs the `postgres` extra."""

from memspool.journal.db.postgres.database import PostgresDatabase

__all__ = ["PostgresDatabase"]
