"""The loop that keeps background work going in a worker and in Flower."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from memspool.errors import JournalBusy, JournalDamaged, JournalUnreachable, describe

log = logging.getLogger(__name__)

_STALLED_SECONDS = 120  # far beyond any wait for the journal or the broker


@dataclass
class PeriodicTask:
    """A thread that calls `tick` every few `seconds`, and waits a second more after an error."""

    name: str
    tick: Callable[[], None]
    seconds: float
    after: threading.Event | None = None
    until: threading.Event | None = None

    def __post_init__(self) -> None:
        self.problem: str | None = None
        self.fault: str | None = None
        """The problem, unless it is the journal's own, which others can see for themselves."""
        self._began_at: float | None = None
        threading.Thread(target=self._run, daemon=True).start()

    @property
    def stalled(self) -> bool:
        """Whether the current call has run for so long that it must be stuck."""
        began_at = self._began_at
        return began_at is not None and time.monotonic() - began_at > _STALLED_SECONDS

    def _run(self) -> None:
        if self.after:
            self.after.wait()
        until = self.until or threading.Event()
        while not until.is_set():
            self._began_at = time.monotonic()
            try:
                self.tick()
                self.problem = self.fault = None
            except Exception as error:  # noqa: BLE001 - the next round may well succeed
                if describe(error) != self.problem:
                    self.problem = describe(error)
                    log.error("Retrying %s, which failed: %s", self.name, self.problem)
                visible = isinstance(error, JournalBusy | JournalUnreachable | JournalDamaged)
                self.fault = None if visible else f"{self.name} fails: {self.problem}"
                until.wait(1)
            self._began_at = None
            time.sleep(self.seconds)
