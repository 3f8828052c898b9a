"""PostgreSQL, Redis and workers as processes, with agents whose homes hold no key."""

import json
import re
import signal
import subprocess
import sys
from contextlib import ExitStack

import psutil
import redis

from memspool.workers.local import private_redis
from support.home import Home
from support.mem0_fake import FakeMem0
from support.postgres import Postgres
from support.waiting import until


class _Provider(FakeMem0):
    """It keeps no connection open, so a worker that has one is in the middle of a call."""

    def answer(self, request):
        if reply := super().answer(request):
            reply.headers["Connection"] = "close"
        return reply


class Fleet(ExitStack):
    def __init__(self, path, *, durable=False):
        super().__init__()
        self.path = path
        self.workers = []
        self.log = path / "workers.log"
        self._socket = private_redis.new_socket()
        self.redis_url = f"unix://{self._socket}"
        self.callback(private_redis.shut_down, self._socket)
        self.postgres = self.enter_context(Postgres(durable=durable))
        self.database_url = self.postgres.database()
        self.start_redis()

    def start_redis(self):
        command = private_redis.command(private_redis.find_program(), self._socket)
        self.redis = self._spawn(command, stdout=subprocess.DEVNULL)
        until(lambda: private_redis.answers(self._socket))

    def home(self, machine, profile, **settings):
        home = Home(self.path / machine / "profiles" / profile)
        self.callback(home.close)
        home.database_url = self.database_url
        urls = {"database_url": self.database_url, "redis_url": self.redis_url}
        return home.configure(**urls, **settings)

    def mem0_profile(self, name, **settings):
        """The home that workers get, a client on another machine, and the provider."""
        provider = self.enter_context(_Provider())
        provider.key = f"the-key-of-{name}"
        served = self.home("workers", name, provider="mem0", **settings)
        served.write("mem0.json", json.dumps({"host": provider.url}))
        served.write(".env", f"MEM0_API_KEY={provider.key}")
        return served, self.home("agents", name, provider="mem0").client(), provider

    def worker(self, *homes, verbose=True, options=()):
        command = [sys.executable, "-m", "memspool", "worker", *["--verbose"] * verbose, *options]
        with self.log.open("ab") as log:
            worker = self._spawn([*command, *(f"--home={h.path}" for h in homes)], stderr=log)
        self.workers.append(worker)
        return worker

    def records(self):
        return [json.loads(line) for line in self.log.read_text().split("\n")[:-1]]

    def listeners(self):
        """For each worker, how many queues it waits on."""
        with redis.Redis.from_url(self.redis_url) as server, server.monitor() as monitor:
            queues = {}
            while len(queues) < len([p for p in self.workers if p.poll() is None]):
                if (command := monitor.next_command()["command"]).startswith("BRPOP"):
                    names = set(re.findall(r"memspool\.\w+\.\w+", command))
                    queues[next(n for n in names if ".worker." in n)] = len(names)
        return sorted(queues.values())

    def _spawn(self, command, **streams):
        process = self.enter_context(subprocess.Popen(command, **streams))
        self.callback(process.send_signal, signal.SIGKILL)
        return process


def calls(worker, *providers):
    """How many the worker has under way."""
    ports = {int(provider.url.rpartition(":")[2]) for provider in providers}
    connections = psutil.Process(worker.pid).net_connections()
    return sum(bool(each.raddr) and each.raddr.port in ports for each in connections)
