"""Starts and stops a home's local stack, which runs in processes of its own."""

import os
import subprocess
import sys
import time
from pathlib import Path

from memspool.config.files import privately, read_env
from memspool.config.keywords import INNER_HOMES
from memspool.config.profile import Profile, resolve_home
from memspool.config.stack import StackFiles
from memspool.errors import MemspoolError

_STOP_SECONDS = 30


def start(profile: Profile) -> bool:
    """Start the stack without waiting for it. Return False if one runs already."""
    files = StackFiles(profile.home)
    try:
        # The lock is taken here and inherited, so a second starter sees a stack from this moment.
        lock = files.claim(profile.files.keywords.stamp)
        if lock is None:
            return False
        try:
            _spawn(profile, files, lock)
        finally:
            os.close(lock)
    except OSError as error:
        raise MemspoolError(
            f"the stack in {files.directory} cannot start: {error.strerror}"
        ) from None
    return True


def stop(home: Path) -> bool:
    """Stop a home's stack and those of its inner homes. Return False if none was running."""
    stopped = [stop_one(each) for each in (home, *home.glob(f"{INNER_HOMES}/*"))]
    return any(stopped)


def stop_one(home: Path) -> bool:
    """Ask one stack to stop, and wait until it has. Return False if it was not running."""
    files = StackFiles(home)
    deadline = time.monotonic() + _STOP_SECONDS
    was_running = False
    while files.running():
        was_running = True
        if time.monotonic() > deadline:
            raise MemspoolError(f"the stack did not stop within {_STOP_SECONDS} s; see {files.log}")
        files.stop.touch()
        time.sleep(0.05)
    if was_running:
        files.stop.unlink(missing_ok=True)  # restored from a backup, it would stop a later stack
    return was_running


def _spawn(profile: Profile, files: StackFiles, lock: int) -> None:
    command = [sys.executable, "-P", "-m", "memspool.workers", "stack", str(files.home), str(lock)]
    with open(files.log, "ab", opener=privately) as log:
        # The shell exits at once, so the stack is no child of the agent's and leaves it no zombie.
        subprocess.run(
            ["/bin/sh", "-c", '"$@" &', "sh", *command],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            env=_environment(profile),
            pass_fds=[lock],
            start_new_session=True,
            check=False,
        )


def _environment(profile: Profile) -> dict[str, str]:
    """Return this process's variables, less those that it loaded from a home's `.env`.

    The stack reads its own `.env` afresh. An inherited copy would go stale, or be another home's.
    """
    loaded = {*profile.files.env.items(), *read_env(resolve_home() / ".env").items()}
    variables = {
        name: value
        for name, value in os.environ.items()
        if (name, value) not in loaded or name in ("PATH", "HOME", "PYTHONPATH")
    }
    if "PYTHONPATH" in variables:
        entries = variables["PYTHONPATH"].split(os.pathsep)
        variables["PYTHONPATH"] = os.pathsep.join(str(Path(entry).absolute()) for entry in entries)
    if sys.flags.isolated:  # the host has added its packages to the path itself
        variables["PYTHONPATH"] = os.pathsep.join(sys.path)
    return variables | profile.files.keywords.variable(profile.home)
