"""The worker process: Celery's consumer beside a scheduler, and how the two start and stop."""

import faulthandler
import gc
import logging
import os
import signal
import sys
import threading
import uuid
from collections.abc import Sequence

from memspool import tracing
from memspool.broker import fault_of
from memspool.config.profile import Profile
from memspool.errors import JournalError, MemspoolError, SettingsError
from memspool.journal import Database
from memspool.journal.queue import stalls
from memspool.tasks.app import Tasks
from memspool.tasks.context import ProfileContext
from memspool.workers.celery_internals import build_controller, request_stop
from memspool.workers.dispatcher import WorkerDispatcher
from memspool.workers.scheduler import Scheduler

log = logging.getLogger(__name__)

STOP_SECONDS = 5.0
"""How long a call in flight may delay the exit. After that it is settled as a lost reply."""


class Worker:
    """Serves one or more profiles. A process can hold only one, as Celery keeps global state."""

    def __init__(self, profiles: Sequence[Profile], redis_url: str | None) -> None:
        self._id = uuid.uuid4().hex[:12]
        self._redis_url = redis_url
        self._dispatcher = WorkerDispatcher(redis_url, f"memspool.worker.{self._id}")
        self.stopping = threading.Event()
        self._stopped = threading.Event()
        self._connected = False
        self._reason = ""
        self._scheduler = Scheduler(
            self._id, self._dispatcher, self.stopping, has_redis=redis_url is not None
        )
        self.contexts = self._scheduler.contexts
        self._essential: list[ProfileContext] = []
        self.waiting_for: str | None = None
        """What keeps it from starting, for `readiness` to report."""
        for profile in profiles:
            self.add(profile, essential=True)

    def add(self, profile: Profile, *, essential: bool = False) -> ProfileContext:
        """Serve a profile. If an `essential` one's journal or Redis changes, the worker stops."""
        context = ProfileContext(profile)
        if context.route in self.contexts:
            context.close()
            raise SettingsError(
                "two of these homes share a journal and a profile name; set `profile` in each"
            )
        if essential:
            self._essential.append(context)
        self._scheduler.add(context)
        return context

    def remove(self, context: ProfileContext) -> None:
        """Stop serving a profile. It stays among the `contexts` until its tasks have ended."""
        self._scheduler.remove(context)

    def handle_signals(self) -> None:
        """Let no signal that can be caught end the process without a word."""
        faulthandler.enable(sys.__stderr__ or sys.stderr)
        for each in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(
                each, lambda number, _: self.stop(f"it got {signal.Signals(number).name}")
            )
        # The kernel also hangs up on a frozen process whose parent has exited, as it thaws it.
        if not sys.stderr.isatty():
            signal.signal(signal.SIGHUP, lambda *_: None)

    def run(self) -> bool:
        """Work until stopped. Return False if changed settings call for a new worker."""
        self.handle_signals()
        tasks = Tasks(self.contexts, self._dispatcher, self.stopping)
        controller = build_controller(
            tasks, self._dispatcher, self._id, self._redis_url, self._on_connection
        )
        gc.freeze()  # or each collection would walk all that the imports have made
        watcher = threading.Thread(target=self._watch, daemon=True)
        watcher.start()
        try:
            with tracing.exporting():
                controller.start()  # it returns normally even after an error of its own
        finally:
            was_asked = self.stopping.is_set()
            self.stop("Celery's consumer has ended")
            self._stopped.set()
            watcher.join()
            self._scheduler.leave()
        if not was_asked:
            raise MemspoolError("Celery's consumer has ended by itself; start the worker again")
        return not self._outdated()

    def liveness(self) -> list[str]:
        """List the problems that only a restart would fix. A server's outage is not one."""
        return [f"{work.name} has stalled" for work in self._scheduler.health() if work.stalled]

    def readiness(self) -> list[str]:
        """List the problems that keep the worker from delivering now."""
        if self.waiting_for:
            return [self.waiting_for]
        problems = self.liveness()
        problems += [work.problem for work in self._scheduler.health() if work.problem]
        for contexts in self._scheduler.by_journal():
            problems += _journal_problems(contexts[0].database, [each.name for each in contexts])
            problems += filter(None, (self._dispatcher.fault(each.route) for each in contexts))
        if self.stopping.is_set():
            problems.append("the worker is stopping")
        # A frozen Redis leaves the consumer's connection open.
        elif not self._connected or (self._redis_url and fault_of(self._redis_url, 2)):
            problems.append("the worker is not connected to its broker")
        return list(dict.fromkeys(problems))

    def stop(self, reason: str = "it was asked to") -> None:
        """Ask the worker to stop, without waiting for it. The first reason is logged."""
        if not self.stopping.is_set():
            self._reason = reason
            self.stopping.set()
        request_stop()

    def _on_connection(self, connected: bool) -> None:
        self._connected = connected
        if connected:
            self._scheduler.start()
            transport = "Redis" if self._redis_url else "the in-process transport"
            names = ", ".join(context.name for context in list(self.contexts.values()))
            log.info("The worker serves %s on %s", names, transport)

    def _watch(self) -> None:
        while not self.stopping.wait(0.5):
            if self._outdated():
                self.stop("the journal, profile or redis_url has changed")
        log.info("Stopping, as %s", self._reason)
        if not self._stopped.wait(STOP_SECONDS):
            log.warning("Leaving calls in flight; the next worker will settle them")
            self._scheduler.leave()
            os._exit(self._outdated())  # threads that are stuck in a call cannot be ended otherwise

    def _outdated(self) -> bool:
        return any(each.outdated or each.database.superseded for each in self._essential)


def _journal_problems(database: Database, profiles: Sequence[str]) -> list[str]:
    """List damage, and streams that cannot move for a reason other than the provider."""
    try:
        database.verify()
        with database.short_timeouts(), database.read() as tx:
            return [f"{name}: {each}" for name in profiles for each in stalls.problems(tx, name)]
    except JournalError as error:
        return [str(error)]
