"""The two thread pools of a worker: one for its timers, and one for its tasks."""

import threading

import pytest

from memspool.workers import slots
from memspool.workers.periodic_task import PeriodicTask
from memspool.workers.slots import Slots
from memspool.workers.timers import TimerPool
from support.waiting import until


@pytest.fixture
def release():
    yield (event := threading.Event())
    event.set()


def test_stuck_and_failing_timers_delay_no_other_and_leave_no_thread(release):
    done, threads, stuck, runs = threading.Event(), set(), [], []
    pool = TimerPool(until=done)

    def hang():
        threads.add(threading.current_thread())
        stuck.append(1)
        release.wait(60)

    hung = [pool.add("hanging", hang) for _ in range(6)]
    failing = pool.add("failing", lambda: 1 / 0)
    recurring = pool.add("recurring", lambda: runs.append(1) or 0.001)
    PeriodicTask("threads", pool.add_thread_if_late, 0.01, until=done)
    try:
        until(lambda: len(runs) > 3 and len(stuck) == 6)
        assert "ZeroDivisionError" in failing.health.problem
        recurring.cancel()
        for _ in range(3):
            hung[0].wake()  # while it runs, which must neither be lost nor run it twice at once
        assert len(stuck) == 6
        release.set()
        until(lambda: len(stuck) == 7 and sum(thread.is_alive() for thread in threads) <= 1)
    finally:
        done.set()


def test_work_waits_only_for_its_own_key_and_idle_threads_end(release, monkeypatch):
    monkeypatch.setattr(slots, "_IDLE_SECONDS", 0.01)
    pool, begun, threads = Slots(), [], set()

    def hang(name):
        threads.add(threading.current_thread())
        begun.append(name)
        release.wait(60)

    for _ in range(5):
        pool.run("full", 2, lambda: hang("full"))
    pool.run("other", 1, lambda: 1 / 0)
    pool.run("other", 1, lambda: hang("other"))
    until(lambda: sorted(begun) == ["full", "full", "other"])
    release.set()
    until(lambda: len(begun) == 6)
    pool.close()
    until(lambda: not any(thread.is_alive() for thread in threads))
