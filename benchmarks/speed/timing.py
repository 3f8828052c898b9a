import statistics
import threading
import time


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


class Tally:
    """A job that does nothing. Its rate leaves out the time that a worker takes to start."""

    def __init__(self, jobs):
        self._jobs = jobs
        self._times = []
        self._done = threading.Event()

    def count(self):
        self._times.append(time.perf_counter())
        if len(self._times) >= self._jobs:
            self._done.set()

    def rate(self):
        if not self._done.wait(600):
            raise TimeoutError(f"only {len(self._times)} of {self._jobs} jobs were run")
        return (self._jobs - 1) / (max(self._times) - min(self._times))
