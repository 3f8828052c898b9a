"""Runs the timers of many profiles on a few threads, so that a slow one delays no other.

One thread takes the timers in turn. Another joins it only while they have to wait, and leaves as
soon as it is not needed. So the threads grow with the timers that are stuck, not with all of them.
"""

import heapq
import itertools
import math
import threading
import time
from collections.abc import Callable

from memspool.workers.periodic_task import Health

_LONGEST_WAIT_SECONDS = 0.03
_BUSY_THREADS = 4  # beyond these, another starts only if all of them are stuck
_STUCK_SECONDS = 0.25
_RETRY_SECONDS = 1.0


def until_multiple_of(seconds: float) -> float:
    """Return a wait that ends together with others of its length, as to wake up costs most."""
    return seconds - time.monotonic() % seconds


class Timer:
    """A function that is called when it is due or woken, and never by two threads at once."""

    def __init__(
        self, pool: "TimerPool", name: str, work: Callable[[], float | None], min_gap: float
    ) -> None:
        self.health = Health(name)
        self.work = work
        self.min_gap = min_gap
        self.due_at = math.inf
        self.not_before = 0.0
        self.running = self.cancelled = False
        self._pool = pool

    def wake(self) -> None:
        """Run it as soon as `min_gap` allows, or once more if it is running. Any thread may."""
        self._pool.schedule(self, 0)

    def cancel(self) -> None:
        """Begin no more runs."""
        self.cancelled = True


class TimerPool:
    """The timers of one kind, by due time. Nothing runs until `add_thread_if_late` is called."""

    def __init__(self, until: threading.Event) -> None:
        self._until = until
        self._changed = threading.Condition(threading.Lock())
        self._heap: list[tuple[float, int, Timer]] = []
        self._order = itertools.count()
        self._threads = 0
        self._one_is_free = False
        self._last_begun_at = 0.0

    def add(self, name: str, work: Callable[[], float | None], *, min_gap: float = 0) -> Timer:
        """Add a timer, which is due at once.

        `work` returns the seconds until its next run, or None to wait until it is woken. It is
        tried again if it raises. At least `min_gap` seconds lie between two runs.
        """
        timer = Timer(self, name, work, min_gap)
        timer.wake()
        return timer

    def schedule(self, timer: Timer, seconds: float) -> None:
        """Have a timer run within so many seconds."""
        with self._changed:
            due_at = max(time.monotonic() + seconds, timer.not_before)
            if due_at < timer.due_at:
                timer.due_at = due_at
                if not timer.running:
                    self._push(timer)

    def add_thread_if_late(self) -> None:
        """Start a thread if a timer waits for one. The owner calls this many times a second."""
        with self._changed:
            now = time.monotonic()
            waited = now - self._heap[0][0] if self._heap and not self._one_is_free else 0
            late = waited > _LONGEST_WAIT_SECONDS
            may_help = self._threads < _BUSY_THREADS or now - self._last_begun_at > _STUCK_SECONDS
            if (self._threads == 0 or (late and may_help)) and not self._until.is_set():
                threading.Thread(target=self._work, daemon=True).start()
                self._threads += 1

    def _push(self, timer: Timer) -> None:
        heapq.heappush(self._heap, (timer.due_at, next(self._order), timer))
        if self._heap[0][2] is timer:
            self._changed.notify()

    def _work(self) -> None:
        while timer := self._take():
            seconds, min_gap = _RETRY_SECONDS, _RETRY_SECONDS
            with timer.health.recording():
                asked = timer.work()
                seconds, min_gap = math.inf if asked is None else asked, timer.min_gap
            with self._changed:
                now = time.monotonic()
                timer.running, timer.not_before = False, now + min_gap
                timer.due_at = max(min(timer.due_at, now + seconds), timer.not_before)
                if timer.due_at < math.inf:
                    self._push(timer)

    def _take(self) -> Timer | None:
        """Wait for the next timer. Return None if this thread is no longer needed."""
        with self._changed:
            while not self._until.is_set():
                now = time.monotonic()
                if self._heap and self._heap[0][0] <= now:
                    due_at, _, timer = heapq.heappop(self._heap)
                    if due_at != timer.due_at or timer.running or timer.cancelled:
                        continue  # it was woken, and has run, since this entry was made
                    timer.running, timer.due_at, self._last_begun_at = True, math.inf, now
                    return timer
                if self._one_is_free:
                    break
                self._one_is_free = True
                self._changed.wait(self._heap[0][0] - now if self._heap else None)
                self._one_is_free = False
            self._threads -= 1
            return None
