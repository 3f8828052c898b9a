"""Gives a store on local disk one owner.

Workers that share a home settle it by a file lock. In a fleet each machine may have a copy of the
home, so the journal also records whose copy has the store. Any other copy may be out of date, and
takes over only when an operator says so.
"""

import socket
import threading
import time
import uuid

from filelock import FileLock, Timeout

from memspool.config.editing import write_atomically
from memspool.config.profile import Profile, state_dir
from memspool.journal import Database
from memspool.journal.queue import workers

_RECHECK_SECONDS = 2.0


class Ownership:
    """One worker's claim on one provider's local store."""

    def __init__(self, database: Database, profile: Profile, provider: str) -> None:
        self._database = database
        self._key = profile.name, provider
        self._marker = state_dir(profile.home) / f"{provider}.owner"
        self._takeover = self._marker.with_suffix(".takeover")
        self._file = FileLock(f"{self._marker}.lock", thread_local=False, mode=0o600)
        self._lock = threading.Lock()
        self._is_recorded = False
        """The journal names this disk as the store's."""
        self._next_check = 0.0

    def claim(self) -> bool:
        """Take the store if it is free, and say whether it is ours. Repeat this to keep it."""
        with self._lock:
            if not self._file.is_locked:
                self._marker.parent.mkdir(mode=0o700, exist_ok=True)
                try:
                    self._file.acquire(blocking=False)
                except Timeout:
                    return False
            if not self._database.shared:
                return True
            if time.monotonic() >= self._next_check:
                self._is_recorded = self._claim_in_journal()
                self._next_check = time.monotonic() + _RECHECK_SECONDS
            return self._is_recorded

    def release(self) -> None:
        """Let another worker of this home have the store."""
        self._file.release()

    def _claim_in_journal(self) -> bool:
        """Record the store as this disk's, or return False if it is another's."""
        if not self._marker.exists():
            write_atomically(self._marker, uuid.uuid4().hex)
        disk = f"{self._marker.read_text()}:{self._marker.stat().st_ino}"  # a copy's inode differs
        takes_over = self._takeover.exists()
        with self._database.write(lock="records", durable=not self._is_recorded) as tx:
            if owner := workers.store_owner(tx, *self._key):
                # A cloned machine has the same inode, and a container on this disk another name.
                here = owner.disk == disk and owner.host == socket.gethostname()
                if not here and (owner.present or not (owner.disk == disk or takes_over)):
                    return False
            workers.claim_store(tx, *self._key, disk)
        self._takeover.unlink(missing_ok=True)
        return True
