"""The providers' own programs, as `tests/real/run` installs them."""

import os
import socket
from pathlib import Path

import pytest

_ROOT = os.environ.get("REAL_PROGRAMS")


def installed(name):
    """The directory of a program's own environment."""
    if not _ROOT or not Path(_ROOT, name, ".installed").exists():
        pytest.skip(f"needs {name}; tests/real/run installs it and runs these tests")
    return Path(_ROOT, name)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
