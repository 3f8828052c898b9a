"""A worker process: Celery's consumer on the main thread, with the sweeper and upkeep beside it."""

import logging
import os
import signal
import socket
import threading
import uuid
from collections.abc import Sequence
from typing import Any

from celery import bootsteps, signals
from celery.app.trace import setup_worker_optimizations
from celery.worker import state

from memspool.config.profile import Profile
from memspool.config.settings import NO_PROVIDER
from memspool.errors import JournalError, SettingsError
from memspool.events import Kind
from memspool.journal.queue import stalls
from memspool.providers.outcomes import ProviderError
from memspool.tasks.app import Tasks
from memspool.tasks.broker import Notification, fault_of
from memspool.tasks.context import ProfileContext
from memspool.workers import celery_internals
from memspool.workers.celery_internals import SESSION_SLOTS, Lanes, PromptEvents
from memspool.workers.dispatcher import WorkerDispatcher
from memspool.workers.maintenance import Maintenance
from memspool.workers.periodic_task import PeriodicTask
from memspool.workers.scheduler import Scheduler

log = logging.getLogger(__name__)

STOP_SECONDS = 5.0
"""How long a call in flight may delay the exit. After that it is settled as a lost reply."""


class Worker:
    """At most one to a process, as Celery and Kombu keep global state."""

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
        self._stopped = threading.Event()
        self._consuming = threading.Event()
        self._connected = False
        self._periodic_tasks: list[PeriodicTask] = []

    def run(self) -> bool:
        """Work until told to stop. False if changed settings call for a new worker."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self.stop())
        for context in self.contexts.values():
            _warm_up(context)
        controller = self._controller()
        tick, grace = (0.05, 0.05) if self._redis_url else (0.02, 0.0)
        for context, maintenance in zip(self.contexts.values(), self._maintenance, strict=True):
            sweep = Scheduler(context, self._dispatcher, grace).tick
            maintenance.scheduler = PeriodicTask(
                f"the sweeper of {context.name}", sweep, tick, self._consuming, self._stopping
            )
            self._periodic_tasks += [
                maintenance.scheduler,
                PeriodicTask(
                    f"the upkeep of {context.name}",
                    maintenance.tick,
                    0.1,
                    self._consuming,
                    self._stopped,
                ),
            ]
        threading.Thread(target=self._watch, daemon=True).start()
        try:
            controller.start()
        finally:
            self._stopped.set()
            self._leave()
        return not self._outdated()

    def liveness(self) -> list[str]:
        """What only a restart would mend. An outage of PostgreSQL or Redis is no such thing."""
        return [
            f"{periodic_task.name} has stalled"
            for periodic_task in self._periodic_tasks
            if periodic_task.stalled
        ]

    def readiness(self) -> list[str]:
        """What keeps it from delivering just now."""
        problems = [
            *self.liveness(),
            *(
                periodic_task.problem
                for periodic_task in self._periodic_tasks
                if periodic_task.problem
            ),
        ]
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
        self._stopping.set()
        state.should_stop = 0  # the exit code with which Celery's loop ends

    def _controller(self) -> Any:
        for name in [name for name in os.environ if name.startswith("CELERY_")]:
            del os.environ[name]  # they are another application's, and would beat our settings
        app = Tasks(self.contexts, self._dispatcher, self._stopping).build_app(self._redis_url)
        app.steps["consumer"].add(self._on_connection())
        if self._redis_url:
            app.steps["consumer"].add(PromptEvents)
        signals.task_received.connect(self._on_received, weak=False)
        hostname = f"memspool-{self._id}@{socket.gethostname()}"
        setup_worker_optimizations(app, hostname)  # which is also how pool threads find the app
        return app.WorkController(
            hostname=hostname,
            queues=[
                self._dispatcher.queue,
                *sorted(celery_internals.wanted(self.contexts.values())),
            ],
            pool_cls=Lanes,
            concurrency=SESSION_SLOTS,
            without_mingle=True,
            without_gossip=True,
            without_heartbeat=self._redis_url is None,
        )

    def _on_connection(self) -> type:
        worker = self
        queues = celery_internals.Subscriptions(self.contexts.values())

        class Connected(bootsteps.StartStopStep):  # type: ignore[misc]
            requires = ("celery.worker.consumer.tasks:Tasks",)

            def start(self, consumer: Any) -> None:
                worker._dispatcher.reconnected()
                if worker._redis_url:
                    queues.follow(consumer)
                worker._connected = True
                worker._consuming.set()
                transport = "Redis" if worker._redis_url else "the in-process transport"
                names = ", ".join(context.name for context in worker.contexts.values())
                log.info("The worker serves %s on %s", names, transport)

            def stop(self, consumer: Any) -> None:
                queues.stop()
                worker._connected = False

        return Connected

    def _on_received(self, request: Any, **_: Any) -> None:
        self._dispatcher.received(
            Notification(Kind(request.name.removeprefix("memspool.")), **request.kwargs)
        )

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
        return any(
            context.outdated or context.database.superseded for context in self.contexts.values()
        )

    def _leave(self) -> None:
        try:
            for maintenance in self._maintenance:
                maintenance.leave()
        except JournalError as error:
            log.warning("Could not sign off: %s", error)


def _journal_problems(context: ProfileContext) -> list[str]:
    """Damage, and streams that cannot move for a reason other than the provider."""
    try:
        context.database.verify()
        with context.database.short_timeouts(), context.database.read() as tx:
            return [f"{context.name}: {problem}" for problem in stalls.problems(tx, context.name)]
    except JournalError as error:
        return [str(error)]


def _warm_up(context: ProfileContext) -> None:
    """Pay for imports now, not during the first recall."""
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
