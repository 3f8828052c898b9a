"""A loop for background work in a thread of its own, and the record of how such work is going."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from memspool.errors import JournalBusy, JournalDamaged, JournalUnreachable, describe

log = logging.getLogger(__name__)

_STALLED_SECONDS = 120  # far beyond any wait for the journal or the broker


class Health:
    """How a piece of recurring work is going."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.problem: str | None = None
        """Why its last run failed."""
        self.fault: str | None = None
        """The problem, unless it is the journal's own, which others can see for themselves."""
        self._began_at: float | None = None

    @property
    def stalled(self) -> bool:
        """Whether the current run has taken so long that it must be stuck."""
        began_at = self._began_at
        return began_at is not None and time.monotonic() - began_at > _STALLED_SECONDS

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Record one run. An error is kept in `problem`, and logged if it is a new one."""
        self._began_at = time.monotonic()
        try:
            yield
            self.problem = self.fault = None
        except (Exception, SystemExit) as error:  # noqa: BLE001 - the next run may well succeed
            if describe(error) != self.problem:
                self.problem = describe(error)
                log.error("Retrying %s, which failed: %s", self.name, self.problem)
            visible = isinstance(error, JournalBusy | JournalUnreachable | JournalDamaged)
            self.fault = None if visible else f"{self.name} fails: {self.problem}"
        self._began_at = None


@dataclass
class PeriodicTask:
    """A thread that calls `tick` every few `seconds`, and waits a second more after an error."""

    name: str
    tick: Callable[[], None]
    seconds: float
    until: threading.Event | None = None

    def __post_init__(self) -> None:
        self.health = Health(self.name)
        self.thread = threading.Thread(target=self._run, daemon=True)
        self.thread.start()

    def _run(self) -> None:
        until = self.until or threading.Event()
        while not until.is_set():
            with self.health.recording():
                self.tick()
            if self.health.problem:
                until.wait(1)
            time.sleep(self.seconds)
