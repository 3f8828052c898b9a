"""Keeps one open runtime for each home, which all of a process's plugins share."""

import os
import threading
from pathlib import Path

from memspool.ingest.runtime import Runtime

_MOST_HOMES = 32

_runtimes_lock = threading.Lock()
_runtimes: dict[Path, tuple[Runtime, int]] = {}


def runtime_if_open(home: Path) -> Runtime | None:
    """Return a home's runtime, if it is open and its settings still hold."""
    runtime, environment = _runtimes.get(home, (None, 0))
    return (
        runtime if environment == _environment_hash() and runtime and not runtime.outdated else None
    )


def shared_runtime(home: Path) -> Runtime:
    """Return this process's one runtime for a home.

    A gateway makes a plugin for every request and never shuts it down, so a plugin owns nothing.
    """
    with _runtimes_lock:
        if runtime := runtime_if_open(home):
            runtime.refresh()
            if not runtime.outdated:
                return runtime
        _close_runtime(home)
        if len(_runtimes) >= _MOST_HOMES:
            _close_runtime(next(iter(_runtimes)))
        runtime = Runtime(home)
        _runtimes[home] = runtime, _environment_hash()
        return runtime


def discard_runtime(home: Path) -> None:
    """Close a home's runtime, so that the next hook opens it afresh."""
    with _runtimes_lock:
        _close_runtime(home)


def _close_runtime(home: Path) -> None:
    if home in _runtimes:
        _runtimes.pop(home)[0].close()


def _environment_hash() -> int:
    """Hash the variables that may hold settings or keys. Hermes's own change with each session."""
    return hash(frozenset(item for item in os.environ.items() if not item[0].startswith("HERMES_")))
