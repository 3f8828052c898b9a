"""Helps adapters to list a provider's memories: reads their pages, and their dates."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import TypeVar

T = TypeVar("T")


def read_pages(
    page: Callable[[int, int], tuple[list[T], bool]], limit: int, largest: int
) -> list[T]:
    """Read up to `limit` items, in no more requests than full pages would take.

    `page` takes a number from 1 and a size, and returns the items and whether more follow.
    """
    size = min(limit, largest)
    items: list[T] = []
    for number, _ in enumerate(range(0, limit, size), 1):
        found, more = page(number, size)
        items += found
        if not more:
            break
    return items[:limit]


def epoch_seconds(date: object) -> float | None:
    """Convert an ISO 8601 date, in UTC unless it names a zone. Anything else is no date."""
    try:
        parsed = datetime.fromisoformat(str(date))
    except ValueError:
        return None
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
