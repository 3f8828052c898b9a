"""The worker process: Celery's consumer, with threads for scheduling and maintenance."""

import gc
import logging
import os
import signal
import threading
import uuid
from collections.abc import Sequence
from functools import partial

from memspool.config.profile import Profile
from memspool.config.settings import NO_PROVIDER
from memspool.errors import JournalError, SettingsError
from memspool.journal.queue import stalls
from memspool.providers.outcomes import ProviderError
from memspool.tasks.app import Tasks
from memspool.tasks.broker import fault_of
from memspool.tasks.context import ProfileContext
from memspool.tasks.listing import Lister
from memspool.workers.celery_internals import build_controller, request_stop
from memspool.workers.dispatcher import WorkerDispatcher
from memspool.workers.maintenance import Maintenance
from memspool.workers.meaning.server import MeaningServer
from memspool.workers.periodic_task import PeriodicTask
from memspool.workers.sweep import Sweeper

log = logging.getLogger(__name__)

STOP_SECONDS = 5.0
"""How long a call in flight may delay the exit. After that it is settled as a lost reply."""


class Worker:
    """Serves one or more profiles. A process can hold only one, as Celery keeps global state."""

    def __init__(self, profiles: Sequence[Profile], redis_url: str | None) -> None:
        self._id = uuid.uuid4().hex[:12]
        self._redis_url = redis_url
        self.contexts = {context.route: context for context in map(ProfileContext, profiles)}
        if len(self.contexts) < len(profiles):
            raise SettingsError(
                "two of these homes share a journal and a profile name; set `profile` in each"
            )
        self._dispatcher = WorkerDispatcher(redis_url, f"memspool.worker.{self._id}")
        self._maintenance = [
            Maintenance(context, self._id, self._dispatcher) for context in self.contexts.values()
        ]
        self._stopping = threading.Event()
        self._meaning = MeaningServer(self.contexts, self._stopping)
        self._stopped = threading.Event()
        self._consuming = threading.Event()
        self._connected = False
        self._periodic_tasks: list[PeriodicTask] = []

    def run(self) -> bool:
        """Work until stopped. Return False if changed settings call for a new worker."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self.stop())
        for context in self.contexts.values():
            _warm_up(context)
        tasks = Tasks(self.contexts, self._dispatcher, self._stopping)
        controller = build_controller(
            tasks, self._dispatcher, self._id, self._redis_url, self._on_connection
        )
        seconds, grace = (0.05, 0.05) if self._redis_url else (0.02, 0.0)
        for context, maintenance in zip(self.contexts.values(), self._maintenance, strict=True):
            sweep, name = Sweeper(context, self._dispatcher, grace).tick, context.name
            start = partial(PeriodicTask, after=self._consuming, until=self._stopped)
            scheduling = start(f"the scheduler of {name}", sweep, seconds, until=self._stopping)
            maintenance.scheduler = scheduling
            maintaining = start(f"the maintenance of {name}", maintenance.tick, 0.1)
            self._periodic_tasks += [scheduling, maintaining]
            # Not among those, as a slow provider is no reason to restart the worker.
            start(f"the copying of {name}", Lister(context).tick, 0.25, until=self._stopping)
        self._meaning.start(after=self._consuming)
        gc.freeze()  # or each collection would walk all that the imports have made
        threading.Thread(target=self._watch, daemon=True).start()
        try:
            controller.start()
        finally:
            self._stopped.set()
            self._leave()
        return not self._outdated()

    def liveness(self) -> list[str]:
        """List the problems that only a restart would fix. A server's outage is not one."""
        return [f"{task.name} has stalled" for task in self._periodic_tasks if task.stalled]

    def readiness(self) -> list[str]:
        """List the problems that keep the worker from delivering now."""
        problems = self.liveness() + [task.problem for task in self._periodic_tasks if task.problem]
        for context in self.contexts.values():
            problems += _journal_problems(context)
            problems += filter(None, [self._dispatcher.fault(context.route)])
        if self._stopping.is_set():
            problems.append("the worker is stopping")
        # A frozen Redis leaves the consumer's connection open.
        elif not self._connected or (self._redis_url and fault_of(self._redis_url, 2)):
            problems.append("the worker is not connected to its broker")
        return list(dict.fromkeys(problems))

    def stop(self) -> None:
        """Ask the worker to stop, without waiting for it."""
        self._stopping.set()
        request_stop()

    def _on_connection(self, connected: bool) -> None:
        self._connected = connected
        if connected:
            self._consuming.set()
            transport = "Redis" if self._redis_url else "the in-process transport"
            names = ", ".join(context.name for context in self.contexts.values())
            log.info("The worker serves %s on %s", names, transport)

    def _watch(self) -> None:
        while not self._stopping.wait(0.5):
            if self._outdated():
                log.warning("Stopping, as the journal, profile or redis_url has changed")
                self.stop()
        log.info("Stopping")
        if not self._stopped.wait(STOP_SECONDS):
            log.warning("Leaving calls in flight; the next worker will settle them")
            self._leave()
            os._exit(self._outdated())  # threads that are stuck in a call cannot be ended otherwise

    def _outdated(self) -> bool:
        return any(each.outdated or each.database.superseded for each in self.contexts.values())

    def _leave(self) -> None:
        try:
            for maintenance in self._maintenance:
                maintenance.leave()
            self._meaning.leave()
        except JournalError as error:
            log.warning("Could not release the leases and remove the heartbeat: %s", error)


def _journal_problems(context: ProfileContext) -> list[str]:
    """List damage, and streams that cannot move for a reason other than the provider."""
    try:
        context.database.verify()
        with context.database.short_timeouts(), context.database.read() as tx:
            return [f"{context.name}: {problem}" for problem in stalls.problems(tx, context.name)]
    except JournalError as error:
        return [str(error)]


def _warm_up(context: ProfileContext) -> None:
    """Load the provider now, so that the first recall does not wait for imports."""
    context.refresh()
    context.cache.redis_answers()
    context.keep_stores()
    name = context.profile.settings.provider
    try:
        if name != NO_PROVIDER and context.listens:
            with context.adapter(name):
                return
    except ProviderError as error:
        log.warning("%s", error)
