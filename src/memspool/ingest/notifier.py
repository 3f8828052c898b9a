"""Notifies workers off the caller's thread. A lost notification only leaves work to a scheduler."""

import logging
import os
import queue
import threading

from memspool.broker import Notification, Publisher, fault_of
from memspool.errors import describe

log = logging.getLogger(__name__)

_MOST_WAITING = 1000
_MOST_BROKERS = 16
_IDLE_SECONDS = 10


class _Notifier:
    """One thread for all clients of a process, alive only while there is something to send."""

    def __init__(self) -> None:
        self.busy = threading.Lock()
        self._lock = threading.Lock()
        self._waiting: queue.SimpleQueue[tuple[str, Notification]] = queue.SimpleQueue()
        self._running = False
        self._publishers: dict[str, Publisher] = {}
        self._failing: set[str] = set()

    def notify(self, redis_url: str, notification: Notification) -> None:
        with self._lock:
            if self._waiting.qsize() < _MOST_WAITING:
                self._waiting.put((redis_url, notification))
            if not self._running:
                try:
                    threading.Thread(target=self._run, name="memspool-notify", daemon=True).start()
                except RuntimeError as error:  # the interpreter is exiting, or out of threads
                    log.warning("Leaving a notification to the scheduler: %s", error)
                else:
                    self._running = True

    def _run(self) -> None:
        while True:
            try:
                redis_url, notification = self._waiting.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                with self._lock:
                    if self._waiting.empty():
                        self._running = False
                        return
            else:
                with self.busy:
                    self._send(redis_url, notification)

    def _send(self, redis_url: str, notification: Notification) -> None:
        try:
            if redis_url not in self._publishers:
                if len(self._publishers) >= _MOST_BROKERS:  # each restart of a stack has a new URL
                    self._publishers.pop(next(iter(self._publishers))).close()
                self._publishers[redis_url] = Publisher(redis_url)
            self._publishers[redis_url].send(notification)
        except Exception as error:  # noqa: BLE001 - this thread's outer edge
            if redis_url not in self._failing:
                fault = fault_of(redis_url, 0.25) or f"failed: {describe(error)}"
                log.warning("Work waits in the journal, as Redis %s", fault)
            self._failing.add(redis_url)
        else:
            self._failing.discard(redis_url)


_notifier = _Notifier()
_parents: list[_Notifier] = []


def notify(redis_url: str, notification: Notification) -> None:
    """Queue a notification for the broker, and return at once."""
    _notifier.notify(redis_url, notification)


def _start_afresh() -> None:
    global _notifier
    _parents.append(_notifier)  # if collected, it would close sockets that the parent uses
    _notifier = _Notifier()


# A fork in the middle of importing Celery would leave the child with import locks that never open.
os.register_at_fork(
    before=lambda: _notifier.busy.acquire(),
    after_in_parent=lambda: _notifier.busy.release(),
    after_in_child=_start_afresh,
)
