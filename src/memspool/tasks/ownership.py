"""Gives a store on local disk one owner.

Workers that share a home settle it by a file lock. In a fleet each machine may have a copy of the
home, so the journal also records whose copy has the store. That copy gets a marker file, which
moves with it: a home that has the marker takes over once the owner has gone, and no other does.
"""

import threading
import time
from pathlib import Path

from filelock import FileLock, Timeout

from memspool.config.profile import Profile, state_dir
from memspool.journal import Database, owners

_RECHECK_SECONDS = 2.0


def marker_of(profile: Profile, provider: str) -> Path:
    return state_dir(profile.home) / f"{provider}.owner"


class Ownership:
    def __init__(self, database: Database, profile: Profile, provider: str) -> None:
        self._database = database
        self._key = profile.name, provider
        self._marker = marker_of(profile, provider)
        self._file = FileLock(f"{self._marker}.lock", thread_local=False, mode=0o600)
        self._lock = threading.Lock()
        self._ours = False
        self._next_check = 0.0

    def claim(self) -> bool:
        """Whether the store is this worker's. Ask every few seconds to keep it."""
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
                self._ours = self._claim_in_journal()
                self._next_check = time.monotonic() + _RECHECK_SECONDS
            return self._ours

    def release(self) -> None:
        self._file.release()

    def _claim_in_journal(self) -> bool:
        with self._database.write(durable=not self._ours) as tx:
            owner = owners.of(tx, *self._key)
            if not self._marker.exists():
                if owner is not None:
                    return False
                self._marker.touch(mode=0o600)
            status = self._marker.stat()
            disk = f"{status.st_ino}:{status.st_ctime_ns}"  # which no copy of the file shares
            if owner is not None and owner.present and owner.disk != disk:
                return False
            owners.record(tx, *self._key, disk)
            return True
