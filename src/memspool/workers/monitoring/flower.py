"""Serves Flower's pages, read-only and behind an access check.

Flower is assembled from its parts, because its own command would obey FLOWER_* variables and
`flowerconfig.py`. All code that relies on Flower's private parts is in this module.
"""

import asyncio
import base64
import logging
import os
import re
import secrets
import signal
import socket
import time
import uuid
from dataclasses import dataclass
from typing import Any

from celery import states
from flower.app import Flower
from flower.events import Events
from flower.inspector import Inspector
from flower.options import options
from flower.urls import settings
from prometheus_client import REGISTRY
from tornado.httpserver import HTTPServer
from tornado.httputil import HTTPServerRequest
from tornado.web import RequestHandler

from memspool.config.profile import Profile
from memspool.config.stack import redis_url
from memspool.events import Kind
from memspool.journal import Database, Transaction
from memspool.journal.queue import backlog, providers, workers
from memspool.journal.queue.providers import Health
from memspool.tasks.broker import Notification, make_app
from memspool.workers.monitoring.endpoint import url_of
from memspool.workers.monitoring.flower_access import Access, Refusal
from memspool.workers.monitoring.metrics import JournalMetrics
from memspool.workers.periodic_task import PeriodicTask

log = logging.getLogger(__name__)

_COLUMNS = "name,state,retries,kwargs,exception,received,uuid"
_FORGET_WORKER_SECONDS = 300  # each start of a worker has a new name
_NO_STACK = "No stack with a Redis is running. Flower will follow the next: `memspool up --detach`"
_NO_REDIS = "The Redis at redis_url fails ({}); start it, or fix the address and password"
_JOURNAL_SECONDS = 2.0
_MOST_TASKS = 10_000
_MOST_STREAMS = 50
_MOST_JOBS_PER_STREAM = 10
_SENDER = "journal"
_NOTHING_DONE = repr({"delivered": 0})


class _Refuse(RequestHandler):
    def initialize(self, refusal: Refusal) -> None:
        self._refusal = refusal

    def check_xsrf_cookie(self) -> None:
        """Skip the check, as a refusal does nothing that a forged request could want."""

    def prepare(self) -> None:
        status, reason = self._refusal
        self.set_status(status)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        if status == 401:
            self.set_header("WWW-Authenticate", 'Basic realm="memspool", charset="UTF-8"')
        self.finish(reason + "\n")


class _Application(Flower):  # type: ignore[misc]
    def __init__(self, profile: Profile, database: Database, access: Access) -> None:
        # Flower's own check leaves /metrics open, and without it the API is either shut or open to
        # every web site. So it gets a login that only `find_handler` knows.
        login = f"gate:{secrets.token_hex()}"
        options.basic_auth, options.read_only = [login], True
        options.tasks_columns, options.purge_offline_workers = _COLUMNS, _FORGET_WORKER_SECONDS
        app = make_app(None)  # until the feed finds a Redis
        super().__init__(options, app, **settings)
        self.events = _EventFeed(self, profile, database)
        self.inspector = MaskingInspector(self.io_loop, app, options.inspect_timeout / 1000)
        self._authorization = f"Basic {base64.b64encode(login.encode()).decode()}"
        self._profile = profile
        self._access = access
        self.broker_uri = "no Redis"

    def use(self, app: Any) -> None:
        """Switch to the Redis of another Celery app."""
        self.capp = self.inspector.capp = app
        for cached in ("broker_uri", "broker_uri_with_password", "transport"):
            self.__dict__.pop(cached, None)
        self.workers.clear()
        self.update_workers()

    def find_handler(self, request: HTTPServerRequest, **kwargs: Any) -> Any:
        refusal = None if request.path == "/healthcheck" else self._access.refusal(request.headers)
        if not refusal and request.path == "/broker" and not redis_url(self._profile):
            refusal = 503, _NO_STACK
        if refusal:
            return self.get_handler_delegate(request, _Refuse, {"refusal": refusal})
        request.headers["Authorization"] = self._authorization
        return super().find_handler(request, **kwargs)


