"""Shares Qdrant's embedded store, which admits one process at a time, among profiles.

The store is opened on demand, and closed when it is idle or another profile waits for it, so nobody
holds it during a model's call. A process that waits holds a lock file, which the holder checks.
"""

import json
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from memspool.config.editing import write_atomically
from memspool.config.files import try_lock
from memspool.providers.outcomes import Misconfigured, Unavailable

IN_USE = threading.RLock()
"""Held during each operation. The store is not safe across threads."""

_IDLE_SECONDS = 5.0
_LOCK_TIMEOUT = 3.0
_TICK_SECONDS = 0.05


class SharedQdrant:
    """A stand-in for `QdrantClient` that opens the store only while it is needed."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)
        self._client: Any = None
        self._used_at = 0.0
        self._waiting = FileLock(self._path / ".memspool-waiting", thread_local=False)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)

        def operation(*arguments: Any, **options: Any) -> Any:
            with IN_USE:
                if self._client is None:
                    self._client = self._open()
                    threading.Thread(target=self._watch, args=[self._client], daemon=True).start()
                try:
                    result = getattr(self._client, name)(*arguments, **options)
                except Exception:
                    self._close()  # it may remember a write that never reached the disk
                    raise
                if name == "create_collection":
                    self._keep_readable()
                self._used_at = time.monotonic()
                return result

        return operation

    def create_payload_index(self, **_: Any) -> None:
        """Do nothing: the library asks every client for an index, but only a server has them."""

    def _keep_readable(self) -> None:
        """Drop Qdrant's null options, as Hermes's older Qdrant refuses a store that has them."""
        file = self._path / "meta.json"
        content = json.loads(
            file.read_bytes(), object_hook=lambda d: {k: v for k, v in d.items() if v is not None}
        )
        write_atomically(file, json.dumps(content))

    def _open(self) -> Any:
        from qdrant_client import QdrantClient

        try:
            self._path.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._waiting.acquire(timeout=5 * _LOCK_TIMEOUT):
                self._wait_until_free()
                return QdrantClient(path=str(self._path), force_disable_check_same_thread=True)
        except Timeout:
            raise self._held() from None
        except RuntimeError as error:
            if "already accessed" in str(error):
                raise self._held() from None
            raise
        except OSError as error:
            raise Misconfigured(
                f"Mem0's store {self._path} cannot be opened: {error.strerror}; "
                "check oss.vector_store in mem0.json"
            ) from None

    def _wait_until_free(self) -> None:
        """Poll the lock file, as asking Qdrant would load the whole store before each refusal."""
        deadline = time.monotonic() + _LOCK_TIMEOUT
        with (self._path / ".lock").open("a") as lock:
            while not try_lock(lock.fileno()):
                if time.monotonic() > deadline:
                    raise self._held()
                time.sleep(_TICK_SECONDS)

    def _held(self) -> Unavailable:
        return Unavailable(
            f"another program holds Mem0's store {self._path}, most likely a Hermes without "
            "Memspool; close it, or run `memspool hermes install` for its profile and restart it"
        )

    def _watch(self, client: Any) -> None:
        while self._client is client:
            time.sleep(_TICK_SECONDS)
            with IN_USE:
                idle = time.monotonic() - self._used_at > _IDLE_SECONDS
                if self._client is client and (idle or self._wanted()):
                    self._close()

    def _close(self) -> None:
        client, self._client = self._client, None
        client.close()

    def _wanted(self) -> bool:
        try:
            with self._waiting.acquire(blocking=False):
                return False
        except OSError:  # a `Timeout`; after any other, the next opening names the fault
            return True
