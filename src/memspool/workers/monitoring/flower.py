"""Flower's pages, read-only and behind one gate."""

import asyncio
import base64
import logging
import os
import secrets
import signal
import socket
from typing import Any

from flower.app import Flower
from flower.options import options
from flower.urls import settings
from prometheus_client import REGISTRY
from tornado.httpserver import HTTPServer
from tornado.httputil import HTTPServerRequest
from tornado.web import RequestHandler

from memspool.config.profile import Profile
from memspool.config.stack import redis_url
from memspool.journal import Database
from memspool.tasks.broker import make_app
from memspool.workers.monitoring.endpoint import url_of
from memspool.workers.monitoring.feed import NO_STACK, DiscreetInspector, Feed
from memspool.workers.monitoring.flower_access import Access, Refusal
from memspool.workers.monitoring.metrics import JournalMetrics

log = logging.getLogger(__name__)

_COLUMNS = "name,state,retries,kwargs,exception,received,uuid"
_FORGET_WORKER_SECONDS = 300  # each start of a worker has a new name


class _Refuse(RequestHandler):
    def initialize(self, refusal: Refusal) -> None:
        self._refusal = refusal

    def check_xsrf_cookie(self) -> None:
        """Nothing is done here that a forged request could want."""

    def prepare(self) -> None:
        status, reason = self._refusal
        self.set_status(status)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        if status == 401:
            self.set_header("WWW-Authenticate", 'Basic realm="memspool", charset="UTF-8"')
        self.finish(reason + "\n")


class _Site(Flower):  # type: ignore[misc]
    def __init__(self, profile: Profile, database: Database, access: Access) -> None:
        # Flower's own check leaves /metrics open, and without it the API is either shut or open to
        # every web site. So it gets a login that only the gate knows.
        login = f"gate:{secrets.token_hex()}"
        options.basic_auth, options.read_only = [login], True
        options.tasks_columns, options.purge_offline_workers = _COLUMNS, _FORGET_WORKER_SECONDS
        app = make_app(None)  # until the feed finds a Redis
        super().__init__(options, app, **settings)
        self.events = Feed(self, profile, database)
        self.inspector = DiscreetInspector(self.io_loop, app, options.inspect_timeout / 1000)
        self._authorization = f"Basic {base64.b64encode(login.encode()).decode()}"
        self._profile = profile
        self._access = access
        self.broker_uri = "no Redis"

    def use(self, app: Any) -> None:
        """Turn to another Redis."""
        self.capp = self.inspector.capp = app
        for cached in ("broker_uri", "broker_uri_with_password", "transport"):
            self.__dict__.pop(cached, None)
        self.workers.clear()
        self.update_workers()

    def find_handler(self, request: HTTPServerRequest, **kwargs: Any) -> Any:
        refusal = None if request.path == "/healthcheck" else self._access.refusal(request.headers)
        if not refusal and request.path == "/broker" and not redis_url(self._profile):
            refusal = 503, NO_STACK
        if refusal:
            return self.get_handler_delegate(request, _Refuse, {"refusal": refusal})
        request.headers["Authorization"] = self._authorization
        return super().find_handler(request, **kwargs)


def serve(profile: Profile, database: Database, access: Access, listener: socket.socket) -> None:
    """Until SIGTERM or SIGINT."""
    for name in [name for name in os.environ if name.startswith(("CELERY_", "FLOWER_"))]:
        del os.environ[name]  # they are another application's, and would beat our settings
    for chatty in ("tornado.access", "flower.inspector", "kombu.mixins"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    REGISTRY.register(JournalMetrics([(database, profile)]))
    asyncio.run(_serve(profile, database, access, listener))


async def _serve(
    profile: Profile, database: Database, access: Access, listener: socket.socket
) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    context = _Site(profile, database, access)
    listener.setblocking(False)
    HTTPServer(context).add_socket(listener)
    log.info("Flower is at %s/tasks", url_of(listener))
    context.events.start()
    await stop.wait()
