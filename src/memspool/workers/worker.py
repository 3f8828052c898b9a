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
from memspool.tasks.broker import Ring, fault_of
from memspool.tasks.context import Site
from memspool.workers import subscriptions
from memspool.workers.dispatcher import WorkerBell
from memspool.workers.duty import Duty
from memspool.workers.maintenance import Upkeep
from memspool.workers.pool import SESSION_SLOTS, Lanes, PromptEvents
from memspool.workers.scheduler import Sweeper

log = logging.getLogger(__name__)

STOP_SECONDS = 5.0
"""How long a call in flight may delay the exit. After that it is settled as a lost reply."""


class Worker:
    """At most one to a process, as Celery and Kombu keep global state."""

    def __init__(self, profiles: Sequence[Profile], redis_url: str | None) -> None:
        self._id = uuid.uuid4().hex[:12]
        self._redis_url = redis_url
        self.sites = {site.route: site for site in map(Site, profiles)}
        if len(self.sites) < len(profiles):
            raise SettingsError(
                "two of these homes share a journal and a profile name; set `profile` in each"
            )
        self._bell = WorkerBell(redis_url, f"memspool.worker.{self._id}")
        self._upkeep = [Upkeep(site, self._id, self._bell) for site in self.sites.values()]
        self._stopping = threading.Event()
        self._stopped = threading.Event()
        self._consuming = threading.Event()
        self._connected = False
        self._duties: list[Duty] = []

    def run(self) -> bool:
        """Work until told to stop. False if changed settings call for a new worker."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self.stop())
        for site in self.sites.values():
            _warm_up(site)
        controller = self._controller()
        tick, grace = (0.05, 0.05) if self._redis_url else (0.02, 0.0)
        for site, upkeep in zip(self.sites.values(), self._upkeep, strict=True):
            sweep = Sweeper(site, self._bell, grace).tick
            upkeep.sweeper = Duty(
                f"the sweeper of {site.name}", sweep, tick, self._consuming, self._stopping
            )
            self._duties += [
                upkeep.sweeper,
                Duty(
                    f"the upkeep of {site.name}", upkeep.tick, 0.1, self._consuming, self._stopped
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
        return [f"{duty.name} has stalled" for duty in self._duties if duty.stalled]

    def readiness(self) -> list[str]:
        """What keeps it from delivering just now."""
        problems = [*self.liveness(), *(duty.problem for duty in self._duties if duty.problem)]
        for site in self.sites.values():
            problems += _journal_problems(site)
            problems += filter(None, [self._bell.fault(site.route)])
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
        app = Tasks(self.sites, self._bell, self._stopping).build_app(self._redis_url)
        app.steps["consumer"].add(self._on_connection())
        if self._redis_url:
            app.steps["consumer"].add(PromptEvents)
        signals.task_received.connect(self._on_received, weak=False)
        hostname = f"memspool-{self._id}@{socket.gethostname()}"
        setup_worker_optimizations(app, hostname)  # which is also how pool threads find the app
        return app.WorkController(
            hostname=hostname,
            queues=[self._bell.queue, *sorted(subscriptions.wanted(self.sites.values()))],
            pool_cls=Lanes,
            concurrency=SESSION_SLOTS,
            without_mingle=True,
            without_gossip=True,
            without_heartbeat=self._redis_url is None,
        )

    def _on_connection(self) -> type:
        worker = self
        queues = subscriptions.Subscriptions(self.sites.values())

        class Connected(bootsteps.StartStopStep):  # type: ignore[misc]
            requires = ("celery.worker.consumer.tasks:Tasks",)

            def start(self, consumer: Any) -> None:
                worker._bell.reconnected()
                if worker._redis_url:
                    queues.follow(consumer)
                worker._connected = True
                worker._consuming.set()
                transport = "Redis" if worker._redis_url else "the in-process transport"
                names = ", ".join(site.name for site in worker.sites.values())
                log.info("The worker serves %s on %s", names, transport)

            def stop(self, consumer: Any) -> None:
                queues.stop()
                worker._connected = False

        return Connected

    def _on_received(self, request: Any, **_: Any) -> None:
        self._bell.received(Ring(Kind(request.name.removeprefix("memspool.")), **request.kwargs))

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
        return any(site.outdated or site.database.superseded for site in self.sites.values())

    def _leave(self) -> None:
        try:
            for upkeep in self._upkeep:
                upkeep.leave()
        except JournalError as error:
            log.warning("Could not sign off: %s", error)


def _journal_problems(site: Site) -> list[str]:
    """Damage, and streams that cannot move for a reason other than the provider."""
    try:
        site.database.verify()
        with site.database.hurried(), site.database.read() as tx:
            return [f"{site.name}: {problem}" for problem in stalls.problems(tx, site.name)]
    except JournalError as error:
        return [str(error)]


def _warm_up(site: Site) -> None:
    """Pay for imports now, not during the first recall."""
    site.refresh()
    site.cache.redis_answers()
    site.keep_stores()
    name = site.profile.settings.provider
    try:
        if name != NO_PROVIDER and site.listens:
            with site.adapter(name):
                return
    except ProviderError as error:
        log.warning("%s", error)
