"""Splits long work into short transactions, so that live turns never wait long for the lock."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from memspool.journal import Database, Transaction

T = TypeVar("T")

Progress = Callable[[str, int], None]
"""Is told what is being counted, such as `messages read`, and the count so far."""

LOCK_TIMEOUT = 30.0
EVENTS_PER_COMMIT = 20
CHARS_PER_COMMIT = 50_000

_DELETIONS_PER_COMMIT = 100
_PAUSE_SECONDS = 0.001  # the write lock has no queue; let others have it


def unwatched(what: str, count: int) -> None:
    """Ignore progress, for a caller that shows none."""


@contextmanager
def short_write(database: Database) -> Iterator[Transaction]:
    """Begin an atomic write that is not yet durable. A rerun adds what a power cut takes."""
    with database.write(durable=False, timeout=LOCK_TIMEOUT) as tx:
        yield tx
    time.sleep(_PAUSE_SECONDS)


def paced(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """Yield as many items at a time as one transaction may delete, and pause after each part."""
    for start in range(0, len(items), _DELETIONS_PER_COMMIT):
        yield items[start : start + _DELETIONS_PER_COMMIT]
        time.sleep(_PAUSE_SECONDS)
