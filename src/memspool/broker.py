"""Sends notifications: the Celery messages that tell a worker where to look, by id and never text.

All code in this package that relies on the internals of Celery or Kombu is here.
"""

import hashlib
import threading
from dataclasses import dataclass
from typing import Any

from memspool.events import Kind
from memspool.journal.queue.streams import ReadyStream

MAX_UNREAD_NOTIFICATIONS = 50

_IN_PROCESS = "memory://localhost/"


@dataclass(frozen=True)
class Notification:
    """Names the stream or the request that a task is to work on."""

    kind: Kind
    route: str
    profile: str
    provider: str
    stream: int | None = None
    request: int | None = None
    slot: int | None = None
    """Tells apart a scheduler's tasks that name no stream, and take whichever are due."""

    @classmethod
    def for_stream(cls, route: str, profile: str, waiting: ReadyStream) -> "Notification":
        """Build the notification for a stream that is ready."""
        return cls(waiting.kind, route, profile, waiting.provider, stream=waiting.id)

    def arguments(self) -> dict[str, object]:
        """Return the task's keyword arguments."""
        given = {name: value for name, value in vars(self).items() if value is not None}
        return {name: value for name, value in given.items() if name != "kind"}

    def label(self) -> str:
        """Format the arguments as a monitor shows them."""
        return repr({name: value for name, value in self.arguments().items() if name != "route"})


def route_of(journal_id: str, profile: str) -> str:
    """Name one profile of one journal, so that many can share a Redis."""
    return hashlib.sha256(f"{journal_id}/{profile}".encode()).hexdigest()[:16]


def queue_of(route: str, kind: Kind) -> str:
    """Name the Celery queue for one kind of a profile's tasks."""
    return f"memspool.{route}.{'fast' if kind in (Kind.TOOL, Kind.RECALL) else 'writes'}"


def make_app(redis_url: str | None, **transport_options: float) -> Any:
    """Create a Celery app of our own, which leaves the host program's alone."""
    from celery import Celery

    url = _for_kombu(redis_url)
    app = Celery("memspool", set_as_current=False, fixups=[], loader="app")
    app.backend_cls = "disabled"
    app.conf.update(
        # Not broker_read_url or broker_write_url: a worker hands those to Flower, password and all.
        broker_url=url,
        broker_transport_options=transport_options if redis_url else {"polling_interval": 0.01},
        task_ignore_result=True,
        result_backend_thread_safe=True,  # or each new thread reads every package's entry points
        task_publish_retry=False,
        task_send_sent_event=redis_url is not None,
        accept_content=["json"],
    )
    return app


def fault_of(redis_url: str, seconds: float) -> str | None:
    """Return why a Redis cannot be used, or None if it can."""
    import redis

    timeouts = {"socket_timeout": seconds, "socket_connect_timeout": seconds}
    try:
        with redis.Redis.from_url(redis_url, **timeouts) as server:
            server.ping()
    except redis.AuthenticationError:
        return "refuses the password"
    except (redis.RedisError, OSError) as error:
        return f"does not answer ({str(error).rstrip('.')})"
    return None


def _for_kombu(url: str | None) -> str:
    if url is None:
        return _IN_PROCESS
    if url.startswith("unix://"):
        return "redis+socket://" + url.removeprefix("unix://")
    if url.startswith("rediss://") and "ssl_cert_reqs" not in url:
        return f"{url}{'&' if '?' in url else '?'}ssl_cert_reqs=required"  # Kombu's default is none
    return url


class Publisher:
    """Sends notifications, and gives up at once on a Redis that is down or frozen."""

    def __init__(self, redis_url: str | None) -> None:
        self._url = _for_kombu(redis_url)
        self._app = make_app(
            redis_url, socket_timeout=0.25, socket_connect_timeout=0.25, max_retries=0
        )
        self._lock = threading.Lock()
        self._connection: Any = None

    def send(
        self,
        notification: Notification,
        *,
        queue: str | None = None,
        task_id: str | None = None,
        retries: int = 0,
    ) -> None:
        """Publish a task, to `queue` if given, or else to its usual queue unless that is full."""
        usual = queue_of(notification.route, notification.kind)
        # A connection of its own, by URL: Celery's pools are shared by every app with the same
        # URL, and CELERY_* variables beat an app's settings.
        with self._lock:
            if self._connection is None:
                self._connection = self._app.connection_for_write(self._url)
            try:
                if queue is None and self._is_full(usual):
                    return
                self._app.send_task(
                    notification.kind.task,
                    kwargs=notification.arguments(),
                    kwargsrepr=notification.label(),
                    queue=queue or usual,
                    headers={"is_request": notification.request is not None},
                    task_id=task_id,
                    retries=retries,
                    ignore_result=True,
                    connection=self._connection,
                )
            except Exception:
                self._disconnect()
                raise

    def close(self) -> None:
        """Disconnect from the broker."""
        with self._lock:
            self._disconnect()

    def _is_full(self, queue: str) -> bool:
        """Say whether nobody reads a queue. The next worker's scheduler finds the work anyway."""
        if self._url == _IN_PROCESS:
            return False
        return bool(self._connection.default_channel.client.llen(queue) >= MAX_UNREAD_NOTIFICATIONS)

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.collect()
