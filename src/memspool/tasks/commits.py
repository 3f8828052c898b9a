"""Lets tasks that reach the journal at the same moment share one transaction, and its waits."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from memspool.errors import JournalBusy, JournalUnreachable

Item = TypeVar("Item")
Result = TypeVar("Result")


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
        self._changed = threading.Condition()
        self._committing = False

    def run(self, transaction: Callable[[list[Item]], Sequence[Result]], item: Item) -> Result:
        """Return the result for `item`, once it is on disk. All callers give the same function.

        It may run on another thread, and more than once: another item's failure undoes it too.
        """
        entry, group = _Entry(item), []
        with self._changed:
            self._waiting.append(entry)
            self._changed.wait_for(lambda: entry.done or not self._committing)
            if not entry.done:
                self._committing, group, self._waiting = True, self._waiting, []
        if group:
            try:
                _commit(transaction, group)
            finally:
                with self._changed:
                    self._committing = False
                    self._changed.notify_all()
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
