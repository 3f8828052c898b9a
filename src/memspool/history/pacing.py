"""Long work takes the journal's write lock in short turns, so that live turns never wait long."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from memspool.journal import Database, Transaction

T = TypeVar("T")

PATIENCE = 30.0
EVENTS_PER_COMMIT = 20
CHARS_PER_COMMIT = 50_000

_DELETIONS_PER_COMMIT = 100
_PAUSE_SECONDS = 0.001  # the write lock has no queue; let others have it


@contextmanager
def short_write(database: Database) -> Iterator[Transaction]:
    """Atomic but not yet durable: what a power cut takes, a rerun adds again."""
    with database.write(durable=False, timeout=PATIENCE) as tx:
        yield tx
    time.sleep(_PAUSE_SECONDS)


def chunks(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """As many as one transaction may delete, with a pause after each."""
    for start in range(0, len(items), _DELETIONS_PER_COMMIT):
        yield items[start : start + _DELETIONS_PER_COMMIT]
        time.sleep(_PAUSE_SECONDS)
