"""Reads MEMORY.md and USER.md."""

import re
from pathlib import Path

from memspool.config.files import read_text
from memspool.errors import SettingsError
from memspool.events import Target
from memspool.ingest.runtime import Runtime

TARGETS: tuple[Target, ...] = ("memory", "user")

BETWEEN_ENTRIES = re.compile(r"^[ \t]*§[ \t]*$", re.MULTILINE)


def path_of(runtime: Runtime, target: Target) -> Path:
    """Return the path of the home's own memory file."""
    return _path(runtime.profile.home, target)


def read_errors(home: Path) -> list[SettingsError]:
    """Return an error for each of a home's memory files that cannot be read."""
    errors = []
    for target in TARGETS:
        try:
            read_text(_path(home, target))
        except SettingsError as error:
            errors.append(error)
    return errors


def entries_in(runtime: Runtime, target: Target) -> list[str]:
    """Return the entries of the home's own file, as the journal would store them."""
    parts = BETWEEN_ENTRIES.split(read_text(path_of(runtime, target)))
    texts = (runtime.cleaner.text(part).strip() for part in parts)
    return [text for text in dict.fromkeys(texts) if text]


def _path(home: Path, target: Target) -> Path:
    return home / "memories" / f"{target.upper()}.md"
