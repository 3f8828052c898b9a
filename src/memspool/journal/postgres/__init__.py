"""The journal on PostgreSQL. Importing this needs the `postgres` extra."""

from memspool.journal.postgres.database import PostgresDatabase

__all__ = ["PostgresDatabase"]
