"""Lets tasks that reach the journal at the same moment share one transaction, and its waits."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from memspool.errors import JournalBusy, JournalUnreachable

Item = TypeVar("Item")
Result = TypeVar("Result")

_GATHER_SECONDS = 0.004


@dataclass
class _Entry:
    item: Any
    done: bool = False
    result: Any = None
    error: BaseException | None = None


class SharedCommits:
    """Runs one transaction at a time, each for all the items that have gathered meanwhile."""

    def __init__(self) -> None:
        self._waiting: list[_Entry] = []
        lock = threading.Lock()
        self._arrived, self._ended = threading.Condition(lock), threading.Condition(lock)
        self._committing = False
        self._expected = 0

    def run(
        self, transaction: Callable[[list[Item]], Sequence[Result]], item: Item, expected: int = 0
    ) -> Result:
        """Return the result for `item`, once it is on disk. All callers give the same function.

        It may run on another thread, and more than once: another item's failure undoes it too.
        It waits a moment for `expected` items, as calls that began together often end so.
        """
        entry, group = _Entry(item), []
        with self._ended:
            self._waiting.append(entry)
            if len(self._waiting) == self._expected:
                self._arrived.notify()
            self._ended.wait_for(lambda: entry.done or not self._committing)
            if not entry.done:
                self._committing, self._expected = True, expected
                self._arrived.wait_for(lambda: len(self._waiting) >= expected, _GATHER_SECONDS)
                group, self._waiting = self._waiting, []
        if group:
            try:
                _commit(transaction, group)
            finally:
                with self._ended:
                    self._committing = False
                    self._ended.notify_all()
        if entry.error:
            raise entry.error
        return cast(Result, entry.result)


def _commit(transaction: Callable[[list[Any]], Sequence[Any]], group: list[_Entry]) -> None:
    """Run the transaction for the whole group or, if one of them spoils it, for each alone."""
    try:
        results = transaction([entry.item for entry in group])
    except BaseException as error:  # noqa: BLE001 - raised on the threads that it concerns
        if len(group) > 1 and not isinstance(error, JournalBusy | JournalUnreachable):
            for entry in group:
                _commit(transaction, [entry])
            return
        for entry in group:
            entry.error, entry.done = error, True
    else:
        for entry, result in zip(group, results, strict=True):
            entry.result, entry.done = result, True
