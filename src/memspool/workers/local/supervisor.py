"""Supervises the local stack: one worker and, if Redis is installed, a private Redis."""

import logging
import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from memspool.broker import route_of
from memspool.config.profile import Profile, Watch
from memspool.config.stack import StackFiles, StackInfo
from memspool.errors import JournalDamaged, JournalError, SettingsError
from memspool.journal import Database, open_journal
from memspool.journal.db.sqlite.files import inode_of
from memspool.journal.queue import backlog, requests, workers
from memspool.journal.records import sessions
from memspool.journal.search import index_state
from memspool.workers import logs
from memspool.workers.local import private_redis

log = logging.getLogger(__name__)

_STABLE_SECONDS = 10
_LONGEST_PAUSE = 10.0
_CHECK_SECONDS = 1.0
_LEAST_SILENCE_SECONDS = 10.0
_REDIS_START_SECONDS = 5.0
_WORKER_STOP_SECONDS = 7.0
_RESTORE_SECONDS = 10.0


class _Child:
    """A child process that is restarted with a back-off whenever it exits."""

    def __init__(self, name: str, command: Sequence[str]) -> None:
        self._name = name
        self._command = command
        self.process: subprocess.Popen[bytes] | None = None
        self._started_at = self._start_at = self._pause = 0.0

    @property
    def alive(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def keep_running(self) -> None:
        """Start the process if it is not running. Each early exit doubles the pause."""
        now = time.monotonic()
        if self.process is not None and not self.alive:
            log.warning("%s exited with code %s", self._name, self.process.returncode)
            if now - self._started_at > _STABLE_SECONDS:
                self._pause = 0
            self._start_at = now + self._pause
            self._pause = min(self._pause * 2 or 0.1, _LONGEST_PAUSE)
            self.stop(0)
        if self.process is None and now >= self._start_at:
            # The pipe closes when this process dies, however it dies, and a worker watches it.
            self.process = subprocess.Popen(
                self._command, stdin=subprocess.PIPE, start_new_session=True
            )
            self._started_at = now

    def stop(self, timeout: float) -> None:
        process, self.process = self.process, None
        if process is None:
            return
        with process:
            process.terminate()
            try:
                process.wait(timeout)
            except subprocess.TimeoutExpired:
                process.kill()


class _Redis(_Child):
    """The stack's private Redis, on a new socket."""

    def __init__(self, program: str) -> None:
        self.socket = private_redis.new_socket()
        super().__init__("Redis", private_redis.command(program, self.socket))


class Supervisor:
    """Keeps a home's worker and private Redis running, and restarts them if settings change."""

    def __init__(self, home: Path, *, exit_when_idle: bool) -> None:
        self._files = StackFiles(home)
        self._exit_when_idle = exit_when_idle
        self._stop = threading.Event()
        self._watch = Watch(home)
        self._info: StackInfo | None = None
        self._lock_inode = 0

    def run(self, lock: int | None) -> None:
        """Run until stopped or idle. `lock` comes from `StackFiles.claim`."""
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: self._stop.set())
        while lock is not None:
            self._lock_inode = os.fstat(lock).st_ino
            profile = self._watch.load()
            database = open_journal(profile, timeout=10)
            outdated = not self._files.stop.exists() and self._serve(profile, database)
            if self._stop.is_set() or self._files.stop.exists():
                return  # the lock goes with the process, so `down` returns when that is gone
            if outdated:
                database.close()
                continue
            stamp = self._files.stamp()
            os.close(lock)
            # A client that wrote while the lock was still held has started no stack of its own.
            lock = self._files.claim(stamp) if _has_work(database, profile) else None

    def _serve(self, profile: Profile, database: Database) -> bool:
        """Run one stack. Return True if it stopped because changed settings call for a new one."""
        files = self._files
        if (last := files.last_info()) and last.redis_socket:
            private_redis.shut_down(Path(last.redis_socket))  # it outlives a killed supervisor
        redis = None if profile.settings.redis_url else _start_redis()
        route = route_of(database.id, profile.name)
        socket = str(redis.socket) if redis else None
        self._info = StackInfo(str(files.home), os.getpid(), socket, route, time.time())
        files.publish(self._info)
        log.info("The stack for %s uses %s", files.home, _transport(profile, socket))
        command = [sys.executable, "-P", "-m", "memspool.workers", "worker", str(files.home)]
        worker = _Child("The worker", command)
        try:
            return self._supervise(profile, database, worker, redis)
        finally:
            worker.stop(_WORKER_STOP_SECONDS)
            if redis:
                redis.stop(2)
                private_redis.shut_down(redis.socket)
            if self._has_lock():  # or the file describes another stack by now
                files.withdraw()
            log.info("The stack has stopped")

    def _supervise(
        self, profile: Profile, database: Database, worker: _Child, redis: _Redis | None
    ) -> bool:
        next_check = busy_at = heard_at = intact_at = time.monotonic()
        while not self._stop.is_set():
            if self._files.stop.exists() or not self._has_lock():
                self._stop.set()
                break
            if self._info and self._files.last_info() != self._info:
                self._files.publish(self._info)  # a restore has brought an earlier stack's
            for child in filter(None, (redis, worker)):
                child.keep_running()
            if time.monotonic() >= next_check:
                next_check = time.monotonic() + _CHECK_SECONDS
                logs.trim(self._files.log)
                if self._outdated(profile):
                    return True
                if redis and not private_redis.answers(redis.socket):
                    redis.stop(0)  # frozen, or a cleaner of temporary files took its socket
                    redis.socket.parent.mkdir(mode=0o700, exist_ok=True)
                try:
                    heard, idle_seconds = _worker_activity(database, profile, worker)
                except JournalDamaged:
                    if database.superseded:
                        log.warning("Another journal has taken this one's place; starting again")
                        return True
                    if time.monotonic() - intact_at > _RESTORE_SECONDS:
                        raise
                    continue  # a restore may be half-way
                intact_at = time.monotonic()
                busy_at = max(busy_at, time.monotonic() - idle_seconds)
                silence = max(2 * profile.settings.lease_seconds, _LEAST_SILENCE_SECONDS)
                if heard or time.monotonic() - heard_at > silence:
                    heard_at = time.monotonic()
                    if not heard:
                        log.warning("The worker has no heartbeat; starting another")
                        worker.stop(1)
                idle = time.monotonic() - busy_at > profile.settings.stack_idle_seconds
                if idle and self._exit_when_idle:
                    break
            time.sleep(0.1)
        return False

    def _has_lock(self) -> bool:
        """Check that the lock file was not deleted or replaced, which hides this stack."""
        return inode_of(str(self._files.lock)) == self._lock_inode

    def _outdated(self, profile: Profile) -> bool:
        try:
            edited = self._watch.reload()
        except SettingsError as error:
            log.error("Keeping the former settings: %s", error)
            return False
        return edited is not None and edited.identity != profile.identity


