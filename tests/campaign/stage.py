"""One home under test: its local stack, a second worker, its agents and its provider."""

import json
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import count

import psutil

from campaign.checker import Call, check
from campaign.ledger import Ledger
from memspool.config.stack import StackFiles
from support.home import Home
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

    def stop(self):
        self.process.stdin.close()
        self._reader.join()
        self.process.stdout.close()
        self.process.wait()


class Stage(ExitStack):
    def __init__(self, path, guarantee, *, seed, pause, without):
        super().__init__()
        self.guarantee = guarantee
        self.ledger = Ledger(idempotent=guarantee == "idempotent")
        self.home = Home(path)
        self.agents = []
        self._names = (f"{seed}a{number}" for number in count())
        self._pause = pause
        self._second_worker = self._redis = None
        self._files = StackFiles(path.resolve())
        settings = {"url": self.ledger.url, "guarantee": guarantee, "without": without}
        self.home.write("ledger.json", json.dumps(settings))
        self.home.configure(
            provider="ledger",
            lease_seconds=LEASE_SECONDS,
            settle_seconds=SETTLE_SECONDS,
            session_idle_seconds=5,
            commit_turns=20,
        )

    def open(self):
        self.enter_context(self.ledger)
        self.callback(self.home.close)
        self.callback(self.stop_agents)
        self.home.run("up", "--detach")
        self.staff()

    def staff(self):
        """Start whatever has died and has no supervisor."""
        for _ in range(AGENTS - len(self.processes("agent"))):
            self.agents.append(Agent(self.home, next(self._names), self._pause))
        if not (info := self._files.info()):
            return
        if self._second_worker and self._redis != info.redis_socket:  # a new stack has another
            self._second_worker.kill()
            self._second_worker.wait()
        if not self._second_worker or self._second_worker.poll() is not None:
            self._second_worker, self._redis = self.home.spawn("worker"), info.redis_socket

    def processes(self, role):
        """The living ones: agent, worker, redis or supervisor."""
        found = []
        if role == "agent":
            found = [agent.process for agent in self.agents]
        elif role == "worker" and self._second_worker:
            found = [self._second_worker]
        found = [psutil.Process(each.pid) for each in found if each.poll() is None]
        with suppress(psutil.NoSuchProcess):  # an earlier fault has just ended it
            if role != "agent" and (info := self._files.info()):
                found += _of_stack(psutil.Process(info.pid), self.home.path, role)
        return found

    def accepted(self):
        """At least so many: only an agent's last call can be unanswered."""
        return sum(max(len(agent.calls) - 1, 0) for agent in self.agents)

    def stop_agents(self):
        for agent in self.agents:
            agent.stop()

    def settle(self, seconds):
        """With the agents stopped, wait until every session is closed and every job is settled."""
        self.home.client()  # which forwards what the last agents left in the spool
        until(lambda: not (self.home.path / "memspool" / "spool").exists(), seconds)
        self.home.run("up", "--detach")
        unfinished = (
            "SELECT 1 FROM streams WHERE due_at IS NOT NULL "
            "UNION SELECT 1 FROM sessions WHERE close_at IS NOT NULL"
        )
        until(lambda: not self.home.sql(unfinished), seconds)

    def judge(self):
        calls = [call for agent in self.agents for call in agent.calls]
        return calls, check(calls, self.ledger.records, reads_back=self.guarantee == "read-back")


def _of_stack(supervisor, home, role):
    if str(home.resolve()) not in supervisor.cmdline():  # a dead stack's id, which may be reused
        return []
    if role == "supervisor":
        return [supervisor]
    return [p for p in supervisor.children() if ("-server" in p.name()) == (role == "redis")]
