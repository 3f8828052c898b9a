"""One profile in a fleet of its own, whose PostgreSQL is 2 ms away."""

import json
import subprocess
import sys
import time
from pathlib import Path

import corpus

from support.fleet import Fleet
from support.link import Link

DELAY_SECONDS = 0.002
_STALLED_SECONDS = 90


class Rig(Fleet):
    """Workers and agents each have a link, so that their round trips are counted apart."""

    def __init__(self, path, provider_seconds):
        path.mkdir(exist_ok=True)
        super().__init__(path, durable=True)
        self._calls = path / "calls.jsonl"
        self._calls.touch()
        self._provider = {"seconds": provider_seconds, "log": str(self._calls)}
        self.workers_link = self.enter_context(Link(self.postgres.port, DELAY_SECONDS))
        self.agents_link = self.enter_context(Link(self.postgres.port, DELAY_SECONDS))
        self.agents_home = self._home_behind(self.agents_link, "agents")
        self._workers_home = self._home_behind(self.workers_link, "workers")
        self.nearby = self._home_behind(None, "nearby").client()
        """A client with no link before it, whose round trips are not counted."""
        self.nearby.status()  # makes the schema

    def fill(self, sessions):
        """Write one turn to each of so many sessions."""
        for number, (_, user, assistant) in enumerate(corpus.turns(sessions)):
            self.nearby.session(f"backlog {number}").sync_turn(user, assistant)

    def start_workers(self, count):
        for _ in range(count):
            self.worker(self._workers_home, verbose=False)

    def start_agent(self, number):
        program = Path(__file__).with_name("agent.py")
        command = [sys.executable, program, self.agents_home.path, str(number)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with (self.path / "agents.log").open("ab") as log:
            return self._spawn(command, stderr=log, text=True, **pipes)

    def calls(self, kind):
        """Return when the provider first had each turn or recall, by its key or its question."""
        noted = map(json.loads, reversed(self._calls.read_text().split("\n")[:-1]))
        return {subject: at for each, subject, at in noted if each == kind}

    def wait_for_turns(self, count, deadline=float("inf")):
        """Wait until the provider has so many, or until that time. Return when each came."""
        while len(times := sorted(self.calls("turn").values())) < count and time.time() < deadline:
            stalled = time.time() - self._calls.stat().st_mtime > _STALLED_SECONDS
            if stalled or any(worker.poll() is not None for worker in self.workers):
                raise RuntimeError(f"delivery has stopped:\n{self.log.read_text()}")
            time.sleep(0.25)
        return times

    def _home_behind(self, link, machine):
        home = self.home(machine, "bench", provider="slow", embedding_model="none")
        home.write("slow.json", json.dumps(self._provider))
        return home.configure(database_url=link.url(self.database_url)) if link else home
