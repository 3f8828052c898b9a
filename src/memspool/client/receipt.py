"""`Receipt`: what a write returns, with which to follow it to the provider."""

import asyncio
import time
from dataclasses import dataclass, field

from memspool.errors import JournalBusy, JournalUnreachable
from memspool.ingest import arguments
from memspool.ingest.runtime import Runtime
from memspool.journal.records import inbox
from memspool.results import WriteState

SKIPPED = "skipped"
"""The id of a write that stored nothing."""

_FINAL = ("delivered", "dead", "discarded", "skipped")


@dataclass(frozen=True)
class Receipt:
    """A write that has been accepted. `Client.receipt` finds it again by its `id`, for 90 days."""

    id: str
    _runtime: Runtime = field(repr=False, compare=False)

    @property
    def state(self) -> WriteState:
        """How far the write has come. Each use asks the journal."""
        runtime = self._runtime
        if self.id == SKIPPED:
            return "skipped"
        if spooled := runtime.spool.state_of(self.id):
            return spooled
        with runtime.database.read() as tx:
            return inbox.state_of(tx, runtime.profile.name, self.id)

    def wait(self, timeout: float = 30) -> bool:
        """Wait until the provider has the write. Return False if time is up, or it never will."""
        started = time.monotonic()
        deadline = started + arguments.seconds(timeout, "timeout")
        while (outcome := self._outcome(deadline)) is None:
            time.sleep(_pause(started, deadline))
        return outcome

    async def state_async(self) -> WriteState:
        """Return `state` without blocking the event loop."""
        return await asyncio.to_thread(lambda: self.state)

    async def wait_async(self, timeout: float = 30) -> bool:
        """Do `wait` without blocking the event loop, or holding a thread between its looks."""
        started = time.monotonic()
        deadline = started + arguments.seconds(timeout, "timeout")
        while (outcome := await asyncio.to_thread(self._outcome, deadline)) is None:
            await asyncio.sleep(_pause(started, deadline))
        return outcome

    def _outcome(self, deadline: float) -> bool | None:
        """Look once. Return what `wait` returns, or None if it is worth waiting longer."""
        try:
            if (state := self.state) in _FINAL:
                return state == "delivered"
        except (JournalBusy, JournalUnreachable):
            if time.monotonic() >= deadline:
                raise
        if time.monotonic() >= deadline:
            return False
        self._runtime.find_worker()
        return None


def _pause(started: float, deadline: float) -> float:
    now = time.monotonic()
    return max(0, min(0.005 + (now - started) / 10, 0.25, deadline - now))
