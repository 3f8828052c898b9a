"""Keeps the schema current. Alembic is slow to import, so it is loaded only when needed."""

import threading
from collections.abc import Callable
from pathlib import Path

from sqlalchemy import Connection, inspect, text

from memspool.errors import JournalDamaged, JournalTooNew

REVISIONS = ("0001", "0002", "0003")
"""Every format this release opens, oldest first. A test keeps it in step with `migrations/`."""

VERSION_TABLE = "alembic_version"

_ONE_AT_A_TIME = threading.Lock()  # Alembic keeps the running migration in a module global


def is_current(connection: Connection, name: str) -> bool:
    tables = inspect(connection).get_table_names()
    if not tables:
        return False
    version = None
    if VERSION_TABLE in tables:
        version = connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))
    return is_newest(version, name)


def is_newest(version: str | None, name: str) -> bool:
    """Raises if this release cannot open that format."""
    if version is None:
        raise JournalDamaged(f"{name} is a database, but not a Memspool journal; move it aside")
    if version not in REVISIONS:
        raise JournalTooNew(
            f"the journal {name} has format {version!r}, written by a newer version of Memspool "
            f"than this one, which reads up to {REVISIONS[-1]!r}; upgrade Memspool"
        )
    return version == REVISIONS[-1]


def load_upgrade() -> Callable[[Connection], None]:
    """A function that migrates to the newest format, inside the caller's transaction."""
    from alembic import command
    from alembic.config import Config

    def upgrade(connection: Connection) -> None:
        config = Config(attributes={"connection": connection})
        scripts = Path(__file__).with_name("migrations")
        config.set_main_option("script_location", str(scripts).replace("%", "%%"))
        with _ONE_AT_A_TIME:
            command.upgrade(config, "head")

    return upgrade
