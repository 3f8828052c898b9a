"""Gets the provider's memories for a message: from its copy, the cache, or a short wait."""

import logging
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from memspool.config.settings import Settings
from memspool.errors import JournalError
from memspool.events import Origin, Recall
from memspool.ingest.runtime import Runtime, poll
from memspool.journal import Transaction
from memspool.journal.queue import requests
from memspool.journal.queue.providers import Breaker, Health
from memspool.journal.queue.totals import Lookup
from memspool.journal.records import copies, events, provider_state
from memspool.journal.records.asker_state import AskerState
from memspool.journal.records.copies import Pace
from memspool.journal.records.events import Retraction
from memspool.journal.records.provider_state import Copy, ProviderState
from memspool.providers.contract import Memory
from memspool.recall.cache import Answer
from memspool.recall.candidates import MemorySource, Remembered
from memspool.recall.query import Query
from memspool.text.terms import fold, terms

log = logging.getLogger(__name__)

_REQUEST_SECONDS = 30.0
_LOCK_SECONDS = 0.1
_OWN_ANSWER_SECONDS = 2.0
_COPIES_DECODED = 16

_ByText = dict[str, Remembered]


class ProviderRecall:
    """Asks a worker for the provider's answer, if that is of use, and collects it later."""

    def __init__(
        self,
        runtime: Runtime,
        origin: Origin,
        query: Query,
        asker: AskerState,
        *,
        asked_before: bool,
        timeout: float = 0,
    ) -> None:
        self._runtime, self._origin = runtime, origin
        # "Who am I?" has no word to search for, and yet a provider may have an answer.
        self._empty = query.is_empty and "?" not in query.text
        started, settings = time.monotonic(), runtime.profile.settings
        first, state = not (asked_before or asker.has_turns), asker.provider
        copy, local = state.copy, is_local(runtime)
        copied = bool(copy and copy.complete)
        stale = copy.stale if copy else bool(runtime.provider and runtime.provider.lists)
        wait = _wait(settings, state.health, state.overdue, first=first, copied=copied, local=local)
        wait = timeout or wait
        if self._empty:
            asks = first and not copied  # for the standing context
        else:  # a slow server is still asked now and then, to learn whether it has become quick
            asks = wait > 0 or not copied or (stale and not local)
        self._request: int | None = None
        try:
            asks = asks and any(map(str.isalnum, query.text))
            served = (asks or stale) and (asker.has_worker or runtime.find_worker())
            if served and asks:
                self._request = _ask(runtime, origin, query.text, urgent=wait > 0)
            elif served:
                _ask_for_listing(runtime, origin, _LOCK_SECONDS)
        except JournalError as error:
            log.warning("Recalling without the provider: %s", error)
        self._deadline = started + wait

    def memories(self) -> list[Remembered]:
        """Wait out the rest of the bound, and list every memory that may bear on the message.

        Standing context comes first, and then this message's answer in the provider's order.
        """
        runtime, origin, request = self._runtime, self._origin, self._request
        provider = runtime.profile.settings.provider
        if request and (left := self._deadline - time.monotonic()) > 0:
            poll(lambda: _is_answered(runtime, request), left)
        # Read after the index, so that a note that has just moved from it to the copy is found.
        with runtime.database.read(snapshot=False) as tx:
            state = _state(tx, runtime, origin)
            copied = _decoded(tx, state.copy)
            stored = runtime.cache.in_journal(tx, provider, origin) if state.cached else []
            retractions = _retractions(tx, runtime, origin) if state.retracting else []
        # A local store's complete copy has all that its earlier answers had.
        needless = not request and is_local(runtime) and state.copy and state.copy.complete
        answers = [] if needless else runtime.cache.recent(provider, origin, state.epoch, stored)
        memories = _without(retractions, _merged(answers, request, copied))
        if self._empty:
            # A provider that builds a context, as Honcho does, may give it on the first turn only.
            lists = runtime.provider and runtime.provider.lists
            kept = ("standing",) if lists else ("standing", "answer")
            memories = [each for each in memories if each.source in kept]
        fresh = any(answer.request == request for answer in answers)
        lookup = Lookup.FRESH if fresh else Lookup.HIT if memories else Lookup.MISS
        runtime.outbox.unsaved.count(provider, lookup.value)
        return memories


def listed_memories(
    runtime: Runtime, origin: Origin, seconds: float
) -> tuple[list[Remembered], Copy | None]:
    """Return the memories in an asker's copy, and its state, which is None if there is no copy.

    If it is not current and a worker runs, wait up to `seconds` for a listing. The wait is in vain
    until the pace allows another, so a copy that is complete gets a second at most.
    """
    if not (runtime.provider and runtime.provider.lists):
        return [], None

    def settled(tx: Transaction) -> bool:
        copy = _state(tx, runtime, origin).copy
        return bool(copy and (copy.current or copy.error))

    with runtime.database.read() as tx:
        copy = _state(tx, runtime, origin).copy
    if not (copy and copy.current) and runtime.find_worker():
        _ask_for_listing(runtime, origin, None)
        renewing = copy and copy.complete and not copy.stale
        runtime.wait_for(settled, min(seconds, 1) if renewing else seconds)
    with runtime.database.read() as tx:
        copy = _state(tx, runtime, origin).copy
        return _without(_retractions(tx, runtime, origin), [*_decoded(tx, copy).values()]), copy


