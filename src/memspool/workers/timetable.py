"""Runs the recurring chores of many profiles on a few threads, so that a slow one delays no other.

One thread takes the chores in turn. Another joins it only while they have to wait, and leaves as
soon as it is not needed. So the threads grow with the chores that are stuck, not with all of them.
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


class Chore:
    """A function that is called when it is due or woken, and never by two threads at once."""

    def __init__(
        self, timetable: "Timetable", name: str, work: Callable[[], float | None], rest: float
    ) -> None:
        self.health = Health(name)
        self.work = work
        self.rest = rest
        self.due_at = math.inf
        self.rested_at = 0.0
        self.running = self.cancelled = False
        self._timetable = timetable

    def wake(self) -> None:
        """Have it run as soon as it has rested, or once more if it is running. Any thread may."""
        self._timetable.plan(self, 0)

    def cancel(self) -> None:
        """Begin no more runs."""
        self.cancelled = True


class Timetable:
    """The chores of one kind, by due time. Nothing runs until `add_thread_if_late` is called."""

    def __init__(self, until: threading.Event) -> None:
        self._until = until
        self._changed = threading.Condition(threading.Lock())
        self._plan: list[tuple[float, int, Chore]] = []
        self._order = itertools.count()
        self._threads = 0
        self._one_is_free = False
        self._last_begun_at = 0.0

    def add(self, name: str, work: Callable[[], float | None], *, rest: float = 0) -> Chore:
        """Add a chore, which is due at once.

        `work` returns the seconds until its next run, or None to wait until it is woken. It is
        tried again if it raises. At least `rest` seconds lie between two runs.
        """
        chore = Chore(self, name, work, rest)
        chore.wake()
        return chore

    def plan(self, chore: Chore, seconds: float) -> None:
        """Have a chore run within so many seconds."""
        with self._changed:
            due_at = max(time.monotonic() + seconds, chore.rested_at)
            if due_at < chore.due_at:
                chore.due_at = due_at
                if not chore.running:
                    self._enter(chore)

    def add_thread_if_late(self) -> None:
        """Start a thread if a chore waits for one. The owner calls this many times a second."""
        with self._changed:
            now = time.monotonic()
            waited = now - self._plan[0][0] if self._plan and not self._one_is_free else 0
            late = waited > _LONGEST_WAIT_SECONDS
            may_help = self._threads < _BUSY_THREADS or now - self._last_begun_at > _STUCK_SECONDS
            if (self._threads == 0 or (late and may_help)) and not self._until.is_set():
                threading.Thread(target=self._work, daemon=True).start()
                self._threads += 1

    def _enter(self, chore: Chore) -> None:
        heapq.heappush(self._plan, (chore.due_at, next(self._order), chore))
        if self._plan[0][2] is chore:
            self._changed.notify()

    def _work(self) -> None:
        while chore := self._take():
            seconds, rest = _RETRY_SECONDS, _RETRY_SECONDS
            with chore.health.recording():
                asked = chore.work()
                seconds, rest = math.inf if asked is None else asked, chore.rest
            with self._changed:
                now = time.monotonic()
                chore.running, chore.rested_at = False, now + rest
                chore.due_at = max(min(chore.due_at, now + seconds), chore.rested_at)
                if chore.due_at < math.inf:
                    self._enter(chore)

    def _take(self) -> Chore | None:
        """Wait for the next chore. Return None if this thread is no longer needed."""
        with self._changed:
            while not self._until.is_set():
                now = time.monotonic()
                if self._plan and self._plan[0][0] <= now:
                    due_at, _, chore = heapq.heappop(self._plan)
                    if due_at != chore.due_at or chore.running or chore.cancelled:
                        continue  # it was woken, and has run, since this entry was made
                    chore.running, chore.due_at, self._last_begun_at = True, math.inf, now
                    return chore
                if self._one_is_free:
                    break
                self._one_is_free = True
                self._changed.wait(self._plan[0][0] - now if self._plan else None)
                self._one_is_free = False
            self._threads -= 1
            return None
