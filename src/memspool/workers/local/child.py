"""A process that the supervisor keeps running."""

import logging
import subprocess
import time
from collections.abc import Sequence

log = logging.getLogger(__name__)

_STABLE_SECONDS = 10
_LONGEST_PAUSE = 10.0


class Child:
    def __init__(self, name: str, command: Sequence[str]) -> None:
        self._name = name
        self._command = command
        self._process: subprocess.Popen[bytes] | None = None
        self._started_at = self._start_at = self._pause = 0.0

    @property
    def alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def keep_running(self) -> None:
        """Start it if it is not running. One that keeps dying young is started ever less often."""
        now = time.monotonic()
        if self._process is not None and not self.alive:
            log.warning("%s exited with code %s", self._name, self._process.returncode)
            if now - self._started_at > _STABLE_SECONDS:
                self._pause = 0
            self._start_at = now + self._pause
            self._pause = min(self._pause * 2 or 0.1, _LONGEST_PAUSE)
            self.stop(0)
        if self._process is None and now >= self._start_at:
            # The pipe closes when this process dies, however it dies, and a worker watches it.
            self._process = subprocess.Popen(
                self._command, stdin=subprocess.PIPE, start_new_session=True
            )
            self._started_at = now

    def stop(self, timeout: float) -> None:
        process, self._process = self._process, None
        if process is None:
            return
        with process:
            process.terminate()
            try:
                process.wait(timeout)
            except subprocess.TimeoutExpired:
                process.kill()
