"""The worker's end of the child process.

Each call hands the child a socket of its own, so calls run side by side. The child exits when the
socket that carries those closes, which it does however the worker ends.
"""

import json
import socket
import subprocess
import sys
import threading
import time
from dataclasses import asdict
from typing import Any

from memspool.providers.mem0.library.settings import LibrarySettings
from memspool.providers.outcomes import (
    Misconfigured,
    ProviderError,
    Rejected,
    TooLarge,
    Unavailable,
    Unknown,
)

_EXIT_SECONDS = 5


class LibraryProcess:
    def __init__(self, settings: LibrarySettings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._child: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def call(self, operation: str, seconds: float, **arguments: Any) -> Any:
        """The first call starts the child, and so does the first after its death."""
        request = {
            "config": {name: asdict(block) for name, block in self._settings.blocks.items()},
            "qdrant_path": self._settings.qdrant_path,
            "secrets": self._settings.secrets,
            "deadline": time.time() + seconds,
            "operation": operation,
            "arguments": arguments,
        }
        try:
            with self._connect() as line, line.makefile("rb") as replies:
                line.settimeout(seconds)
                line.sendall(json.dumps(request).encode() + b"\n")
                reply = json.loads(replies.readline())
        except TimeoutError:
            raise Unknown(
                f"Mem0's library had no answer within {seconds:g} s; check its models and its store"
            ) from None
        except (OSError, ValueError):
            raise Unknown("Mem0's library stopped in the middle of a call", running=False) from None
        if "error" in reply:
            raise _error(**reply["error"])
        return reply["result"]

    def close(self) -> None:
        with self._lock:
            self._stop()

    def _connect(self) -> socket.socket:
        with self._lock:
            if self._child is None or self._child[0].poll() is not None:
                self._stop()
                self._child = self._start()
            ours, theirs = socket.socketpair()
            with theirs:
                try:
                    socket.send_fds(self._child[1], [b"."], [theirs.fileno()])
                except OSError:
                    ours.close()
                    raise
            return ours

    def _start(self) -> tuple[subprocess.Popen[bytes], socket.socket]:
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", str(__package__), str(theirs.fileno())],
                    stdin=subprocess.DEVNULL,  # the library offers to install what it lacks
                    stdout=subprocess.DEVNULL,
                    env=self._settings.environment(),
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
            except OSError as error:
                ours.close()
                raise Unavailable(f"Mem0's library cannot start: {error.strerror}") from None
        return process, ours

    def _stop(self) -> None:
        if self._child is None:
            return
        (process, control), self._child = self._child, None
        control.close()
        try:
            process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _error(kind: str, message: str, detail: str | None, retry_after: float) -> ProviderError:
    if kind == Unavailable.__name__:
        return Unavailable(message, detail=detail, retry_after=retry_after)
    for certain in (Misconfigured, Rejected, TooLarge):
        if kind == certain.__name__:
            return certain(message, detail=detail)
    return Unknown(message, detail=detail, running=False)
