"""One profile under test: its agents and its provider."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from dataclasses import replace
from itertools import count

from campaign.checker import Call, check
from campaign.ledger import Ledger
from campaign.sites import living
from support.waiting import until

LEASE_SECONDS = 2
SETTLE_SECONDS = 1
AGENTS = 2


class Agent:
    """Keeps what its process was told."""

    def __init__(self, home, name, pause):
        self.calls = []
        with (home.path / "agents.log").open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "campaign.agent", home.path, name, str(pause)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self._reader = threading.Thread(target=self._listen)
        self._reader.start()

    def _listen(self):
        for line in self.process.stdout:
            if line == "accepted\n":
                self.calls[-1] = replace(self.calls[-1], accepted=True)
            elif line.startswith("[") and line.endswith("]\n"):  # a kill may cut a line short
                self.calls.append(Call(*json.loads(line), accepted=False))

    def begin_transactions(self):
        """Return False if its process has ended."""
        try:
            return bool(os.write(self.process.stdin.fileno(), b"\n"))
        except BrokenPipeError:
            return False

    def stop(self):
        self.process.stdin.close()
        self._reader.join()
        self.process.stdout.close()
        self.process.wait()


class Stage(ExitStack):
    def __init__(self, site, guarantee, *, seed, pause, without):
        super().__init__()
        self.site, self.guarantee = site, guarantee
        self.ledger = self.enter_context(Ledger(idempotent=guarantee == "idempotent"))
        self.agents = []
        self.callback(self.stop_agents)
        self._names = (f"{seed}a{number}" for number in count())
        self._pause = pause
        self._home, served = site.homes(
            guarantee,
            provider="ledger",
            lease_seconds=LEASE_SECONDS,
            settle_seconds=SETTLE_SECONDS,
            session_idle_seconds=5,
            commit_turns=20,
        )
        settings = {"url": self.ledger.url, "guarantee": guarantee, "without": without}
        for home in (self._home, served):
            home.write("ledger.json", json.dumps(settings))

    def staff(self):
        for _ in range(AGENTS - len(self.processes("agent"))):
            self.agents.append(Agent(self._home, next(self._names), self._pause))
        self.site.staff()

    def processes(self, role):
        if role == "agent":
            return living(agent.process for agent in self.agents)
        return self.site.processes(role)

    def accepted(self):
        """At least so many: only an agent's last call can be unanswered."""
        return sum(max(len(agent.calls) - 1, 0) for agent in self.agents)

    def stop_agents(self):
        for agent in self.agents:
            agent.stop()

    def wind_down(self):
        self.stop_agents()
        self._home.client()  # which forwards what they left in the spool

    def settle(self, seconds):
        """Wait until all has arrived, every session is closed and every job is settled."""
        until(lambda: not (self._home.path / "memspool" / "spool").exists(), seconds)
        self.site.open()
        self._wait_for_arrivals(seconds)
        unfinished = (
            "SELECT 1 FROM streams WHERE due_at IS NOT NULL "
            "UNION SELECT 1 FROM sessions WHERE close_at IS NOT NULL"
        )
        until(lambda: not self._home.sql(unfinished), seconds)

    def _wait_for_arrivals(self, seconds):
        """Ask no client, as one might do work that the workers have missed.

        If something never comes, the checker says so.
        """
        deadline = time.monotonic() + seconds
        while self.judge()[1].lost and time.monotonic() < deadline:
            time.sleep(0.5 + len(self.ledger.records) / 10_000)

    def judge(self):
        calls = [call for agent in self.agents for call in agent.calls]
        return calls, check(calls, self.ledger.records, reads_back=self.guarantee == "read-back")
