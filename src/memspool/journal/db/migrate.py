"""Knows which formats of the journal this release opens, and migrates one to the newest."""

import threading
from pathlib import Path

from sqlalchemy import Connection

from memspool.errors import JournalDamaged, JournalTooNew

REVISIONS = ("0001", "0002", "0003", "0004", "0005", "0006", "0007")
"""Every format this release opens, oldest first. A test keeps it in step with `migrations/`."""

VERSION_TABLE = "alembic_version"

_ONE_AT_A_TIME = threading.Lock()  # Alembic keeps the running migration in a module global


def is_newest(version: str | None, name: str) -> bool:
    """Say whether a format is the newest. Raise if this release cannot open it."""
    if version is None:
        raise JournalDamaged(f"{name} is a database, but not a Memspool journal; move it aside")
    if version not in REVISIONS:
        raise JournalTooNew(
            f"the journal {name} has format {version!r}, written by a newer version of Memspool "
            f"than this one, which reads up to {REVISIONS[-1]!r}; upgrade Memspool"
        )
    return version == REVISIONS[-1]


def upgrade(connection: Connection) -> None:
    """Run the migrations that the journal lacks, in the caller's transaction."""
    from alembic import command  # slow to import, and seldom needed
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    scripts = Path(__file__).with_name("migrations")
    config.set_main_option("script_location", str(scripts).replace("%", "%%"))
    with _ONE_AT_A_TIME:
        command.upgrade(config, "head")