def serve(profile: Profile, database: Database, access: Access, listener: socket.socket) -> None:
    """Serve Flower on `listener` until SIGTERM or SIGINT."""
    for name in [name for name in os.environ if name.startswith(("CELERY_", "FLOWER_"))]:
        del os.environ[name]  # they are another application's, and would override our settings
    for chatty in ("tornado.access", "flower.inspector", "kombu.mixins"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    REGISTRY.register(JournalMetrics([(database, profile)]))

    async def run() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        application = _Application(profile, database, access)
        listener.setblocking(False)
        HTTPServer(application).add_socket(listener)
        log.info("Flower is at %s/tasks", url_of(listener))
        application.events.start()
        await stop.wait()

    asyncio.run(run())


class _EventFeed(Events):  # type: ignore[misc]
    """Reads events from the profile's current Redis, whose socket is new for each local stack."""

    def __init__(self, flower: Any, profile: Profile, database: Database) -> None:
        super().__init__(
            flower.capp, flower.io_loop, enable_events=False, max_tasks_in_memory=_MOST_TASKS
        )
        self._flower = flower
        self._profile = profile
        self._database = database
        self._problem: str | None = None

    def run(self) -> None:
        PeriodicTask("the list of waiting jobs", self._read_journal, _JOURNAL_SECONDS)
        while True:
            try:
                if url := redis_url(self._profile):
                    self._follow(url)
                else:
                    self._report(_NO_STACK)
            except Exception as error:  # noqa: BLE001 - this thread's outer edge
                if self._profile.settings.redis_url:  # a private one goes with its stack
                    self._report(_NO_REDIS.format(type(error.__cause__ or error).__name__))
                    time.sleep(1)
            time.sleep(0.1)

    def on_event(self, event: dict[str, Any]) -> None:
        # The journal knows better what waits: a lost notification would stay PENDING for good.
        if event["type"] != "task-sent":
            self.io_loop.add_callback(self._apply, event)

    def _apply(self, event: dict[str, Any]) -> None:
        self.state.event(event)
        if event["type"] == "task-succeeded":
            drop_if_idle(self.state, event["uuid"])

    def _follow(self, url: str) -> None:
        app = make_app(url, socket_timeout=5, socket_connect_timeout=2, max_retries=0)
        with app, app.connection_for_read() as connection:
            connection.ensure_connection(max_retries=0)
            app.conf.broker_use_ssl = connection.ssl  # for the page of queues
            self.io_loop.add_callback(self._flower.use, app)
            receiver = app.events.Receiver(connection, handlers={"*": self.on_event})
            receiver.connect_max_retries = 0
            for _ in receiver.itercapture():
                self._report(None)
                if redis_url(self._profile) != url:
                    return

    def _read_journal(self) -> None:
        with self._database.read() as tx:
            jobs = waiting_jobs(tx)
        self.io_loop.add_callback(show_waiting, self.state, jobs)

    def _report(self, problem: str | None) -> None:
        """Log each change in the broker's state once."""
        if problem != self._problem:
            self._problem = problem
            if problem:
                log.warning("%s", problem)
            else:
                log.info("Flower is reading the broker")


class MaskingInspector(Inspector):  # type: ignore[misc]
    """Masks the passwords in the URLs that a worker reports, of which Celery masks only some."""

    def _on_update(self, workername: str, method: str, response: object) -> None:
        super()._on_update(workername, method, _masked(response))


def _masked(value: object) -> object:
    if isinstance(value, dict):
        return {key: _masked(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_masked(each) for each in value]
    return re.sub("://[^/]*@", "://**@", value) if isinstance(value, str) else value


@dataclass(frozen=True)
class WaitingJob:
    """A job in the journal that Flower, which learns of tasks from their events, would miss.

    A job behind another, behind a breaker or without a worker has sent no event, and the events
    from before Flower started are gone.
    """

    task_id: str
    name: str
    arguments: str
    since: float
    retries: int
    cause: str | None
    notified_as: str | None
    """The arguments of the task that would deliver it now, if it heads its stream."""


def waiting_jobs(tx: Transaction) -> list[WaitingJob]:
    """Return the jobs at the front of each stream, with the reason why each is waiting."""
    found = []
    for profile in backlog.profiles(tx):
        rows = backlog.next_jobs(tx, profile, _MOST_STREAMS, _MOST_JOBS_PER_STREAM)
        health = {name: providers.health(tx, profile, name) for name in {r.provider for r in rows}}
        has_worker = not rows or bool(workers.alive(tx, profile))
        found += [_job(profile, row, health[row.provider], has_worker) for row in rows]
    return found


def _job(profile: str, row: backlog.NextJob, health: Health, has_worker: bool) -> WaitingJob:
    kind = Kind.of_task_for(row.kind)
    notification = Notification(kind, "", profile, row.provider, stream=row.stream_id)
    cause: str | None
    if health.paused:
        cause = "delivery is paused"
    elif not has_worker:
        cause = "no worker is running"
    else:
        cause = row.error or health.error or (None if row.is_head else "behind another job")
    own_id = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{row.uid}/{row.id}"))
    return WaitingJob(
        task_id=(row.is_head and row.task_id) or own_id,
        name=kind.task,
        arguments=repr({"profile": profile, "provider": row.provider, "job": row.id}),
        since=row.queued_at,
        retries=row.failures,
        cause=cause,
        notified_as=notification.label() if row.is_head else None,
    )


def show_waiting(state: Any, jobs: list[WaitingJob]) -> None:
    """Replace the placeholder rows in Flower's `state`, leaving out jobs that have a real task."""
    tasks = state.tasks.data
    placeholders = {id_ for id_, row in tasks.items() if row.client == _SENDER and not row.worker}
    under_way = {
        task.kwargs
        for task in tasks.values()
        if task.kwargs and task.state in (states.RECEIVED, states.STARTED) and task.worker.alive
    }
    wanted = {
        job.task_id: job
        for job in jobs
        if job.notified_as not in under_way
        and (job.task_id in placeholders or job.task_id not in tasks)
    }
    for task_id in placeholders - wanted.keys():
        _remove(state, task_id)
    for task_id, job in wanted.items():
        if task_id not in placeholders:
            state.tasks[task_id] = state.Task(task_id, state, client=_SENDER, timestamp=time.time())
        task = tasks[task_id]
        task.name, task.kwargs, task.received = job.name, job.arguments, job.since
        task.retries, task.exception = job.retries, job.cause
        task.state = states.RETRY if job.retries else states.PENDING
        state.search_engine.upsert(task)


def drop_if_idle(state: Any, task_id: str) -> None:
    """Drop the row of a duplicate task, whose SUCCESS would say that the job was delivered."""
    task = state.tasks[task_id]
    if task.result == _NOTHING_DONE and "'stream'" in (task.kwargs or "") and not task.retries:
        _remove(state, task_id)


def _remove(state: Any, task_id: str) -> None:
    del state.tasks[task_id]
    state.search_engine.remove(task_id)
