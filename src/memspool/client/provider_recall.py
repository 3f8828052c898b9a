"""Gets the provider's memories for a message, within a bounded wait."""

import logging
import statistics
import time
from collections.abc import Sequence
from functools import lru_cache

from memspool.config.settings import Settings
from memspool.errors import JournalError
from memspool.events import Origin, Recall
from memspool.ingest.runtime import Runtime
from memspool.journal.queue import providers, requests
from memspool.journal.queue.providers import Breaker, Health
from memspool.journal.queue.totals import Lookup
from memspool.journal.records import audiences, events, sessions
from memspool.journal.records.events import Retraction
from memspool.journal.search import recall_state
from memspool.providers.contract import Memory
from memspool.recall.cache import Answer
from memspool.recall.candidates import MemorySource, Remembered
from memspool.recall.query import Query
from memspool.text.terms import fold, terms

log = logging.getLogger(__name__)

_REQUEST_SECONDS = 30.0
_LOCK_SECONDS = 0.1
_SHORTEST_PART = 50  # a long entry is stored in parts


class ProviderRecall:
    """Asks a worker for the provider's answer when it is made, and collects that later."""

    def __init__(
        self,
        runtime: Runtime,
        origin: Origin,
        query: Query,
        *,
        asked_before: bool,
        patience: float = 0,
    ) -> None:
        self._runtime, self._origin = runtime, origin
        started = time.monotonic()
        name, settings = runtime.profile.name, runtime.profile.settings
        with runtime.database.read() as tx:
            first = not asked_before and not sessions.has_turns(tx, name, origin)
            health = providers.health(tx, name, settings.provider)
            overdue = requests.longest_recall(tx, name, settings.provider)
        wait = patience or _wait(settings, health, overdue, first=first)
        self._deadline = started + wait
        self._request = _ask(runtime, origin, query.text, urgent=wait > 0)

    def memories(self) -> list[Remembered]:
        """Wait out the rest of the bound, and list every memory that may bear on the message."""
        runtime, origin, request = self._runtime, self._origin, self._request
        name, provider = runtime.profile.name, runtime.profile.settings.provider
        if request is not None and (left := self._deadline - time.monotonic()) > 0:
            runtime.wait_for(lambda tx: not requests.is_open(tx, request), left)
        shared = runtime.provider and runtime.provider.is_shared_for(origin)
        with runtime.database.read() as tx:
            epoch = recall_state.epoch(tx, name, provider)
            retractions = events.pending_retractions(tx, name, None if shared else origin.user)
        answers = runtime.cache.recent(provider, audiences.cache_scope(origin), epoch)
        memories = _from_answers(answers, request, retractions)
        fresh = any(answer.request == request for answer in answers)
        lookup = Lookup.FRESH if fresh else Lookup.HIT if memories else Lookup.MISS
        runtime.outbox.unsaved.count(provider, lookup.value)
        return memories


def _from_answers(
    answers: list[Answer], request: int | None, retractions: Sequence[Retraction]
) -> list[Remembered]:
    """List the newest standing context, then each other memory once, in its newest words."""
    standing = next(filter(None, ([m for m in a.memories if m.standing] for a in answers)), [])
    sources: list[tuple[Memory, MemorySource]] = [(memory, "standing") for memory in standing]
    for answer in sorted(answers, key=lambda answer: answer.request != request):
        source: MemorySource = "answer" if answer.request == request else "earlier answer"
        sources += [(memory, source) for memory in answer.memories if not memory.standing]
    found: dict[str, Remembered] = {}
    for memory, source in sources:
        text = memory.text.strip()
        if text and not any(_retracts(each, memory) for each in retractions):
            remembered = Remembered(text, _terms_in(text), source, memory.ref, memory.updated_at)
            found.setdefault(memory.ref or text, remembered)
    return list(found.values())


def _ask(runtime: Runtime, origin: Origin, query: str, *, urgent: bool) -> int | None:
    if not any(map(str.isalnum, query)) or not runtime.find_worker():
        return None
    settings = runtime.profile.settings
    lifetime = max(_REQUEST_SECONDS, settings.recall_wait, settings.first_recall_wait)
    try:
        return runtime.ask(origin, Recall(query), lifetime, _LOCK_SECONDS, urgent=urgent)
    except JournalError as error:
        log.warning("Recalling without the provider: %s", error)
        return None


def _wait(settings: Settings, health: Health, overdue: float, *, first: bool) -> float:
    """Wait only as long as the provider's record gives reason to expect an answer."""
    typical = max(overdue, statistics.median_low(health.recall_seconds or (0,)))
    wait = settings.recall_wait if typical <= settings.recall_wait else 0
    if first and health.breaker is Breaker.CLOSED and typical <= settings.first_recall_wait:
        return max(wait, settings.first_recall_wait)
    return wait


@lru_cache(maxsize=1000)
def _terms_in(text: str) -> frozenset[str]:
    return frozenset(terms(text))


def _retracts(retraction: Retraction, memory: Memory) -> bool:
    if retraction.text is None:
        return retraction.ref == memory.ref
    gone, text = fold(retraction.text), fold(memory.text)
    return text == gone or (len(text) >= _SHORTEST_PART and text in gone)
