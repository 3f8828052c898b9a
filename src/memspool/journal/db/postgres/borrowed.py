"""Adds a write to the inbox through the caller's own connection, and so in its transaction.

The statement takes no lock that anyone else waits for, and changes none of the session's settings.
"""

import sys
from collections.abc import Mapping
from typing import Any

import psycopg
from psycopg.rows import tuple_row
from sqlalchemy import Connection, text

from memspool.errors import InvalidInput
from memspool.journal.db.postgres.schema import NAME
from memspool.journal.db.postgres.server import SERVER_TIME

# An unknown table would be an error, and that would end the caller's transaction.
_HAS_INBOX = f"SELECT 1 WHERE to_regclass('{NAME}.inbox') IS NOT NULL"
_ELSEWHERE = "connection is to another database than the journal's; use the one in database_url"


class _Unprintable(str):
    """A parameter that stays out of the caller's query log and error messages."""

    def __repr__(self) -> str:
        return "<hidden>"


def add_to_inbox(connection: object, journal_id: str, row: Mapping[str, str | None]) -> None:
    """Insert a row. An error of the server's is raised as the caller's own driver reports it."""
    connection = _unwrapped(connection)
    values = ", ".join(f"%({name})s" for name in row)
    adding = (
        f"INSERT INTO {NAME}.inbox ({', '.join(row)}, accepted_at) "
        f"SELECT {values}, ({SERVER_TIME}) "
        f"FROM {NAME}.meta WHERE name = 'id' AND value = %(journal)s RETURNING 1"
    )
    hidden = {name: value and _Unprintable(value) for name, value in row.items()}
    if not (
        _run(connection, _HAS_INBOX, {})
        and _run(connection, adding, {**hidden, "journal": journal_id})
    ):
        raise InvalidInput(_ELSEWHERE)


def _unwrapped(connection: Any) -> Connection | psycopg.Connection[Any]:
    """Take the connection out of a SQLAlchemy session or Django's wrapper."""
    if (orm := sys.modules.get("sqlalchemy.orm")) and isinstance(
        connection, (orm.Session, orm.scoped_session)
    ):
        connection = connection.connection()
    elif hasattr(connection, "ensure_connection"):
        connection.ensure_connection()
        connection = connection.connection
    if isinstance(connection, Connection) and connection.dialect.name != "postgresql":
        raise InvalidInput(_ELSEWHERE)
    if not isinstance(connection, Connection | psycopg.Connection):
        kind = type(connection)
        raise InvalidInput(
            "connection must be a synchronous psycopg 3, SQLAlchemy or Django connection, "
            f"not {kind.__module__}.{kind.__name__}"
        )
    return connection


def _run(
    connection: Connection | psycopg.Connection[Any], sql: str, parameters: Mapping[str, Any]
) -> bool:
    """Run a statement, and say whether it returned a row."""
    if isinstance(connection, Connection):
        named = text(sql % {name: f":{name}" for name in parameters})
        return connection.execute(named, parameters).first() is not None
    with psycopg.Cursor(connection, row_factory=tuple_row) as cursor:
        return cursor.execute(sql.encode(), parameters, prepare=False).fetchone() is not None
