"""Runs a worker's tasks on threads that all profiles share, with a limit for each kind of work."""

import logging
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from memspool.errors import describe

log = logging.getLogger(__name__)

_IDLE_SECONDS = 5.0
_MOST_IDLE_THREADS = 16

_Work = Callable[[], object]


@dataclass
class _Lane:
    limit: int = 0
    running: int = 0
    waiting: deque[_Work] = field(default_factory=deque)


class Slots:
    """A thread pool in which only work with the same key ever waits for other work.

    Unlike a `ThreadPoolExecutor` for each key, it gives up the threads that have become idle.
    """

    def __init__(self) -> None:
        lock = threading.Lock()
        self._has_work, self._lane_ended = threading.Condition(lock), threading.Condition(lock)
        self._lanes: defaultdict[Hashable, _Lane] = defaultdict(_Lane)
        self._admitted: deque[tuple[Hashable, _Work]] = deque()
        self._idle_threads = 0

    def run(self, key: Hashable, limit: int, work: _Work) -> None:
        """Call `work` in another thread, once fewer than `limit` with its key are running."""
        with self._has_work:
            lane = self._lanes[key]
            lane.limit = limit
            lane.waiting.append(work)
            while lane.waiting and lane.running < limit:
                if self._idle_threads <= len(self._admitted):
                    threading.Thread(target=self._serve, daemon=True).start()
                    self._idle_threads += 1
                lane.running += 1
                self._admitted.append((key, lane.waiting.popleft()))
                self._has_work.notify()

    def close(self) -> None:
        """Drop the work that is waiting for a slot, and wait for the rest."""
        with self._has_work:
            for lane in self._lanes.values():
                lane.waiting.clear()
            self._lane_ended.wait_for(lambda: not self._lanes)

    def _serve(self) -> None:
        while admitted := self._take():
            key, work = admitted
            try:
                work()
            except BaseException as error:  # noqa: BLE001 - this thread's outer edge
                log.error("Celery failed around a task: %s", describe(error))
            self._finish(key)

    def _take(self) -> tuple[Hashable, _Work] | None:
        with self._has_work:
            if self._idle_threads <= _MOST_IDLE_THREADS:
                self._has_work.wait_for(lambda: self._admitted, _IDLE_SECONDS)
            self._idle_threads -= 1
            return self._admitted.popleft() if self._admitted else None

    def _finish(self, key: Hashable) -> None:
        with self._has_work:
            self._idle_threads += 1
            lane = self._lanes[key]
            if lane.waiting and lane.running <= lane.limit:
                self._admitted.append((key, lane.waiting.popleft()))
                return
            lane.running -= 1
            if not lane.running:
                del self._lanes[key]
                self._lane_ended.notify_all()
