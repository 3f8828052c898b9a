"""Sees that each dialectic which falls due is run once, however quickly the turns come."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from memspool.providers.contract import Notes
from memspool.providers.outcomes import ProviderError

log = logging.getLogger(__name__)

_AT_ONCE = 2  # or they would fill the worker's slots for recall
_MOST_WAITING = 8

Ask = Callable[[], str]


@dataclass(frozen=True)
class Briefings:
    """Those of one conversation. One that could not be fetched when due is a numbered debt."""

    notes: Notes
    chat: str

    def last(self) -> str | None:
        text: str | None = self.notes.cached(f"briefing {self.chat}")
        return text

    def fetch(self, ask: Ask) -> str:
        with self.owed_on_failure():
            return str(self.notes.refresh(f"briefing {self.chat}", ask))

    def debt(self) -> int:
        """0 if there is none."""
        return int(self.notes.cached(f"owed {self.chat}") or 0)

    def owe(self) -> int:
        debt = self.notes.count(f"debts {self.chat}")
        self.notes.refresh(f"owed {self.chat}", lambda: debt)
        return debt

    def claim(self, debt: int) -> bool:
        """True for one caller, among all workers."""
        if not debt or debt != self.debt() or self.notes.count(f"claims {debt} {self.chat}") > 1:
            return False
        self.notes.refresh(f"owed {self.chat}", lambda: 0)
        return True

    @contextmanager
    def owed_on_failure(self) -> Iterator[None]:
        try:
            yield
        except ProviderError:
            self.owe()
            raise


class Reasoners:
    """A dialectic that finds no room is left to the next one that ends, or to the next turn."""

    def __init__(self) -> None:
        self._room = threading.Semaphore(_AT_ONCE)
        self._waiting: deque[tuple[Briefings, int, Ask]] = deque(maxlen=_MOST_WAITING)

    def run(
        self, briefings: Briefings, ask: Ask, due: bool, publish: Callable[[str], None]
    ) -> str | None:
        """None if it was not run now. `publish` gets the text before any other work is done."""
        if not self._room.acquire(blocking=False):
            if due:
                self._waiting.append((briefings, briefings.owe(), ask))
            return None
        try:
            if not (briefings.claim(briefings.debt()) or due):
                return None
            text = briefings.fetch(ask)
            if self._waiting:
                publish(text)
                self._make_up_for_one()
            return text
        finally:
            self._room.release()

    def _make_up_for_one(self) -> None:
        while True:
            try:
                briefings, debt, ask = self._waiting.popleft()
            except IndexError:
                return
            if briefings.claim(debt):
                break
        try:
            briefings.fetch(ask)
        except ProviderError as error:
            log.warning("A dialectic failed, and is left to the next turn: %s", error)
