"""One runtime for each home that this process serves.

A gateway makes a plugin for every request and never shuts it down, so a plugin must own nothing.
"""

import os
import threading
from pathlib import Path

from memspool.ingest.runtime import Runtime

_MOST_HOMES = 32

_lock = threading.Lock()
_open: dict[Path, tuple[Runtime, int]] = {}


def if_open(home: Path) -> Runtime | None:
    runtime, environment = _open.get(home, (None, 0))
    return runtime if environment == _environment() and runtime and not runtime.outdated else None


def runtime_of(home: Path) -> Runtime:
    with _lock:
        if runtime := if_open(home):
            runtime.refresh()
            if not runtime.outdated:
                return runtime
        _close(home)
        if len(_open) >= _MOST_HOMES:
            _close(next(iter(_open)))
        runtime = Runtime(home)
        _open[home] = runtime, _environment()
        return runtime


def discard(home: Path) -> None:
    """The next hook opens the home afresh."""
    with _lock:
        _close(home)


def _close(home: Path) -> None:
    if home in _open:
        _open.pop(home)[0].close()


def _environment() -> int:
    """Settings and keys come from it too. Hermes's own variables change with each session."""
    return hash(frozenset(item for item in os.environ.items() if not item[0].startswith("HERMES_")))
