"""Clocks for time and for processor time. The peers' environment imports this too."""

import statistics
import threading
import time
from contextlib import suppress

import psutil


def median_ms(call, arguments):
    return in_turn_ms([call], arguments)[0]


def in_turn_ms(calls, arguments, pause=0):
    """Each call's median. They take turns, so that the machine's slow spells fall on all."""
    times = [[] for _ in calls]
    for each in list(arguments):
        for call, taken in zip(calls, times, strict=True):
            if pause:
                time.sleep(pause)
            began = time.perf_counter()
            call(*each)
            taken.append(time.perf_counter() - began)
    return [statistics.median(taken) * 1000 for taken in times]


def cpu_seconds(*roots):
    """The processor time of these processes and of all their descendants, living or ended."""
    total = 0
    for root in map(psutil.Process, roots):
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):  # its parent has its time now
                total += sum(process.cpu_times()[:4])
    return total


def enqueue(call, turns, roots):
    """Return the median milliseconds of a call, and the processor's mean for it in `roots`."""
    before = cpu_seconds(*roots)
    milliseconds = median_ms(call, turns)
    return {"ms": milliseconds, "enqueue CPU": (cpu_seconds(*roots) - before) * 1000 / len(turns)}


class Tally:
    """A job that does nothing. Its clocks run from the first job to the last."""

    def __init__(self, jobs, roots):
        self._jobs, self._roots = jobs, roots
        self._count = 0
        self._marks = []
        self._lock = threading.Lock()
        self._done = threading.Event()

    def count(self):
        with self._lock:
            self._count += 1
            if self._count == 1:
                used = cpu_seconds(*self._roots)
                self._marks.append((time.perf_counter(), used))
            elif self._count == self._jobs:
                self._marks.append((time.perf_counter(), cpu_seconds(*self._roots)))
                self._done.set()

    def figures(self):
        if not self._done.wait(600):
            raise TimeoutError(f"only {self._count} of {self._jobs} jobs were run")
        (began, before), (ended, after) = self._marks
        timed = self._jobs - 1
        return {"/s": timed / (ended - began), "drain CPU": (after - before) * 1000 / timed}
