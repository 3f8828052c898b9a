"""Sends a worker's notifications to itself, and tracks the tasks that result."""

import logging
import threading
import time
from dataclasses import dataclass

from memspool.broker import Notification, Publisher

log = logging.getLogger(__name__)

_LOST_AFTER_SECONDS = 2.0
_RECONNECT_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 30.0
_CRASH_KEPT_SECONDS = 10  # after its pause, by when the task has run again or is no longer needed


@dataclass(frozen=True)
class _Crash:
    fault: str
    pause: float
    retry_at: float


class WorkerDispatcher:
    """Notifies the worker's own queue, as a worker picks only work that it can and may do."""

    def __init__(self, redis_url: str | None, queue: str) -> None:
        self.queue = queue
        self.active_at = time.monotonic()
        self._publisher = Publisher(redis_url)
        self._lock = threading.Lock()
        self._notified_at: dict[Notification, float] = {}
        self._received: set[Notification] = set()
        self._crashes: dict[Notification, _Crash] = {}
        self._failed_at: float | None = None

    def outstanding(self) -> set[Notification]:
        """Return the notifications that are on their way, waiting for a slot, or running."""
        with self._lock:
            oldest = time.monotonic() - _LOST_AFTER_SECONDS
            self._notified_at = {sent: at for sent, at in self._notified_at.items() if at > oldest}
            return self._received | self._notified_at.keys()

    @property
    def available(self) -> bool:
        """Whether to try the broker. It is left alone for a moment after a failure."""
        return self._failed_at is None or time.monotonic() - self._failed_at > _RECONNECT_SECONDS

    def notify(
        self, notification: Notification, task_id: str | None = None, retries: int = 0
    ) -> None:
        """Send a notification, unless the broker is unavailable."""
        if not self.available:
            return
        with self._lock:
            self._notified_at[notification] = time.monotonic()
        try:
            self._publisher.send(notification, queue=self.queue, task_id=task_id, retries=retries)
        except Exception as error:  # noqa: BLE001 - the work is in the journal, for a later sweep
            if self._failed_at is None:
                log.warning("The broker is out of reach (%s)", type(error).__name__)
            self._failed_at = time.monotonic()
        else:
            self._failed_at = None

    def received(self, notification: Notification) -> None:
        """Record that Celery has received a task."""
        with self._lock:
            self._notified_at.pop(notification, None)
            self._received.add(notification)

    def finished(self, notification: Notification, fault: str | None = None) -> None:
        """Record a task's end, and back off after a `fault` that the journal has no record of."""
        with self._lock:
            self._received.discard(notification)
            self.active_at = now = time.monotonic()
            last = self._crashes.pop(notification, None)
            if fault:
                pause = min(2 * last.pause, _LONGEST_PAUSE_SECONDS) if last else 1.0
                self._crashes[notification] = _Crash(fault, pause, now + pause)

    def backing_off(self) -> set[Notification]:
        """Return the notifications whose task has crashed, and that must not be sent again yet."""
        now = time.monotonic()
        return {each for each, crash in self._recent_crashes().items() if crash.retry_at > now}

    def fault(self, route: str) -> str | None:
        """Return the error of a route's task that crashed, and has not succeeded since."""
        crashes = self._recent_crashes().items()
        return next((crash.fault for each, crash in crashes if each.route == route), None)

    def _recent_crashes(self) -> dict[Notification, _Crash]:
        with self._lock:
            oldest = time.monotonic() - _CRASH_KEPT_SECONDS
            self._crashes = {n: c for n, c in self._crashes.items() if c.retry_at > oldest}
            return dict(self._crashes)

    def reconnected(self) -> None:
        """Forget the tasks that Celery may have dropped. To send one twice does no harm."""
        with self._lock:
            self._received.clear()
            self._notified_at.clear()
