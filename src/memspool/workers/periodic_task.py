"""A thread that repeats one of a worker's duties, and knows how that is going."""

import logging
import threading
import time
from collections.abc import Callable

from memspool.errors import JournalBusy, JournalDamaged, JournalUnreachable, describe

log = logging.getLogger(__name__)

_STALLED_SECONDS = 120  # far beyond any wait for the journal or the broker


class PeriodicTask:
    def __init__(
        self,
        name: str,
        tick: Callable[[], None],
        seconds: float,
        after: threading.Event,
        until: threading.Event,
    ) -> None:
        self.name = name
        self.problem: str | None = None
        self.fault: str | None = None
        """The problem, unless it is the journal's own, which others can see for themselves."""
        self._began_at: float | None = None
        threading.Thread(target=self._run, args=(tick, seconds, after, until), daemon=True).start()

    @property
    def stalled(self) -> bool:
        began_at = self._began_at
        return began_at is not None and time.monotonic() - began_at > _STALLED_SECONDS

    def _run(
        self,
        tick: Callable[[], None],
        seconds: float,
        after: threading.Event,
        until: threading.Event,
    ) -> None:
        after.wait()
        while not until.is_set():
            self._began_at = time.monotonic()
            try:
                tick()
                self.problem = self.fault = None
            except Exception as error:  # noqa: BLE001 - the next round may well succeed
                if describe(error) != self.problem:
                    self.problem = describe(error)
                    log.error("The worker cannot keep up its duties: %s", self.problem)
                passing = isinstance(error, JournalBusy | JournalUnreachable | JournalDamaged)
                self.fault = None if passing else f"{self.name} fails: {self.problem}"
                until.wait(1)
            self._began_at = None
            time.sleep(seconds)
