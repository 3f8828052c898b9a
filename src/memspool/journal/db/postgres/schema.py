"""Creates and migrates the schema. It is one of its own, so the database may hold others."""

import uuid

from psycopg import Cursor
from psycopg.rows import tuple_row

from memspool.errors import JournalError, SettingsError
from memspool.journal.db import migrate
from memspool.journal.db.postgres.server import Connection, Server

NAME = "memspool"

_VERSION = f"{NAME}.{migrate.VERSION_TABLE}"
_LOCK = 0x6D656D73706F6F6C
_MIGRATION_SECONDS = 3600


def exists(connection: Connection) -> bool:
    return bool(connection.execute("SELECT to_regclass($1)", [_VERSION]).fetchall()[0][0])


def current_id(connection: Connection, server: Server) -> str | None:
    """The journal's id, or None if the schema has yet to be made or migrated."""
    if not exists(connection):
        return None
    row = connection.execute(f"SELECT version_num FROM {_VERSION}".encode()).fetchone()
    if not migrate.is_newest(row and row[0], server.name):
        return None
    row = connection.execute(f"SELECT value FROM {NAME}.meta WHERE name = 'id'".encode()).fetchone()
    return str(row[0]) if row else None


def check_privileges(connection: Connection, server: Server) -> None:
    """Raise if the role may not create the schema, or the tables in one that an operator made."""
    [found] = connection.execute(
        "SELECT quote_ident(current_user) AS role, quote_ident(current_database()) AS database, "
        "has_database_privilege(current_database(), 'CREATE') AS may_create_schema, "
        "(SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace WHERE nspname = $1) "
        "AS may_create_tables",
        [NAME],
    ).fetchall()
    if found.may_create_tables is None and not found.may_create_schema:
        grant = f"CREATE ON DATABASE {found.database}"
    elif found.may_create_tables is False:
        grant = f"USAGE, CREATE ON SCHEMA {NAME}"
    else:
        return
    raise JournalError(
        f"the journal at {server.name} cannot be created or migrated by the role {found.role}; "
        f"have an administrator run `GRANT {grant} TO {found.role}`"
    )


def bring_up_to_date(server: Server, timeout: float) -> None:
    """In one transaction, under a lock at which processes that start together wait."""
    from memspool.journal.db.upgrade import transaction, upgrade

    driver = server.connect(timeout)
    driver.timeout, driver.autocommit = _MIGRATION_SECONDS, False
    driver.cursor_factory, driver.row_factory = Cursor, tuple_row  # as SQLAlchemy expects them
    try:
        if driver.info.parameter_status("server_encoding") != "UTF8":
            raise SettingsError(f"the database {server.name} must be created with ENCODING 'UTF8'")
        with transaction("postgresql+psycopg", lambda: driver) as connection:
            connection.exec_driver_sql(
                "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; "
                f"SET LOCAL search_path = {NAME}; SET LOCAL lock_timeout = '30s'; "
                "SET LOCAL idle_in_transaction_session_timeout = '30s'; "
                f"SELECT pg_advisory_xact_lock({_LOCK})"
            )
            # IF NOT EXISTS would need the right to create one, even where an operator has done so.
            found = f"SELECT 1 FROM pg_namespace WHERE nspname = '{NAME}'"
            if not connection.exec_driver_sql(found).first():
                connection.exec_driver_sql(f"CREATE SCHEMA {NAME}")
            upgrade(connection)
            connection.exec_driver_sql(
                "INSERT INTO meta (name, value) VALUES ('id', %s) ON CONFLICT DO NOTHING",
                (uuid.uuid4().hex,),
            )
    finally:
        driver.close()
