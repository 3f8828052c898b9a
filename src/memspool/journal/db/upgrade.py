"""Migrates a journal to the newest format. Slow to import, so it is loaded only when needed."""

import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from sqlalchemy import Connection, NullPool, create_engine
from sqlalchemy.exc import DBAPIError

_ONE_AT_A_TIME = threading.Lock()  # Alembic keeps the running migration in a module global


@contextmanager
def transaction(dialect: str, connect: Callable[[], Any]) -> Iterator[Connection]:
    """On a connection of its own. It raises the driver's errors."""
    engine = create_engine(f"{dialect}://", creator=connect, poolclass=NullPool)
    try:
        with engine.begin() as connection:
            yield connection
    except DBAPIError as error:
        raise error.orig or error from None


def upgrade(connection: Connection) -> None:
    config = Config(attributes={"connection": connection})
    scripts = Path(__file__).with_name("migrations")
    config.set_main_option("script_location", str(scripts).replace("%", "%%"))
    with _ONE_AT_A_TIME:
        command.upgrade(config, "head")


def upgrade_sqlite(connect: Callable[[], sqlite3.Connection]) -> None:
    with transaction("sqlite", connect) as connection:
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        upgrade(connection)
