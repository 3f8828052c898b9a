"""Memspool as a memory provider of Hermes Agent.

Copies of `shim/` in users' homes call the two functions here, so their names are for ever.
"""

import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from memspool.config.installation import require_posix


def register(context: Any) -> None:
    """Give Hermes a new plugin as its memory provider."""
    require_posix()
    from memspool.hermes.plugin import MemspoolProvider

    context.register_memory_provider(MemspoolProvider())


def run_command(arguments: Sequence[str]) -> int:
    """Run `memspool` on the profile that Hermes is using, and return its exit code."""
    from hermes_constants import get_hermes_home

    environment = {**os.environ, "HERMES_HOME": str(get_hermes_home())}
    if sys.flags.isolated:  # Hermes's launcher is a bare Python, which has added the packages
        environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    command = [sys.executable, "-P", "-m", "memspool", *arguments]
    return subprocess.run(command, env=environment, check=False).returncode
