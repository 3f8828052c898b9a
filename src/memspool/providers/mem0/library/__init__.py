"""Runs the `mem0ai` library (oss mode) in a child process of the worker.

The library takes its keys from the process's environment and logs what it is given, while a worker
serves several homes and must log no text. This module runs in the worker; `__main__`, `store`,
`guards` and `embedded` run in the child.
"""

import json
import socket
import subprocess
import sys
import threading
import time
from dataclasses import asdict
from typing import Any
from urllib.parse import quote

from memspool.providers.contract import Steps
from memspool.providers.mem0.backend import (
    MARKER,
    QUERY_CHARS,
    Backend,
    Stored,
    ids_written,
    is_uuid,
    last_page,
    memories_read,
    memory_read,
    unspaced,
)
from memspool.providers.mem0.settings import SECTIONS, LibrarySettings
from memspool.providers.outcomes import (
    Misconfigured,
    ProviderError,
    Rejected,
    TooLarge,
    Unavailable,
    Unknown,
    only_reading,
)

# Either may have to cover the library's import, and a model on this machine can be slow.
_READ_SECONDS = 60.0
_WRITE_SECONDS = 600.0
_ENCODED_SPACES = [quote(each) for each in map(chr, range(0x3001)) if each.isspace()]
_EXIT_SECONDS = 5


class Library(Backend):
    """The backend for the library, each of whose operations is a call to the child."""

    def __init__(self, settings: LibrarySettings) -> None:
        if missing := [f"oss.{name}" for name in SECTIONS if name not in settings.blocks]:
            raise Misconfigured(
                f"Mem0's oss mode needs {', '.join(missing)} in mem0.json; "
                "run `memspool setup mem0`"
            )
        self._process = _Process(settings)

    def spelling_of(self, user_id: str) -> str:
        return unspaced(user_id)

    def is_ambiguous(self, user_id: str) -> bool:
        return any(encoded in user_id for encoded in _ENCODED_SPACES)

    def add(self, body: dict[str, Any], steps: Steps, said_at: float) -> list[str]:
        body = body | {"agent_id": unspaced(body["agent_id"])}
        return ids_written(self._process.call("add", _WRITE_SECONDS, **body))

    def marked(self, key: str, user: str, text: str) -> list[Stored]:
        return self._find("list", {"user_id": user, MARKER: key}, top_k=100)

    def search(self, query: str, user: str, top_k: int, rerank: bool = False) -> list[Stored]:
        query = query.strip()[:QUERY_CHARS]
        return self._find("search", {"user_id": user}, query=query, top_k=top_k) if query else []

    def get(self, memory_id: str, user: str) -> Stored | None:
        reply = self._read("get", memory_id=memory_id) if is_uuid(memory_id) else None
        return None if reply is None else memory_read(reply)

    def page(self, user: str, number: int, size: int) -> tuple[list[Stored], bool]:
        listed = self._find("list", {"user_id": user}, top_k=number * size + 1)
        return last_page(listed, number, size)

    def current(self, user: str, limit: int) -> list[Stored]:
        return self._find("list", {"user_id": user}, top_k=limit)

    def update(self, memory_id: str, text: str, user: str) -> bool:
        return self._change("update", memory_id, text=text)

    def delete(self, memory_id: str, user: str) -> bool:
        return self._change("delete", memory_id)

    def check(self, user: str) -> None:
        super().check(user)
        self._read("ask_model")

    def close(self) -> None:
        self._process.close()

    def _change(self, operation: str, memory_id: str, **more: str) -> bool:
        return is_uuid(memory_id) and bool(
            self._process.call(operation, _WRITE_SECONDS, memory_id=memory_id, **more)
        )

    def _find(self, operation: str, filters: dict[str, str], **more: Any) -> list[Stored]:
        return memories_read(self._read(operation, filters=filters, **more))

    def _read(self, operation: str, **arguments: Any) -> Any:
        with only_reading():
            return self._process.call(operation, _READ_SECONDS, **arguments)


class _Process:
    """The worker's end of the child process.

    Each call hands the child a socket of its own, so calls run side by side. The child exits when
    the socket that carries those closes, which it does however the worker ends.
    """

    def __init__(self, settings: LibrarySettings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._child: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def call(self, operation: str, seconds: float, **arguments: Any) -> Any:
        """Run an operation of `Store`, first starting the child if it is not running."""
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
