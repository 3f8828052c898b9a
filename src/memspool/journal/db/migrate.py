"""Which formats of the journal this release opens."""

from memspool.errors import JournalDamaged, JournalTooNew

REVISIONS = ("0001", "0002", "0003", "0004", "0005")
"""Every format this release opens, oldest first. A test keeps it in step with `migrations/`."""

VERSION_TABLE = "alembic_version"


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
