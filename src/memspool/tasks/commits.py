"""Lets tasks that write at the same moment share one transaction, and so one wait for the disk."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from sqlalchemy import Executable

from memspool.events import Kind
from memspool.journal import Database, Transaction
from memspool.journal.queue import totals
from memspool.journal.queue.providers import Health

T = TypeVar("T")


class SharedTransaction(Transaction):
    """A transaction of several tasks, with the bookkeeping that they need do only once."""

    def __init__(self, tx: Transaction) -> None:
        super().__init__(tx.connection, tx.now)
        self.delivered: dict[tuple[str, str], list[float]] = defaultdict(list)
        """By profile and provider, when each job that it settles was queued, for the totals."""
        self.working: dict[tuple[str, Kind], Health] = {}
        """The providers, with the kind of event, whose success it has put on record."""
        self._later: dict[Executable, list[Mapping[str, object]]] = defaultdict(list)

    def execute_later(self, statement: Executable, rows: Sequence[Mapping[str, object]]) -> None:
        self._later[statement] += rows

    def finish(self) -> None:
        """Write what the tasks have left for the end, with one call for each statement."""
        for statement, rows in self._later.items():
            self.execute_many(statement, rows)
        for (profile, provider), queued_at in self.delivered.items():
            totals.delivered(self, profile, provider, queued_at)


@dataclass
class _Entry:
    work: Callable[[SharedTransaction], Any]
    done: bool = False
    result: Any = None
    error: BaseException | None = None


class SharedCommits:
    """Groups writes into transactions. Each takes work for `open_seconds`, as agents may wait."""

    def __init__(self, database: Database, open_seconds: float = 0.02) -> None:
        self._open_seconds = open_seconds
        self._database = database
        self._waiting: deque[_Entry] = deque()
        self._changed = threading.Condition()
        self._committing = False

    def run(self, work: Callable[[SharedTransaction], T]) -> T:
        """Run `work` in a transaction, which is on disk when this returns, or undone if it raises.

        The work may run on another thread, and more than once: another's failure undoes it too.
        """
        entry = _Entry(work)
        with self._changed:
            self._waiting.append(entry)
            self._changed.wait_for(lambda: entry.done or not self._committing)
            if leads := not entry.done:
                self._committing = True
        if leads:
            try:
                while not entry.done:
                    self._commit_waiting()
            finally:
                with self._changed:
                    self._committing = False
                    self._changed.notify_all()
        if entry.error:
            raise entry.error
        return cast(T, entry.result)

    def _commit_waiting(self) -> None:
        group: list[_Entry] = []
        working = False
        try:
            with self._database.write() as opened:
                tx = SharedTransaction(opened)
                closes_at = time.monotonic() + self._open_seconds
                while self._waiting and (not group or time.monotonic() < closes_at):
                    group.append(entry := self._waiting.popleft())
                    working = True
                    entry.result = entry.work(tx)
                    working = False
                tx.finish()
        except BaseException as error:  # noqa: BLE001 - raised on the threads that it concerns
            if working:
                self._waiting.extendleft(reversed(group[:-1]))
                group = group[-1:]
            elif not group:  # the journal cannot be had, and each need not wait to learn that
                group = [self._waiting.popleft() for _ in range(len(self._waiting))]
            for entry in group:
                entry.error = error
        for entry in group:
            entry.done = True
