"""Runs a client and a worker's delivery code in one process, for tests."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from sqlalchemy import select

from memspool.client.client import Client
from memspool.errors import JournalBusy
from memspool.ingest import inbox
from memspool.journal.queue import requests, streams, workers
from memspool.journal.queue.streams import ReadyStream
from memspool.journal.records import sessions
from memspool.journal.records.events import Appender
from memspool.journal.schema import ATTEMPTS
from memspool.tasks import reads
from memspool.tasks.context import ProfileContext
from memspool.tasks.delivery import Report, deliver
from memspool.tasks.listing import Lister


class Bench:
    """A real journal with an adjustable clock. The settings must turn `autostart` off."""

    def __init__(self, home: Path | Client) -> None:
        self.client = home if isinstance(home, Client) else Client(home)
        self.context = ProfileContext(self.client._runtime.profile)
        self.context.refresh()
        self._lister, self._listing = Lister(self.context), threading.Lock()
        self._offset = 0.0
        self._stop = threading.Event()
        self._threads: list[threading.Thread] = []
        self.context.database.clock = self.client._runtime.database.clock = self.now

    def now(self) -> float:
        """Return the journal's time."""
        return time.time() + self._offset

    def advance(self, seconds: float) -> None:
        """Move the journal's clock forward."""
        self._offset += seconds

    def due(self) -> list[ReadyStream]:
        """Close idle sessions, and return the streams that are due."""
        context = self.context
        context.refresh()
        inbox.catch_up(context.database, context.name, index=True)
        with context.database.write(lock="records", durable=False) as tx:
            sessions.close_idle(Appender(tx, context.name, context.profile.settings.provider))
            return streams.due(tx, context.name, 1000)

    def run(self, stream: ReadyStream) -> Report:
        """Run one delivery task."""
        return deliver(self.context, stream.id, stream.kind, "task", threading.Event())

    def sweep(self) -> list[Report]:
        """Run one task for each stream that is due."""
        return [self.run(stream) for stream in sorted(self.due(), key=lambda s: s.retries)]

    def drain(self, rounds: int = 60) -> bool:
        """Deliver until nothing is pending, skipping over each wait."""
        for _ in range(rounds):
            if not self.sweep():
                if not self.client.status()["pending"]:
                    self.refresh_copies()
                    return True
                self.advance(61)
        return False

    def refresh_copies(self) -> None:
        """List the provider's memories for each audience whose copy is due."""
        with self._listing:
            self._lister.tick()

    def attempts(self) -> list[str]:
        """Return the outcome of every attempt so far."""
        with self.context.database.read() as tx:
            outcomes = select(ATTEMPTS.c.outcome).order_by(*ATTEMPTS.primary_key)
            return list(tx.execute(outcomes).scalars())

    def serve(self, deliveries: bool = True) -> "Bench":
        """Act as a worker in the background, for calls that wait on one."""
        self._beat()
        self._start(self._keep_beating)
        self._start(self._keep_listing)
        self._start(self._serve, deliveries)
        return self

    def idle(self) -> None:
        """Wait until every request has been answered, and every copy that is due is renewed."""
        for _ in range(3000):
            with self.context.database.read() as tx:
                asked = requests.unanswered(tx, self.context.name)
            if not asked:
                return self.refresh_copies()
            time.sleep(0.01)
        raise AssertionError("a request was never answered")

    def close(self) -> None:
        """Stop the background threads, and close the journal."""
        self._stop.set()
        for thread in self._threads:
            thread.join()
        self.context.close()
        self.client.close()

    def _beat(self) -> None:
        with self.context.database.write(lock="none", durable=False) as tx:
            workers.beat(tx, "bench", self.context.name, 0)

    def _keep_beating(self) -> None:
        """Record heartbeats on a separate thread, as a worker does during a slow delivery."""
        self._repeat(1, self._beat)

    def _keep_listing(self) -> None:
        self._repeat(0.05, self.refresh_copies)

    def _repeat(self, seconds: float, step: Callable[[], object]) -> None:
        while not self._stop.wait(seconds):
            with suppress(JournalBusy):  # as during a restore; a worker tries again too
                step()

    def _serve(self, deliveries: bool) -> None:
        started: set[int] = set()

        def step() -> None:
            self._beat()
            with self.context.database.read() as tx:
                asked = {request.id for request in requests.unanswered(tx, self.context.name)}
            for request in asked - started:
                self._start(reads.answer, self.context, request)
            started.update(asked)
            if deliveries:
                self.sweep()

        self._repeat(0.005, step)

    def _start(self, target: Callable[..., object], *arguments: object) -> None:
        thread = threading.Thread(target=target, args=arguments)
        thread.start()
        self._threads.append(thread)
