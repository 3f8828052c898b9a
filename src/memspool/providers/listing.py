"""Helps adapters to list a provider's memories: reads their pages, and their dates."""

import math
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import TypeVar

from memspool.providers.contract import Memory

T = TypeVar("T")


def read_pages(
    page: Callable[[int, int], tuple[list[T], bool]], limit: int, largest: int
) -> list[T]:
    """Read up to `limit` items, from pages that hold at most `largest`.

    `page` takes a number from 1 and a size, and returns the items and whether more follow. It may
    leave items out, so up to twice as many pages are read as full ones would take.
    """
    size = min(limit, largest)
    items: list[T] = []
    for number in range(1, 2 * math.ceil(limit / largest) + 1):
        found, more = page(number, size)
        items += found
        if not more or len(items) >= limit:
            break
    return items[:limit]


def newest(memories: Iterable[Memory], limit: int) -> list[Memory]:
    """Return the `limit` newest memories, the newest first and those without a date last."""
    return sorted(memories, key=lambda memory: -(memory.updated_at or 0))[:limit]


def epoch_seconds(date: object) -> float | None:
    """Convert an ISO 8601 date, in UTC unless it names a zone. Anything else is no date."""
    try:
        parsed = datetime.fromisoformat(str(date))
    except ValueError:
        return None
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
