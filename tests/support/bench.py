"""A client and a worker's delivery code in one process, on a real journal with a clock to turn."""

import threading
import time

from memspool.config.profile import Profile
from memspool.journal import requests, sessions, streams, workers
from memspool.journal.events import Appender
from memspool.tasks import reads
from memspool.tasks.delivery import deliver
from memspool.tasks.site import Site


class Bench:
    def __init__(self, home):
        self.home = home.configure(autostart=False)
        self.client = home.client()
        self.site = Site(Profile.load(home.path))
        self.site.refresh()
        self._offset = 0
        self._stop = threading.Event()
        self._threads = []
        self.site.database.clock = self.client._runtime.database.clock = self.now

    def now(self):
        return time.time() + self._offset

    def advance(self, seconds):
        self._offset += seconds

    def due(self):
        self.site.refresh()
        with self.site.database.write(durable=False) as tx:
            sessions.close_idle(Appender(tx, self.site.name, self.site.profile.settings.provider))
            return streams.due(tx, self.site.name, 1000)

    def run(self, stream):
        return deliver(self.site, stream.id, stream.kind, "task", threading.Event())

    def sweep(self):
        """One task for each stream that is due."""
        return [self.run(stream) for stream in sorted(self.due(), key=lambda s: s.retries)]

    def drain(self, rounds=60):
        """Deliver until nothing is pending, skipping over each wait."""
        for _ in range(rounds):
            if not self.sweep():
                if not self.client.status()["pending"]:
                    return True
                self.advance(61)
        return False

    def attempts(self):
        sql = "SELECT outcome FROM attempts ORDER BY delivery_id, number"
        return [outcome for (outcome,) in self.home.sql(sql)]

    def serve(self, deliveries=True):
        """Act as a worker in the background, for calls that wait on one."""
        self._beat()
        self._start(self._serve, deliveries)
        return self

    def idle(self):
        """Wait until every request has been answered."""
        for _ in range(3000):
            with self.site.database.read() as tx:
                if not requests.unanswered(tx, self.site.name):
                    return
            time.sleep(0.01)
        raise AssertionError("a request was never answered")

    def _beat(self):
        with self.site.database.write(durable=False) as tx:
            workers.beat(tx, "bench", self.site.name, 0)

    def _serve(self, deliveries):
        started = set()
        while not self._stop.wait(0.005):
            self._beat()
            with self.site.database.read() as tx:
                asked = {request.id for request in requests.unanswered(tx, self.site.name)}
            for request in asked - started:
                self._start(reads.answer, self.site, request)
            started |= asked
            if deliveries:
                self.sweep()

    def _start(self, target, *arguments):
        thread = threading.Thread(target=target, args=arguments)
        thread.start()
        self._threads.append(thread)

    def close(self):
        self._stop.set()
        for thread in self._threads:
            thread.join()
        self.site.close()