def is_local(runtime: Runtime) -> bool:
    """Say whether the provider keeps its store on a worker's disk."""
    return bool(runtime.provider and runtime.provider.local)


def _state(tx: Transaction, runtime: Runtime, origin: Origin) -> ProviderState:
    name, provider = runtime.profile.name, runtime.profile.settings.provider
    return provider_state.read(tx, name, provider, origin, local=is_local(runtime))


def _ask(runtime: Runtime, origin: Origin, query: str, *, urgent: bool) -> int:
    """Ask for an answer. The worker that takes the request renews a stale copy too."""
    settings = runtime.profile.settings
    lifetime = max(_REQUEST_SECONDS, settings.recall_wait, settings.first_recall_wait)
    return runtime.ask(origin, Recall(query), lifetime, _LOCK_SECONDS, urgent=urgent)


def _is_answered(runtime: Runtime, request: int) -> bool:
    """Ask Redis rather than a database server, which has more to do."""
    if runtime.database.shared and (done := runtime.cache.is_done(request)) is not None:
        return done
    with runtime.database.read(snapshot=False) as tx:
        return not requests.is_open(tx, request)


def _ask_for_listing(runtime: Runtime, origin: Origin, timeout: float | None) -> None:
    name, provider = runtime.profile.name, runtime.profile.settings.provider
    with runtime.database.write(lock="rows", durable=False, timeout=timeout) as tx:
        copies.note_use(tx, name, provider, origin)
        copies.renew(tx, name, provider, origin, Pace.of(local=is_local(runtime)))


def _wait(
    settings: Settings,
    health: Health,
    overdue: float,
    *,
    first: bool,
    copied: bool = False,
    local: bool = False,
) -> float:
    """Return the longest wait that applies, and that the provider's record says is long enough.

    A complete copy makes most waits needless. One that the user has set always applies.
    """
    chosen, working = settings.model_fields_set, health.breaker is Breaker.CLOSED
    waits = []
    if "recall_wait" in chosen or not (copied and local):
        waits.append(settings.recall_wait)
    if working and not copied and "recall_wait" not in chosen:
        limited = first and "first_recall_wait" in chosen
        waits += [] if limited else [_OWN_ANSWER_SECONDS]
    if working and first and (not copied or "first_recall_wait" in chosen):
        waits.append(settings.first_recall_wait)
    typical = max(overdue, statistics.median_low(health.recall_seconds or (0,)))
    return max((wait for wait in waits if typical <= wait), default=0)


@lru_cache(maxsize=_COPIES_DECODED)
def _decoded_versions(version: str) -> list[_ByText]:
    """Return the list that holds this version's memories, once they have been read."""
    return []


def _decoded(tx: Transaction, copy: Copy | None) -> _ByText:
    if copy is None:
        return {}
    if not (decoded := _decoded_versions(copy.version)):
        found: _ByText = {}
        for copied_id, ref, text, words, standing, updated_at in copies.memories(tx, copy.id):
            source: MemorySource = "standing" if standing else "copy"
            found[text] = Remembered(
                text, frozenset(words.split()), source, ref, updated_at, copied_id
            )
        decoded.append(found)
    return decoded[0]


def _merged(answers: list[Answer], request: int | None, copied: _ByText) -> list[Remembered]:
    """List each memory once. The copy's words for it replace those of an earlier answer."""
    if not answers:
        return list(copied.values())
    standing = next(filter(None, ([m for m in a.memories if m.standing] for a in answers)), [])
    fresh = [m for a in answers if a.request == request for m in a.memories if not m.standing]
    earlier = [m for a in answers if a.request != request for m in a.memories if not m.standing]

    def remembered(memories: list[Memory], source: MemorySource) -> Iterator[Remembered]:
        for memory in memories:
            if known := copied.get(text := memory.text.strip()):
                yield replace(known, source=source, ref=memory.ref or known.ref)
            elif text:
                yield Remembered(text, _terms_in(text), source, memory.ref, memory.updated_at)

    found: _ByText = {}
    refs: set[str | None] = set()
    for each in (
        *remembered(standing, "standing"),
        *remembered(fresh, "answer"),
        *copied.values(),
        *remembered([m for m in earlier if m.text not in copied], "earlier answer"),
    ):
        if each.ref is None or each.ref not in refs:
            found.setdefault(each.text, each)
            refs.add(each.ref)
    return list(found.values())


@lru_cache(maxsize=1000)
def _terms_in(text: str) -> frozenset[str]:
    return frozenset(terms(text))


def _retractions(tx: Transaction, runtime: Runtime, origin: Origin) -> list[Retraction]:
    """List the undelivered removals that are the asker's, or from a store that all users see."""
    name, provider = runtime.profile.name, runtime.provider
    if provider and provider.is_shared_for(origin):
        return events.pending_retractions(tx, name, None)
    shared = bool(provider and provider.shared_by_default)
    return events.pending_retractions(tx, name, origin.user, or_shared=shared)


def _without(retractions: Sequence[Retraction], memories: list[Remembered]) -> list[Remembered]:
    refs = {each.ref for each in retractions if each.text is None}
    texts = {fold(each.text) for each in retractions if each.text is not None}

    def is_retracted(text: str) -> bool:
        may_be_part = len(text) >= copies.SHORTEST_PART
        return text in texts or (may_be_part and any(text in gone for gone in texts))

    if refs:
        memories = [each for each in memories if each.ref not in refs]
    return [each for each in memories if not is_retracted(fold(each.text))] if texts else memories
