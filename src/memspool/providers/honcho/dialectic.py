"""Has Honcho's own model reason about a peer: on one question, or in passes for recall."""

import logging
import re
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import get_args

from memspool.providers.contract import Notes
from memspool.providers.honcho.api import Answer, Server, sendable
from memspool.providers.honcho.sessions import Joined
from memspool.providers.honcho.settings import Level, Options
from memspool.providers.honcho.tools import REASONING_SECONDS
from memspool.providers.outcomes import ProviderError
from memspool.text.split import split

_LEVELS: tuple[Level, ...] = get_args(get_args(Level)[0])
_LONG_MESSAGES = (120, 400)
_LIST_ITEM = re.compile(r"\n\s*(?:[-*•]|#+|\d+\.) ")

_COLD = (
    "An assistant is about to talk with this user and has no notes on them. Brief it: name, work, "
    "aims, tastes, and how they like to be helped. State only what you have evidence for."
)
_WARM = (
    "An assistant has the basic facts on this user and is in conversation with them. What else do "
    "you know that bears on their latest message? Put recent decisions and open matters first."
)
_PROBE = (
    "Below is a draft briefing on this user. Test it against what you have on record, drop what "
    "has no support, add what is missing for their latest message, and write it out anew."
)
_SETTLE = (
    "Below are two briefings on this user. Merge them into one short one for their latest "
    "message. Where they disagree, go by the newer evidence."
)
log = logging.getLogger(__name__)
_AT_ONCE = 2  # or they would fill the worker's slots for recall
_MOST_WAITING = 8
Ask = Callable[[], str]


class Dialectic:
    """Puts questions about a peer to Honcho's own model."""

    def __init__(self, server: Server, options: Options) -> None:
        self._server = server
        self._options = options

    def ask(self, joined: Joined, peer: str, question: str, level: Level) -> str:
        observer = joined.dialectic_view(peer).observer
        query = split(sendable(question), self._options.dialectic_max_input_chars)[0]
        body = {"query": query, "stream": False, "reasoning_level": level}
        if observer != peer:
            body["target"] = peer
        answer = self._server.read(
            Answer, "POST", f"peers/{observer}/chat", REASONING_SECONDS, json=body
        )
        return (answer.content or "").strip()

    def briefing(self, joined: Joined, message: str, *, warm: bool) -> str:
        """Draft a briefing in passes that build on each other, until one is full enough."""
        drafts: list[str] = []
        for level in self._levels(message):
            task = (_WARM if warm else _COLD, _PROBE, _SETTLE)[len(drafts)]
            parts = [("Their latest message", message), *(("Briefing", each) for each in drafts)]
            room = (self._options.dialectic_max_input_chars - len(task)) // len(parts)
            quoted = (shortened(f"\n\n{name}:\n{text}", room) for name, text in parts)
            if draft := self.ask(joined, joined.user, task + "".join(quoted), level):
                drafts.append(draft)
            if len(draft) > 300 or (len(draft) >= 100 and _LIST_ITEM.search(draft)):
                break
        longest = self._options.dialectic_max_chars
        return shortened(drafts[-1], longest or len(drafts[-1])) if drafts else ""

    def _levels(self, message: str) -> list[Level]:
        options, depth = self._options, self._options.dialectic_depth
        low: Level = "low"
        if options.dialectic_depth_levels is not None:
            return [*options.dialectic_depth_levels, low, low, low][:depth]
        main = options.dialectic_reasoning_level
        if options.dialectic_dynamic and options.reasoning_heuristic:
            raised = _LEVELS.index(main) + sum(len(message) >= chars for chars in _LONG_MESSAGES)
            main = _LEVELS[min(raised, _LEVELS.index(options.reasoning_level_cap))]
        passes: list[Level] = ["minimal", main, low]
        return [main] if depth == 1 else passes[:depth]


def shortened(text: str, longest: int) -> str:
    if len(text) <= longest:
        return text
    return split(text[:longest], longest - 1)[0].rstrip() + "…" if longest > 2 else ""


@dataclass(frozen=True)
class Briefings:
    """One conversation's briefings. One not fetched when due is deferred under a number."""

    notes: Notes
    chat: str

    def last(self) -> str | None:
        text: str | None = self.notes.cached(f"briefing {self.chat}")
        return text

    def fetch(self, ask: Ask) -> str:
        with self.deferred_on_failure():
            return str(self.notes.refresh(f"briefing {self.chat}", ask))

    def deferred(self) -> int:
        """Return the number of the deferred briefing, or 0 if there is none."""
        return int(self.notes.cached(f"owed {self.chat}") or 0)

    def defer(self) -> int:
        """Leave the briefing for later, and return the number by which to claim it."""
        number = self.notes.count(f"debts {self.chat}")
        self.notes.refresh(f"owed {self.chat}", lambda: number)
        return number

    def claim(self, number: int) -> bool:
        """Claim a deferred briefing. Only one caller, among all workers, gets True."""
        is_waiting = number and number == self.deferred()
        if not is_waiting or self.notes.count(f"claims {number} {self.chat}") > 1:
            return False
        self.notes.refresh(f"owed {self.chat}", lambda: 0)
        return True

    @contextmanager
    def deferred_on_failure(self) -> Iterator[None]:
        try:
            yield
        except ProviderError:
            self.defer()
            raise


class DialecticSlots:
    """Limits dialectics at once. An extra one waits for another's end, or the next turn."""

    def __init__(self) -> None:
        self._room = threading.Semaphore(_AT_ONCE)
        self._waiting: deque[tuple[Briefings, int, Ask]] = deque(maxlen=_MOST_WAITING)

    def run(
        self, briefings: Briefings, ask: Ask, due: bool, publish: Callable[[str], None]
    ) -> str | None:
        """Fetch a briefing, or return None if not now. `publish` gets it before other work."""
        if not self._room.acquire(blocking=False):
            if due:
                self._waiting.append((briefings, briefings.defer(), ask))
            return None
        try:
            if not (briefings.claim(briefings.deferred()) or due):
                return None
            text = briefings.fetch(ask)
            if self._waiting:
                publish(text)
                self._run_one_deferred()
            return text
        finally:
            self._room.release()

    def _run_one_deferred(self) -> None:
        while True:
            try:
                briefings, number, ask = self._waiting.popleft()
            except IndexError:
                return
            if briefings.claim(number):
                break
        try:
            briefings.fetch(ask)
        except ProviderError as error:
            log.warning("A dialectic failed, and is left to the next turn: %s", error)
