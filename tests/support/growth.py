"""Tells a cost that is linear from one that is quadratic, with no regard to the machine's speed."""

import time
from collections.abc import Callable

_GROWTH = 128
_MOST_PER_ITEM = 16


def assert_linear(prepare: Callable[[int], Callable[[], object]], size: int, what: object) -> None:
    """Fail if each item costs 16 times as much in an input that is 128 times as long.

    `prepare` takes a size and returns the work to do. The cost is this thread's processor time, to
    which other processes add nothing. An item of a quadratic job costs 128 times as much, and one
    of a linear job the same. The long input is tried only if one of 8 times the size looks
    suspect, so noise can cost time and cannot cause a failure.
    """
    small = min(_cost_per_item(prepare, size) for _ in range(2))
    if _cost_per_item(prepare, size * 8) > 2.5 * small:
        growth = _cost_per_item(prepare, size * _GROWTH) / small
        assert growth < _MOST_PER_ITEM, f"each item of {what!r} costs {growth:.0f} times as much"


def _cost_per_item(prepare: Callable[[int], Callable[[], object]], size: int) -> float:
    work = prepare(size)
    began = time.thread_time()
    work()
    # Work of microseconds runs from the processor's cache, and is no measure for a long input.
    return (time.thread_time() - began + 1e-4) / size
