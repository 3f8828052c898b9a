"""Decides when a worker does what, for all the profiles that it serves.

An idle profile has no thread and no query of its own. A `JournalWatch` learns which profiles of a
journal have something due, and wakes their `ProfileTimers`. The timers run in four `TimerPool`s,
so that a backlog of one kind, such as indexing, delays no other kind.
"""

import logging
import threading
from collections.abc import Iterator

from memspool.config.settings import NO_PROVIDER
from memspool.errors import JournalError, describe
from memspool.tasks.context import ProfileContext
from memspool.workers.dispatcher import WorkerDispatcher
from memspool.workers.journal_watch import JournalWatch
from memspool.workers.meaning.server import MeaningServer
from memspool.workers.periodic_task import Health, PeriodicTask
from memspool.workers.profile_timers import ProfileTimers, SharedState
from memspool.workers.timers import Timer, TimerPool

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.05


class Scheduler:
    """A worker's background work. Profiles may be added and removed while it runs."""

    def __init__(
        self,
        worker_id: str,
        dispatcher: WorkerDispatcher,
        stopping: threading.Event,
        *,
        has_redis: bool,
    ) -> None:
        """Once `stopping` is set, only the leases and the heartbeat are kept up, until `leave`."""
        self.contexts: dict[str, ProfileContext] = {}
        """The profiles by route, from `add` until their last task has ended after `remove`."""
        self._left = threading.Event()
        self._lock = threading.Lock()
        self._profiles: dict[str, ProfileTimers] = {}
        self._watches: dict[str, JournalWatch] = {}
        self._changes: dict[str, Timer] = {}
        """For each profile that is on its way in or out, the timer that sees to it."""
        self._removed: set[ProfileContext] = set()
        self._loop: PeriodicTask | None = None
        self._shared = SharedState(
            worker_id,
            self.contexts,
            dispatcher,
            MeaningServer(stopping),
            sweep_seconds=0.05 if has_redis else 0.02,
            grace=0.05 if has_redis else 0.0,
            scheduling=TimerPool(until=stopping),
            maintenance=TimerPool(until=self._left),
            copying=TimerPool(until=stopping),
            indexing=TimerPool(until=stopping),
        )

    def start(self) -> None:
        """Begin, unless it has already."""
        self._loop = self._loop or PeriodicTask(
            "the scheduler", self._tick, _TICK_SECONDS, until=self._left
        )

    def add(self, context: ProfileContext) -> None:
        """Serve a profile, as soon as its provider has been loaded."""
        context.listens = False
        with self._lock:
            self.contexts[context.route] = context
            self._changes[context.route] = self._shared.scheduling.add(
                f"the start of {context.name}", lambda: self._take_up(context)
            )

    def remove(self, context: ProfileContext) -> None:
        """Stop serving a profile, and close it once its tasks have ended. This may be repeated."""
        with self._lock:
            starting = self._changes.get(context.route)
            if context.route not in self.contexts or context in self._removed:
                return
            self._removed.add(context)
            if starting:
                starting.cancel()
            self._changes[context.route] = self._shared.scheduling.add(
                f"the removal of {context.name}", lambda: self._let_go(context, starting)
            )

    def wake(self, route: str) -> None:
        """Sweep a profile now. Any thread may call this."""
        if profile := self._profiles.get(route):
            profile.sweep_soon()

    def by_journal(self) -> list[list[ProfileContext]]:
        """Group the profiles that share a journal."""
        groups: dict[str, list[ProfileContext]] = {}
        for context in list(self.contexts.values()):
            groups.setdefault(_journal_of(context), []).append(context)
        return list(groups.values())

    def health(self) -> Iterator[Health]:
        """Yield how each piece of work is going without which nothing is delivered."""
        with self._lock:
            timers = [*self._changes.values()]
            timers += [timer for profile in self._profiles.values() for timer in profile.essential]
            timers += [timer for watch in self._watches.values() for timer in watch.timers]
        yield from (work.health for work in (self._loop, *timers) if work)

    def leave(self) -> None:
        """Hand everything over to other workers. One journal's outage does not stop the rest."""
        self._left.set()
        self._shared.meaning.close()
        with self._lock:
            watches = list(self._watches.values())
        for watch in watches:
            try:
                watch.leave()
            except JournalError as error:
                log.warning("Could not release the leases and remove the heartbeat: %s", error)

    def _tick(self) -> None:
        shared = self._shared
        for route in {notification.route for notification in shared.dispatcher.outstanding()}:
            self.wake(route)
        for profile in list(self._profiles.values()):
            if profile.context.leases:
                profile.renewing.wake()
        for pool in (shared.scheduling, shared.maintenance, shared.copying, shared.indexing):
            pool.add_thread_if_late()

    def _take_up(self, context: ProfileContext) -> None:
        _warm_up(context)
        with self._lock:
            if context in self._removed:
                return
            del self._changes[context.route]
            profile = self._profiles[context.route] = ProfileTimers(context, self._shared)
            if (watch := self._watches.get(key := _journal_of(context))) is None:
                watch = self._watches[key] = JournalWatch(context, self._shared)
            watch.add(profile)

    def _let_go(self, context: ProfileContext, starting: Timer | None) -> float | None:
        profile = self._profiles.get(context.route)
        ended = profile.wind_down() if profile else not (starting and starting.running)
        if not ended or any(
            n.route == context.route for n in self._shared.dispatcher.outstanding()
        ):
            return 0.2
        if profile and (watch := self._watches.get(key := _journal_of(context))):
            with self._lock:
                watch.profiles.pop(context.name, None)
                if not watch.profiles:
                    self._watches.pop(key).cancel()
        try:
            if profile:
                profile.leave()
        except JournalError as error:  # it may well have gone with the profile's home
            log.info("The heartbeat of %s is left to expire: %s", context.name, error)
        context.close()
        with self._lock:
            self._shared.meaning.remove(context)
            self._removed.discard(context)
            self._profiles.pop(context.route, None)
            del self._changes[context.route], self.contexts[context.route]
        log.info("The worker no longer serves %s", context.name)
        return None


def _journal_of(context: ProfileContext) -> str:
    """Name what a profile shares with others. Each opens a SQLite file for itself."""
    return context.profile.postgres_url or context.route


def _warm_up(context: ProfileContext) -> None:
    """Load the provider now, so that the first recall does not wait for imports."""
    context.refresh()
    context.keep_stores()
    name = context.profile.settings.provider
    try:
        if name != NO_PROVIDER and context.listens:
            with context.adapter(name):
                return
    except Exception as error:  # noqa: BLE001 - each use of the provider records it too
        log.warning("%s", describe(error))
