"""Keeps writes on the agent's disk while the journal is out of reach, one file for each.

The files are numbered in order. The directory exists only while it has one, so that a single
`stat` tells a writer whether it must queue behind them.
"""

import fcntl
import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from memspool.config.files import privately, try_lock
from memspool.config.profile import state_dir
from memspool.errors import JournalError, JournalTooNew
from memspool.ingest import envelopes
from memspool.ingest.envelopes import Envelope
from memspool.ingest.writes import Write
from memspool.results import WriteState

log = logging.getLogger(__name__)

_LOCK_SECONDS = 0.7
_LEAST_TRIES = 50  # for a thread whose time went in waiting for the others
_THREADS: dict[tuple[int, str], threading.Lock] = {}


class Spool:
    """One home's directory of waiting writes."""

    def __init__(self, home: Path) -> None:
        self.directory = state_dir(home) / "spool"
        self.refused = state_dir(home) / "spool-refused"
        self._path = str(self.directory)

    def exists(self) -> bool:
        """Say whether the directory exists, and so whether a write may be waiting."""
        return os.path.isdir(self._path)  # noqa: PTH112 - runs on every write, where pathlib is slow

    def count(self) -> int:
        """Count the waiting writes."""
        return len(_names(self.directory))

    def has_more_than(self, count: int) -> bool:
        """Say whether more than `count` writes wait, at a cost that does not grow with them."""
        try:
            with os.scandir(self.directory) as entries:
                writes = (entry for entry in entries if _is_write(entry.name))
                return any(islice(writes, count, None))
        except FileNotFoundError:
            return False

    def names(self) -> list[str]:
        """List the files, oldest first and with no gap.

        A listing may show a file that came meanwhile, and miss an earlier one that did. A second
        listing is whole as far as the first one reached.
        """
        last = max(_names(self.directory), default="")
        return sorted(name for name in _names(self.directory) if name <= last)

    def add(self, envelope: Envelope, write: Write) -> None:
        """Store a write, which is on disk when this returns."""
        data = envelopes.encode(envelope, write).encode()
        with self._explained():
            while not self._place(data, envelope.id):
                continue  # a forwarder found the spool empty, and took the draft along
            for directory in (self.directory, *self.directory.parents[:2]):
                with suppress(FileNotFoundError):  # it has been forwarded already
                    _sync(directory)

    def read(self, path: Path) -> tuple[Envelope, Write] | None:
        """Read a write, or return None if another process has just forwarded it."""
        try:
            return envelopes.decode(path.read_bytes())
        except FileNotFoundError:
            return None
        except JournalTooNew:
            raise JournalTooNew(
                f"{path} was written by a newer version of Memspool; upgrade"
            ) from None

    def state_of(self, write_id: str) -> WriteState | None:
        """Return the state of a write that is here, or None if it is not."""
        ending = f"-{write_id}.json"
        if any(name.endswith(ending) for name in _names(self.directory)):
            return "pending"
        return "dead" if any(name.endswith(ending) for name in _names(self.refused)) else None

    def remove(self, path: Path) -> bool:
        """Delete a file, and return False if it was gone."""
        try:
            path.unlink()
        except FileNotFoundError:
            return False
        return True

    def set_aside(self, path: Path) -> None:
        """Move away a write that the journal refuses, so that it does not hold up the rest."""
        with self._locked():
            self.refused.mkdir(mode=0o700, exist_ok=True)
            if path.exists():
                path.replace(self.refused / path.name)

    def remove_if_empty(self) -> bool:
        """Delete the directory if no write waits, and return whether none does."""
        if self.has_more_than(0):  # without keeping writers from the lock
            return False
        with self._locked():
            if self.exists() and not self.has_more_than(0):
                for draft in self.directory.glob("*.draft"):  # not accepted yet, or never
                    draft.unlink(missing_ok=True)
                with suppress(OSError):  # a new draft, or a file of somebody else's
                    self.directory.rmdir()
            return not self.has_more_than(0)

    def _place(self, data: bytes, write_id: str) -> bool:
        """Write a draft, which is slow, and only then take the lock to give it its number."""
        draft = self.directory / f"{write_id}.draft"
        self.directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            with suppress(FileExistsError):
                self.directory.mkdir(mode=0o700)
            with open(draft, "wb", opener=privately) as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            with self._locked() as lock:
                # The clock stands in for a count that a power cut took.
                number = max(time.time_ns(), int.from_bytes(os.pread(lock, 8, 0)) + 1)
                os.pwrite(lock, number.to_bytes(8), 0)
                draft.rename(draft.with_name(f"{number:020d}-{write_id}.json"))
        except FileNotFoundError:
            if self.directory.is_symlink():  # to nowhere
                raise
            return False
        return True

    @contextmanager
    def _locked(self) -> Iterator[int]:
        """Lock the spool, and yield the lock file. That holds the last number given out.

        The lock only keeps numbers rising if the clock is set back, so no write is lost for it.
        """
        deadline = time.monotonic() + _LOCK_SECONDS
        # Threads queue here, and leave the polling to one of them.
        with _THREADS.setdefault((os.getpid(), self._path), threading.Lock()):
            lock = os.open(f"{self._path}.lock", os.O_RDWR | os.O_CREAT, 0o600)
            try:
                tries = 0
                while not try_lock(lock):
                    if (tries := tries + 1) > _LEAST_TRIES and time.monotonic() > deadline:
                        log.warning("%s.lock is kept by a stopped process; going on", self._path)
                        break
                    time.sleep(0.001)
                yield lock
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)  # closing is not enough if a thread just forked
                os.close(lock)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise JournalError(
                f"the spool {self.directory} cannot be written: {error.strerror}"
            ) from None


def _names(directory: Path) -> list[str]:
    try:
        return list(filter(_is_write, os.listdir(directory)))  # noqa: PTH208 - there are thousands
    except FileNotFoundError:
        return []


def _is_write(name: str) -> bool:
    return name.endswith(".json") and name[:20].isdigit()


def _sync(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
