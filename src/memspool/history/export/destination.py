"""Puts an export in its place, whole or not at all, and never where it would do harm."""

import fcntl
import glob
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from memspool.config.profile import state_dir
from memspool.errors import InvalidInput
from memspool.history.export import records

_DRAFT = ".memspool-draft"
_OF_ANOTHER_KIND = re.compile(r"\.(db|sqlite3?|md|markdown)(-wal|-shm)?$")
_PACKED = (".gz", ".bz2", ".xz", ".zst", ".zip")


@contextmanager
def replacing(path: Path, home: Path) -> Iterator[IO[bytes]]:
    place = path.resolve()
    if cause := _objection(place, home):
        raise InvalidInput(f"{path} {cause}")
    _drop_abandoned(place)
    descriptor, draft = tempfile.mkstemp(_DRAFT, f"{place.name}.", place.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield file
            file.flush()
            os.fsync(descriptor)
            Path(draft).replace(place)
    finally:
        Path(draft).unlink(missing_ok=True)


def _objection(path: Path, home: Path) -> str | None:
    """A database goes by its name, as opening it would drop this process's locks on it."""
    if _OF_ANOTHER_KIND.search(path.name.lower()):
        return "is named as a database or a memory file; an export needs a name such as x.jsonl"
    if path.suffix.lower() in _PACKED:
        return "would not be compressed; pipe the export, as in `memspool export | gzip > x.gz`"
    if path.is_relative_to(state_dir(home).resolve()):
        return "is among Memspool's own files, where `forget` must leave no text; choose another"
    if path in (home / ".env", home / "config.yaml"):
        return "is where the home's settings are read from; name another"
    if path.is_relative_to(home) and path.exists():
        with path.open("rb") as file:
            start = file.read(40)
        if start and records.FORMAT.encode() not in start:
            return "is a file of the home, and no export; name another"
    return None


def _drop_abandoned(path: Path) -> None:
    """An export that was killed has left a draft with conversations in it, and holds no lock."""
    for draft in path.parent.glob(f"{glob.escape(path.name)}.*{_DRAFT}"):
        with suppress(BlockingIOError, FileNotFoundError), draft.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            draft.unlink()
