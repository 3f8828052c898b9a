"""Serves Flower's own tabs and Memspool's pages, behind one access check.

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
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from celery import states
from flower.api.tasks import GetQueueLengths
from flower.app import Flower
from flower.events import Events
from flower.inspector import Inspector
from flower.options import options
from flower.urls import settings
from flower.utils.broker import Broker
from flower.views.workers import WorkersView
from prometheus_client import REGISTRY, generate_latest
from tornado.httpserver import HTTPServer
from tornado.httputil import HTTPServerRequest
from tornado.routing import URLSpec
from tornado.template import Loader, Template
from tornado.web import RequestHandler

from memspool.broker import make_app, queue_of, route_of
from memspool.config.profile import Profile
from memspool.config.stack import redis_url
from memspool.events import Kind
from memspool.journal import Database
from memspool.journal.queue import overview
from memspool.workers.monitoring.endpoint import url_of
from memspool.workers.monitoring.flower_access import Access, Refusal
from memspool.workers.monitoring.metrics import JournalMetrics
from memspool.workers.monitoring.threads import in_thread
from memspool.workers.monitoring.waiting import WaitingJob, apply_unserved, waiting_jobs
from memspool.workers.periodic_task import PeriodicTask

log = logging.getLogger(__name__)

NO_STACK = (
    "No stack with a Redis is running, so the Workers, Tasks and Broker tabs hear nothing. They "
    "need redis-server or valkey-server on PATH, and follow the next `memspool up --detach`"
)
NO_REDIS = "The Redis at redis_url fails ({}); start it, or fix the address and password"

_COLUMNS = "name,state,retries,kwargs,result,exception,received,uuid"
_FORGET_WORKER_SECONDS = 300  # each start of a worker has a new name
_JOURNAL_SECONDS = 2.0
_MOST_TASKS = 10_000
_SENDER = "journal"
_NOTHING_DONE = re.compile(r"\{'delivered': 0\b")

# For each of Flower's templates that we add to: a text in it, and what goes after that text.
_ADDITIONS = {
    "base.html": (
        ("""<link href="{{ static_url('css/flower.css') }}" rel="stylesheet">""", "head.html"),
        ("""<main class="app-content" id="main-content">""", "note.html"),
    ),
    "navbar.html": (("""<ul class="app-nav navbar-nav">""", "tabs.html"),),
}
# Our pages extend this one. It has Flower's look without its scripts, which expect its tables.
_FRAME = """{% extends "unscripted.html" %}
{% block navbar %}{% module Template("navbar.html", active_tab=tab) %}{% end %}
{% block note %}{% end %}
{% block container %}<div class="page-section">{% block page %}{% end %}</div>{% end %}"""
_UNWANTED = re.compile(
    r"<script[^>]*js/(?:jquery|datatables|moment|flower).*</script>|<input .*url_prefix.*>"
)


@dataclass(frozen=True)
class Pages:
    """Pages to serve beside Flower's, or in their place.

    The folder of `templates` has `head.html`, `tabs.html` and `note.html`, which go into the head,
    the navigation and the top of Flower's own pages. The others may extend `frame.html`.
    """

    routes: Sequence[URLSpec]
    templates: Path


class _Templates(Loader):
    """Loads our templates, and Flower's with our additions."""

    def _create_template(self, name: str) -> Template:
        return Template(self._source(name), name=name, loader=self)

    def _source(self, name: str) -> str:
        if name == "frame.html":
            return _FRAME
        if name == "unscripted.html":
            return _UNWANTED.sub("", self._source("base.html"))
        if (ours := Path(self.root, name)).exists():
            return ours.read_text("utf-8")
        source = Path(settings["template_path"], name).read_text("utf-8")
        for place, addition in _ADDITIONS.get(name, ()):
            source = source.replace(place, place + self._source(addition))
        return source


class _Metrics(RequestHandler):
    """Takes the place of Flower's handler, which would read the journal on the event loop."""

    application: "Monitor"

    async def get(self) -> None:
        self.application.purge_offline_worker_metrics()
        self.set_header("Content-Type", "text/plain")
        self.write(await in_thread(generate_latest))


class _QueueLengths(GetQueueLengths):  # type: ignore[misc]
    def get_active_queue_names(self) -> list[str]:
        return list(self.application.queue_names())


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


