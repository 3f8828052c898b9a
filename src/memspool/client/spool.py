"""Writes that wait on the agent's disk for a journal that is out of reach, one file to each.

The files are numbered in order. The directory exists only while it has one, so that a single
`stat` tells a writer whether it must queue behind them.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from memspool.client.writes import BY_NAME, Write
from memspool.config.profile import state_dir
from memspool.errors import InvalidInput, JournalError, JournalTooNew
from memspool.journal.streams import Style

_FORMAT = 1
_LOCK_SECONDS = 0.5


@dataclass(frozen=True)
class Envelope:
    """What was true when a write was accepted."""

    id: str
    profile: str
    provider: str
    style: Style
    at: float


class Spool:
    def __init__(self, home: Path) -> None:
        self.directory = state_dir(home) / "spool"
        self.refused = state_dir(home) / "spool-refused"
        self._path = str(self.directory)

    def exists(self) -> bool:
        return os.path.isdir(self._path)  # noqa: PTH112 - runs on every write, where pathlib is slow

    def count(self) -> int:
        return len(self.files())

    def files(self) -> list[Path]:
        """Oldest first."""
        try:
            return [self.directory / name for name in _names(self.directory)]
        except FileNotFoundError:
            return []

    def add(self, envelope: Envelope, write: Write) -> None:
        """It is on disk when this returns."""
        record = {
            "format": _FORMAT,
            "envelope": _adapter(Envelope).dump_python(envelope),
            "kind": type(write).__name__,
            "write": _adapter(type(write)).dump_python(write),
        }
        with self._locked():
            self.directory.mkdir(mode=0o700, exist_ok=True)
            last = max(_names(self.directory), default="0")
            draft = self.directory / "draft"
            with open(draft, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                json.dump(record, file)
                file.flush()
                os.fsync(file.fileno())
            draft.rename(draft.with_name(f"{int(last.split('-')[0]) + 1:012d}-{envelope.id}.json"))
            for directory in (self.directory, *self.directory.parents[:2]):
                _sync(directory)

    def read(self, path: Path) -> tuple[Envelope, Write] | None:
        """None if another process has just forwarded it."""
        try:
            record = json.loads(path.read_bytes())
            if record["format"] > _FORMAT:
                raise JournalTooNew(f"{path} was written by a newer version of Memspool; upgrade")
            write = _adapter(BY_NAME[record["kind"]]).validate_python(record["write"])
            return _adapter(Envelope).validate_python(record["envelope"]), write
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError):
            raise InvalidInput("the file is damaged") from None

    def set_aside(self, path: Path) -> None:
        """The journal will never take this one, and it must not hold up the rest."""
        with self._locked():
            self.refused.mkdir(mode=0o700, exist_ok=True)
            if path.exists():
                path.replace(self.refused / path.name)

    def remove_if_empty(self) -> bool:
        with self._locked():
            if self.exists() and not _names(self.directory):
                (self.directory / "draft").unlink(missing_ok=True)  # never accepted
                if not any(self.directory.iterdir()):
                    self.directory.rmdir()
            return not self.files()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            self.directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = FileLock(self.directory.with_suffix(".lock"), mode=0o600)
            with lock.acquire(_LOCK_SECONDS, poll_interval=0.002):
                yield
        except Timeout:
            raise JournalError(
                f"the spool {self.directory} stayed locked; look for a stopped process"
            ) from None
        except OSError as error:
            raise JournalError(
                f"the spool {self.directory} cannot be written: {error.strerror}"
            ) from None


def _names(directory: Path) -> list[str]:
    names = os.listdir(directory)  # noqa: PTH208 - there may be thousands
    return sorted(name for name in names if name.endswith(".json") and name[:12].isdigit())


def _sync(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
