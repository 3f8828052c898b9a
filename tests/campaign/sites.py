"""Where a campaign's journal, Redis and workers run: on one machine, or as a fleet."""

from contextlib import ExitStack, suppress

import psutil

from memspool.config.stack import StackFiles
from support.fleet import Fleet
from support.home import Home
from support.pgbouncer import PgBouncer
from support.postgres import Postgres

_FLEET_WORKERS = 2


class LocalSite(ExitStack):
    """One home on SQLite, with its local stack and a second worker."""

    def __init__(self, path):
        super().__init__()
        self._home = Home(path)
        self._files = StackFiles(path.resolve())
        self._second_worker = self._redis = None
        self.callback(self._home.close)

    def homes(self, profile, **settings):
        """The agents' home, and the workers'."""
        return self._home.configure(**settings), self._home

    def open(self):
        self._home.run("up", "--detach")

    def staff(self):
        """Start whatever has died and has no supervisor."""
        if not (info := self._files.info()):
            return
        if self._second_worker and self._redis != info.redis_socket:  # a new stack has another
            self._second_worker.kill()
            self._second_worker.wait()
        if not self._second_worker or self._second_worker.poll() is not None:
            self._second_worker, self._redis = self._home.spawn("worker"), info.redis_socket

    def processes(self, role):
        """The living ones: worker, redis or supervisor."""
        found = living([self._second_worker] if role == "worker" and self._second_worker else [])
        with suppress(psutil.NoSuchProcess):  # an earlier fault has just ended it
            if info := self._files.info():
                found += self._of_stack(psutil.Process(info.pid), role)
        return found

    def _of_stack(self, supervisor, role):
        if str(self._files.home) not in supervisor.cmdline():  # a dead stack's id, since reused
            return []
        if role == "supervisor":
            return [supervisor]
        return [p for p in supervisor.children() if ("-server" in p.name()) == (role == "redis")]


class FleetSite(Fleet):
    """One PostgreSQL, one Redis, and workers that each serve every profile.

    With a standby, clients find the primary through the pooler, or else by a URL with both hosts.
    """

    def __init__(self, path, *, pooler, standby):
        super().__init__(path, durable=True)
        self._served = []
        self._pooler = self.enter_context(PgBouncer(self.postgres)) if pooler else None
        self._pooled_url = self._pooler and self._pooler.url(self.database_url)
        if standby:
            self._standby = self.push(Postgres(durable=True))
            self._standby.follow(self.postgres)
            first = f"127.0.0.1:{self.postgres.port}"
            both = self.database_url.replace(first, f"{first},127.0.0.1:{self._standby.port}")
            self.database_url = f"{both}?target_session_attrs=read-write"

    def home(self, machine, profile, **settings):
        home = super().home(machine, profile, **settings)
        return home.configure(database_url=self._pooled_url) if self._pooler else home

    def fail_over(self):
        """Promote the standby, and rebuild the dead primary as its standby."""
        self.postgres, self._standby = self._standby, self.postgres
        self.postgres.promote()
        if self._pooler:
            self._pooler.point_at(self.postgres)
        self._standby.follow(self.postgres)

    def homes(self, profile, **settings):
        self._served.append(self.home("workers", profile, **settings))
        return self.home("agents", profile, **settings), self._served[-1]

    def open(self):
        self.staff()

    def staff(self):
        """As a service manager would. PostgreSQL is left to the fault that killed it."""
        if self.redis.poll() is not None:
            self.start_redis()
        if self._pooler and self._pooler.process.poll() is not None:
            self._pooler.start()
        for _ in range(_FLEET_WORKERS - len(self.processes("worker"))):
            self.worker(*self._served, verbose=False)

    def processes(self, role):
        """The living ones: worker, redis or pooler."""
        if role == "pooler":
            return living([self._pooler.process])
        return living(self.workers if role == "worker" else [self.redis])


def living(started):
    return [psutil.Process(each.pid) for each in started if each.poll() is None]