class Monitor(Flower):  # type: ignore[misc]
    """Flower's Tornado application, with our access check and our pages."""

    def __init__(self, profile: Profile, database: Database, access: Access, pages: Pages) -> None:
        # Flower's own check leaves /metrics open, and without it the API is either shut or open to
        # every web site. So it gets a login that only `find_handler` knows.
        login = f"gate:{secrets.token_hex()}"
        options.basic_auth, options.read_only = [login], True
        options.tasks_columns, options.purge_offline_workers = _COLUMNS, _FORGET_WORKER_SECONDS
        app = make_app(None)  # until the feed finds a Redis
        super().__init__(options, app, **settings, template_loader=_Templates(str(pages.templates)))
        replaced = [("/metrics", _Metrics), ("/api/queues/length", _QueueLengths)]
        self.add_handlers(".*", [*pages.routes, *replaced])
        self.events = _EventFeed(self, profile, database)
        self.inspector = MaskingInspector(self.io_loop, app, options.inspect_timeout / 1000)
        self._authorization = f"Basic {base64.b64encode(login.encode()).decode()}"
        self._access = access
        self._queues: dict[str, str | None] = {}
        self.broker_uri = "no Redis"

    def know_profiles(self, journal_id: str, profiles: Iterable[str]) -> None:
        """Note the queues of these profiles, which exist whether or not a worker reads them."""
        self._queues = {
            queue_of(route_of(journal_id, profile), kind): profile
            for profile in profiles
            for kind in Kind
        }

    def queue_names(self) -> dict[str, str | None]:
        """Return our Celery queues, each with its profile, or with None if it is a worker's own."""
        alive = (name for name, worker in self.events.state.workers.items() if worker.alive)
        read = (self.workers.get(name, {}).get("active_queues", ()) for name in alive)
        others = {queue["name"] for queues in read for queue in queues} - self._queues.keys()
        return self._queues | dict.fromkeys(sorted(others))

    async def queue_lengths(self) -> dict[str, int]:
        """Count the messages in each of our queues. This raises what Redis's client raises."""
        broker = Broker(
            self.broker_uri_with_password,
            broker_options=self.capp.conf.broker_transport_options,
            broker_use_ssl=self.capp.conf.broker_use_ssl,
        )
        return {each["name"]: each["messages"] for each in await broker.queues(self.queue_names())}

    @property
    def broker_address(self) -> str | None:
        """The address of the Redis that was read last, without its password."""
        return str(self.broker_uri) if self.transport == "redis" else None

    def use(self, app: Any) -> None:
        """Switch to the Redis of another Celery app."""
        self.capp = self.inspector.capp = app
        for cached in ("broker_uri", "broker_uri_with_password", "transport"):
            self.__dict__.pop(cached, None)
        self.workers.clear()
        self.update_workers()

    def find_handler(self, request: HTTPServerRequest, **kwargs: Any) -> Any:
        refusal = None if request.path == "/healthcheck" else self._access.refusal(request.headers)
        if refusal:
            return self.get_handler_delegate(request, _Refuse, {"refusal": refusal})
        request.headers["Authorization"] = self._authorization
        if request.path == "/" and "json" in request.query_arguments:  # Flower's list of workers
            return self.get_handler_delegate(request, WorkersView)
        return super().find_handler(request, **kwargs)


def serve(
    profile: Profile, database: Database, access: Access, listener: socket.socket, pages: Pages
) -> None:
    """Serve Flower on `listener` until SIGTERM or SIGINT."""
    for name in [name for name in os.environ if name.startswith(("CELERY_", "FLOWER_"))]:
        del os.environ[name]  # they are another application's, and would override our settings
    for chatty in ("flower.inspector", "kombu.mixins"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    logging.getLogger("tornado.access").disabled = True  # an outage would log every refresh
    REGISTRY.register(JournalMetrics([(database, profile)]))

    async def run() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        application = Monitor(profile, database, access, pages)
        listener.setblocking(False)
        HTTPServer(application).add_socket(listener)
        log.info("Flower is at %s/", url_of(listener))
        application.events.start()
        await stop.wait()

    asyncio.run(run())


class _EventFeed(Events):  # type: ignore[misc]
    """Reads events from the profile's current Redis, whose socket is new for each local stack."""

    def __init__(self, flower: Monitor, profile: Profile, database: Database) -> None:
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
                    self._report(NO_STACK)
            except Exception as error:  # noqa: BLE001 - this thread's outer edge
                if self._profile.settings.redis_url:  # a private one goes with its stack
                    self._report(NO_REDIS.format(type(error.__cause__ or error).__name__))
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
        elif event["type"] == "worker-online":  # to learn which queues it reads
            self.io_loop.call_later(
                _JOURNAL_SECONDS, self._flower.update_workers, event["hostname"]
            )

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
        apply_unserved(self._profile, self._database)
        with self._database.read() as tx:
            jobs, profiles = waiting_jobs(tx), {self._profile.name, *overview.profiles(tx)}
        self.io_loop.add_callback(self._flower.know_profiles, self._database.id, sorted(profiles))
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
    """Drop the row of a task that delivered nothing, as its SUCCESS would say otherwise."""
    task = state.tasks[task_id]
    is_delivery = task.kwargs and "'request':" not in task.kwargs
    if is_delivery and _NOTHING_DONE.match(task.result or "") and not task.retries:
        _remove(state, task_id)


def _remove(state: Any, task_id: str) -> None:
    del state.tasks[task_id]
    state.search_engine.remove(task_id)
