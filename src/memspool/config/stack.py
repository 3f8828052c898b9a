"""How processes find a home's local stack.

The supervisor holds `stack.lock` for as long as it lives, so the lock says whether a stack runs,
whatever became of old process ids. `stack.json` describes the stack, and `stack.stop` asks it to
stop. Nothing is ever signalled by a stored process id.
"""

import fcntl
import json
import os
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from memspool.config.files import read_text, try_lock
from memspool.config.profile import Profile, state_dir


@dataclass(frozen=True)
class StackInfo:
    """What a running stack publishes about itself."""

    home: str
    pid: int
    redis_socket: str | None
    route: str
    """The profile and journal that it serves."""
    started_at: float

    @property
    def transport(self) -> Literal["redis", "in-process"]:
        """How its workers learn of work."""
        return "redis" if self.redis_socket else "in-process"


class StackFiles:
    """The lock, description, stop request and log of one home's stack."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.directory = state_dir(home)
        self.lock = self.directory / "stack.lock"
        self.stop = self.directory / "stack.stop"
        self.log = self.directory / "stack.log"
        self._stamp = self.directory / "stack.keywords"
        self._info = self.directory / "stack.json"

    def running(self) -> bool:
        """Return whether a supervisor holds the lock."""
        try:
            descriptor = os.open(self.lock, os.O_RDONLY)
        except (FileNotFoundError, NotADirectoryError):
            return False
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough if a thread just forked
        except BlockingIOError:
            return True
        finally:
            os.close(descriptor)
        return False

    def claim(self, stamp: str = "") -> int | None:
        """Take the lock for a new stack, and return its descriptor. None if a stack has it.

        `stamp` is that of the keyword settings with which the stack will run.
        """
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.directory.mkdir(mode=0o700, exist_ok=True)
        descriptor = os.open(self.lock, os.O_RDWR | os.O_CREAT, 0o600)
        while not self.running():  # another process that is only looking holds it for an instant
            if try_lock(descriptor):
                self.stop.unlink(missing_ok=True)
                if stamp != self.stamp():
                    self._stamp.write_text(stamp)
                return descriptor
            time.sleep(0.001)
        os.close(descriptor)
        return None

    def stamp(self) -> str:
        """Return the stamp that the last stack was claimed with."""
        return read_text(self._stamp)

    def last_info(self) -> StackInfo | None:
        """Return what this home's last stack published. A copy from another home is ignored."""
        try:
            fields = json.loads(self._info.read_bytes())
            info = StackInfo(**{name: fields[name] for name in StackInfo.__annotations__})
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
            return None  # absent, or torn by a power cut: the next stack writes it anew
        return info if info.home == str(self.home) else None

    def info(self) -> StackInfo | None:
        """Return the running stack's description, if there is one."""
        return self.last_info() if self.running() else None

    def publish(self, info: StackInfo) -> None:
        """Write the stack's description for other processes to read."""
        draft = self._info.with_suffix(".new")
        draft.write_text(json.dumps(asdict(info)))
        draft.replace(self._info)

    def withdraw(self) -> None:
        """Delete the stack's description."""
        self._info.unlink(missing_ok=True)


def redis_url(profile: Profile) -> str | None:
    """Return the URL of the Redis that this profile uses right now, if any."""
    if profile.settings.redis_url:
        return profile.settings.redis_url
    info = StackFiles(profile.home).info()
    return f"unix://{info.redis_socket}" if info and info.redis_socket else None
