"""Creates and migrates the journal's own PostgreSQL schema. The database may hold others."""

import uuid

import psycopg

from memspool.errors import JournalError, SettingsError
from memspool.journal.db import migrate
from memspool.journal.db.database import upsert
from memspool.journal.db.postgres.driver import Driver
from memspool.journal.db.postgres.server import SERVER_TIME, Server
from memspool.journal.schema import META

NAME = "memspool"

_VERSION = f"{NAME}.{migrate.VERSION_TABLE}"
_LOCK = 0x6D656D73706F6F6C
_MIGRATION_SECONDS = 3600


def exists(driver: Driver) -> bool:
    """Say whether the schema has been created, in whatever format."""
    return bool(driver.execute("SELECT to_regclass(%s)", [_VERSION]).fetchall()[0][0])


def current_id(driver: Driver, server: Server) -> str | None:
    """Return the journal's id, or None if the schema has yet to be made or migrated."""
    if not exists(driver):
        return None
    row = driver.execute(f"SELECT version_num FROM {_VERSION}".encode()).fetchone()
    if not migrate.is_newest(row and row[0], server.name):
        return None
    row = driver.execute(f"SELECT value FROM {NAME}.meta WHERE name = 'id'".encode()).fetchone()
    return str(row[0]) if row else None


def check_privileges(driver: Driver, server: Server) -> None:
    """Raise if the role may not create the schema, or the tables in one that an operator made."""
    [(role, database, may_create_schema, may_create_tables)] = driver.execute(
        "SELECT quote_ident(current_user), quote_ident(current_database()), "
        "has_database_privilege(current_database(), 'CREATE'), "
        "(SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace WHERE nspname = %s)",
        [NAME],
    ).fetchall()
    if may_create_tables is None and not may_create_schema:
        grant = f"CREATE ON DATABASE {database}"
    elif may_create_tables is False:
        grant = f"USAGE, CREATE ON SCHEMA {NAME}"
    else:
        return
    raise JournalError(
        f"the journal at {server.name} cannot be created or migrated by the role {role}; "
        f"have an administrator run `GRANT {grant} TO {role}`"
    )


def bring_up_to_date(server: Server, timeout: float) -> None:
    """Create or migrate the schema, under a lock at which processes that start together wait."""
    with server.connection(SERVER_TIME, timeout) as (connection, driver, _):
        if driver.info.parameter_status("server_encoding") != "UTF8":
            raise SettingsError(f"the database {server.name} must be created with ENCODING 'UTF8'")
        driver.timeout = _MIGRATION_SECONDS
        try:
            connection.exec_driver_sql(
                "BEGIN ISOLATION LEVEL READ COMMITTED; "
                f"SET LOCAL search_path = {NAME}; SET LOCAL lock_timeout = '30s'; "
                "SET LOCAL idle_in_transaction_session_timeout = '30s'; "
                f"SELECT pg_advisory_xact_lock({_LOCK})"
            )
            # IF NOT EXISTS would need the right to create one, even where an operator has done so.
            found = f"SELECT 1 FROM pg_namespace WHERE nspname = '{NAME}'"
            if not connection.exec_driver_sql(found).first():
                connection.exec_driver_sql(f"CREATE SCHEMA {NAME}")
            migrate.upgrade(connection)
            identity = upsert(META).values(name="id", value=uuid.uuid4().hex)
            connection.execute(identity.on_conflict_do_nothing())
            connection.commit()
        except psycopg.Error as error:
            raise server.explain(error, preparing=True) from None
