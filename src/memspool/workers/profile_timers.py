"""The background work of one profile in a worker, on timers that sleep while it is idle."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from memspool.ingest.outbox import Outbox
from memspool.journal import Database
from memspool.journal.queue.activity import Due
from memspool.tasks.context import ProfileContext
from memspool.tasks.listing import Lister
from memspool.workers.dispatcher import WorkerDispatcher
from memspool.workers.maintenance import Maintenance
from memspool.workers.meaning.server import MeaningServer
from memspool.workers.periodic_task import Health
from memspool.workers.sweep import Sweeper
from memspool.workers.timers import Timer, TimerPool, until_multiple_of

_FORWARD_SECONDS = 5.0
_MANY_PROFILES = 50
_LINGER_SECONDS = 1.0  # for which sweeps go on after the last sign of work

# What nothing announces is checked in turn. The more profiles a worker serves, the longer each
# waits for its turn, so that the cost stays the same. These are the seconds for each profile.
_FILES_SECONDS = 0.02
_STORES_SECONDS = 0.5
_INDEX_SECONDS = 0.5


@dataclass(frozen=True)
class SharedState:
    """What the timers of all of a worker's profiles have in common."""

    worker_id: str
    contexts: Mapping[str, ProfileContext]
    dispatcher: WorkerDispatcher
    meaning: MeaningServer
    sweep_seconds: float
    """The time between two sweeps of a profile that has work."""
    grace: float
    """How long a client's own notification may take to arrive."""
    scheduling: TimerPool
    maintenance: TimerPool
    copying: TimerPool
    indexing: TimerPool

    def spares(self, database: Database) -> bool:
        """Say whether a journal is one of so many files that its routine work is slowed."""
        return not database.shared and len(self.contexts) > _MANY_PROFILES


class ProfileTimers:
    """Sweeps, maintains, copies and indexes one profile, and forwards its home's spool."""

    def __init__(self, context: ProfileContext, shared: SharedState) -> None:
        self.context = context
        self._shared = shared
        self._sweeper = Sweeper(context, shared.dispatcher, shared.grace)
        self.maintenance = Maintenance(context, shared.worker_id, shared.dispatcher)
        self.indexer = shared.meaning.add(context)
        self._outbox = Outbox(context.database, context.profile, self._forwarded)
        self._busy_until = self._next_store_check = 0.0
        self._settings = context.profile, context.listens

        def add(
            pool: TimerPool, name: str, work: Callable[[], float | None], min_gap: float
        ) -> Timer:
            return pool.add(f"the {name} of {context.name}", work, min_gap=min_gap)

        self._sweeping = add(shared.scheduling, "sweep", self._sweep, shared.sweep_seconds)
        self.renewing = add(shared.maintenance, "leases", self.maintenance.renew_leases, 0.1)
        self._expiring = add(shared.maintenance, "expiry", self.maintenance.expire_requests, 1)
        self._forwarding = add(shared.copying, "spool", self._forward, 0.1)
        self._copying = add(shared.copying, "copying", Lister(context).tick, 0.25)
        self._indexing = add(shared.indexing, "indexing", self._index, 0.1)
        self._checking = add(shared.maintenance, "maintenance", self._check, 0.1)
        self.indexer.wake = self._indexing.wake
        self.essential = self._sweeping, self.renewing, self._checking
        """The timers without which nothing is delivered."""
        self.maintenance.watched += [timer.health for timer in self.essential]

    def watch(self, health: Health) -> None:
        """Have `status` show the faults of some work that this profile depends on."""
        self.maintenance.watched.append(health)

    def sweep_soon(self) -> None:
        """Sweep now, and go on doing so for a moment."""
        self._busy_until = time.monotonic() + _LINGER_SECONDS
        self._sweeping.wake()

    def index_soon(self) -> None:
        """Look for something to index."""
        self._indexing.wake()

    def check_soon(self) -> None:
        """Run the maintenance ahead of its turn."""
        self._checking.wake()

    def wake_for(self, due: Due) -> None:
        """Wake the timer for something that has fallen due."""
        if due.work == "sweep":
            self.sweep_soon()
        elif due.work == "expire":
            self._expiring.wake()
        elif due.provider == self.context.profile.settings.provider:
            self._copying.wake()

    def wind_down(self) -> bool:
        """Begin no more work, but keep the leases. Return whether all that was begun has ended."""
        timers = [self._sweeping, self._checking, self._expiring]
        timers += [self._forwarding, self._copying, self._indexing]
        for timer in timers:
            timer.cancel()
        self.indexer.stop()
        self.context.listens = False
        return not (self.context.leases or any(timer.running for timer in timers))

    def leave(self) -> None:
        """Hand the profile over to other workers, once it has wound down."""
        self.renewing.cancel()
        self.maintenance.leave()
        self.indexer.leave()

    def _sweep(self) -> float | None:
        self._sweeper.tick()
        return 0 if time.monotonic() < self._busy_until else None

    def _index(self) -> float:
        self.indexer.tick()
        # The watch on a file notices all that is added to it, so little is left for these turns.
        return self._turn(_INDEX_SECONDS) * (4 if self._shared.spares(self.context.database) else 1)

    def _forward(self) -> None:
        self._outbox.profile = self.context.profile
        self._outbox.forward(_FORWARD_SECONDS, gives_way=True)

    def _forwarded(self, *_: object) -> None:
        self.sweep_soon()

    def _check(self) -> float:
        """Follow the settings, the spool and the local stores."""
        context, now = self.context, time.monotonic()
        self.maintenance.tick()
        context.refresh()
        edited = context.profile is not self._settings[0]
        if edited or now >= self._next_store_check or now < self._busy_until:
            self.maintenance.keep_stores()
            self._next_store_check = now + self._turn(_STORES_SECONDS)
        if edited or context.listens != self._settings[1]:
            self._settings = context.profile, context.listens
            self._copying.wake()
            self._indexing.wake()
        if self._outbox.spool.exists():
            self._forwarding.wake()
        return until_multiple_of(max(self._turn(_FILES_SECONDS), 0.2))

    def _turn(self, seconds_each: float) -> float:
        return seconds_each * len(self._shared.contexts)
