"""The child process: answers each socket that the worker hands it, until the worker is gone."""

import json
import logging
import os
import socket
import sys
import threading
import warnings
from contextlib import suppress
from typing import Any

from memspool.config.profile import secrets_in
from memspool.providers.mem0.library import guards
from memspool.providers.mem0.library.embedded import IN_USE
from memspool.providers.mem0.library.store import Store
from memspool.providers.outcomes import as_detail


class _Host:
    """Opens the store on first use, and answers one request on each socket."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._store: Store | None = None

    def serve(self, line: socket.socket) -> None:
        # A failure of the socket means that the worker has stopped waiting, and knows as much.
        with suppress(OSError), line, line.makefile("rb") as requests:
            if (request := requests.readline()).endswith(b"\n"):
                reply = self._answer(json.loads(request))
                line.sendall(json.dumps(reply, default=str).encode() + b"\n")

    def _answer(self, request: dict[str, Any]) -> dict[str, Any]:
        guards.begin(request["deadline"])
        try:
            with self._lock:  # an opening that fails is tried again by the next call
                self._store = self._store or Store(request["config"], request["qdrant_path"])
            return {"result": getattr(self._store, request["operation"])(**request["arguments"])}
        except (Exception, guards.Abort) as caught:  # noqa: BLE001 - this process's outer edge
            error = guards.outcome_of(caught)
        named = (value for name, value in os.environ.items() if name.endswith("_API_KEY"))
        keys = secrets_in(os.environ, keys=[*request["secrets"], *named])
        return {
            "error": {
                "kind": type(error).__name__,
                "message": str(error),
                "detail": error.detail and as_detail(error.detail, keys),
                "retry_after": getattr(error, "retry_after", 0),
            }
        }


def main() -> None:
    """Serve the sockets that arrive over the descriptor named on the command line."""
    logging.disable()  # the library's messages quote the conversation
    warnings.showwarning = lambda *_, **__: None  # it resets the filters
    host = _Host()
    control = socket.socket(fileno=int(sys.argv[1]))
    try:
        while descriptors := socket.recv_fds(control, 1, 1)[1]:
            line = socket.socket(fileno=descriptors[0])
            threading.Thread(target=host.serve, args=[line], daemon=True).start()
    finally:
        # No write may land after its worker's death, and none may be left half made.
        IN_USE.acquire(timeout=3)
        os._exit(0)


if __name__ == "__main__":
    main()