def _start_redis() -> _Redis | None:
    if (program := private_redis.find_program()) is None:
        return None
    redis, deadline = _Redis(program), time.monotonic() + _REDIS_START_SECONDS
    try:
        redis.keep_running()
    except OSError as error:
        log.warning("%s cannot be run: %s", program, error.strerror)
    while redis.alive and time.monotonic() < deadline:
        if private_redis.answers(redis.socket):
            return redis
        time.sleep(0.005)
    log.warning("%s did not start; doing without it", program)
    redis.stop(0)
    private_redis.shut_down(redis.socket)
    return None


def _worker_activity(database: Database, profile: Profile, worker: _Child) -> tuple[bool, float]:
    """Return whether our worker has a heartbeat, and for how long there has been no work."""
    try:
        with database.read() as tx:
            alive = workers.alive(tx, profile.name)
            indexing = bool(alive) and index_state.get(tx, profile.name).busy
        idle = min((each.idle_seconds for each in alive), default=math.inf)
        heard = worker.process is not None and any(each.pid == worker.process.pid for each in alive)
        return heard, 0 if indexing or _has_work(database, profile) else idle
    except JournalDamaged:
        raise
    except JournalError as error:
        log.error("%s", error)
        return True, 0


def _has_work(database: Database, profile: Profile) -> bool:
    with database.read() as tx:
        return (
            backlog.any_pending(tx, profile.name)
            or sessions.next_close(tx, profile.name) is not None
            or bool(requests.unanswered(tx, profile.name))
        )


def _transport(profile: Profile, socket: str | None) -> str:
    if profile.settings.redis_url:
        return "the Redis at redis_url"
    if socket:
        return f"a private Redis at {socket}"
    return "the in-process transport, as no redis-server or valkey-server is usable"
