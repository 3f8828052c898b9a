"""Starts a provider's local server: detached, and once across the threads and workers of a home.

A shell waits on the server, holds `NAME.running` locked for as long as it lives, and notes its exit
code. So any worker can tell a server that is still starting from one that has died.
"""

import fcntl
import hashlib
import json
import os
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from memspool.config.files import privately, try_lock
from memspool.config.profile import state_dir
from memspool.providers.outcomes import Misconfigured, ProviderError, Starting, Unavailable

_STABLE_SECONDS = 300.0
_FIRST_PAUSE = 3.0
_LONGEST_PAUSE = 300.0
_LARGEST_LOG = 5 * 1024 * 1024
# The lock comes in as stdin. The outer shell exits at once, which leaves the worker no zombie.
_WATCH = """
exec 9<&0 </dev/null; base=$1; shift
( "$@" 9<&- & echo $! >"$base.pid"; wait $!; echo $? >"$base.exit"; /bin/rm -f "$base.pid" ) &
"""


@dataclass(frozen=True)
class _Run:
    recipe: str = ""
    """A digest of the command and its settings. New ones are tried without a pause."""
    started_at: float = 0
    deaths: int = 0
    """How many runs in a row have exited soon after their start."""
    retry_at: float | None = None


class Daemon:
    """A local server, tracked by `NAME.log`, `NAME.pid` and other files in the state directory."""

    def __init__(self, home: Path, name: str, *, start_seconds: float = 180) -> None:
        self._name = name
        self._base = state_dir(home) / name
        self._start_seconds = start_seconds
        self.log = self._file("log")

    def start(
        self, command: Sequence[str], settings: Mapping[str, str] | None = None
    ) -> ProviderError:
        """Start a server that does not answer, without waiting, and return the error to raise.

        The command must stay in the foreground. `settings` are added to its environment.
        """
        try:
            self._base.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._open("guard") as guard, self._open("running") as running:
                fcntl.flock(guard, fcntl.LOCK_EX)
                if not try_lock(running.fileno()):
                    return self._not_ready(self._last_run())
                return self._start_unless_pausing(command, settings or {}, running)
        except OSError as error:
            return Misconfigured(
                f"{self._name} cannot be started from {self._base.parent}: {error.strerror}"
            )

    def _start_unless_pausing(
        self, command: Sequence[str], settings: Mapping[str, str], running: BinaryIO
    ) -> ProviderError:
        recipe = hashlib.sha256(json.dumps([*command, *sorted(settings.items())]).encode())
        last, now = self._last_run(), time.time()
        deaths = 0
        if last.recipe == recipe.hexdigest() and (code := self._early_exit_code(last)):
            if last.retry_at is None:
                pause = min(_FIRST_PAUSE * 2 ** min(last.deaths, 16), _LONGEST_PAUSE)
                last = replace(last, deaths=last.deaths + 1, retry_at=now + pause)
                self._save(last)
            if 0 < (last.retry_at or 0) - now <= _LONGEST_PAUSE:
                return Misconfigured(
                    f"{self._name} exited with code {code} soon after it was started; "
                    f"{self.log} says why. It will be started again"
                )
            deaths = last.deaths
        run = _Run(recipe.hexdigest(), now, deaths)
        self._save(run)
        self._spawn(command, settings, running)
        return self._not_ready(run)

    def _early_exit_code(self, run: _Run) -> str | None:
        """Return the exit code of a short run, or None, also if the machine was switched off."""
        path = self._file("exit")
        if not path.exists() or path.stat().st_mtime - run.started_at > _STABLE_SECONDS:
            return None
        return path.read_text().strip()

    def _spawn(self, command: Sequence[str], settings: Mapping[str, str], lock: BinaryIO) -> None:
        self._file("exit").unlink(missing_ok=True)
        if self.log.exists() and self.log.stat().st_size > _LARGEST_LOG:
            self.log.replace(self._file("log.1"))
        # The server has an environment of its own, where the worker's modules would do harm.
        inherited = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONHOME")}
        with self._open("log") as log:
            subprocess.run(
                ["/bin/sh", "-c", _WATCH, "sh", str(self._base), *command],
                stdin=lock,
                stdout=log,
                stderr=log,
                cwd=self._base.parent.parent,
                env={**inherited, **settings},
                start_new_session=True,
                check=False,
            )

    def _not_ready(self, run: _Run) -> Unavailable:
        if time.time() - run.started_at > self._start_seconds:
            return Unavailable(
                f"{self._name} is running but does not answer; see {self.log}, "
                f"or end the process named in {self._file('pid')}"
            )
        again = ", as it died before" if run.deaths else ""
        return Starting(f"{self._name} is starting{again}; its log is {self.log}")

    def _last_run(self) -> _Run:
        try:
            return _Run(**json.loads(self._file("json").read_text()))
        except (FileNotFoundError, ValueError, TypeError):  # never started, or cut off by a crash
            return _Run()

    def _save(self, run: _Run) -> None:
        with self._open("json") as file:
            file.truncate(0)
            file.write(json.dumps(vars(run)).encode())

    def _open(self, suffix: str) -> BinaryIO:
        return open(self._file(suffix), "a+b", opener=privately)

    def _file(self, suffix: str) -> Path:
        return Path(f"{self._base}.{suffix}")


def is_stopped(host: str, port: int) -> bool:
    """Say whether nothing listens on this port. A server that is slow to accept is not stopped."""
    try:
        socket.create_connection((host, port), timeout=2).close()
    except OSError as error:
        return not isinstance(error, TimeoutError)
    return False
