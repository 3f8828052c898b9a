"""Recalls for the current message, within a bounded wait."""

import logging
import statistics
import time
from dataclasses import replace

from memspool.config.settings import Settings
from memspool.errors import JournalError
from memspool.events import Origin, Recall
from memspool.ingest.runtime import Runtime
from memspool.journal.queue import providers, requests
from memspool.journal.queue.providers import Breaker, Health
from memspool.journal.queue.totals import Lookup
from memspool.journal.records import audiences, events, sessions
from memspool.journal.search import recall_state
from memspool.journal.search.searcher import Searcher
from memspool.recall import ranking
from memspool.recall.compose import compose
from memspool.text.terms import query_terms

log = logging.getLogger(__name__)

_QUERY_CHARS = 2000
_CLEANED_CHARS = 10_000  # at each end; enough to hold whole a key that reaches into the query
_REQUEST_SECONDS = 30.0
_LOCK_SECONDS = 0.1


def prefetch(runtime: Runtime, origin: Origin, message: object, *, asked_before: bool) -> str:
    """Ask a worker for the provider's answer, search the index meanwhile, and compose both."""
    started = time.monotonic()
    name, settings = runtime.profile.name, runtime.profile.settings
    query = _query(runtime, message)
    words = query_terms(query)

    with runtime.database.read() as tx:
        first = not asked_before and not sessions.has_turns(tx, name, origin)
        health = providers.health(tx, name, settings.provider)
        overdue = requests.longest_recall(tx, name, settings.provider)
    wait = _wait(settings, health, overdue, first=first)
    request = _ask(runtime, origin, query, urgent=wait > 0)

    with runtime.database.read() as tx:
        searcher = Searcher(runtime.database, tx, name, origin)
        sought = words if settings.recall_history else []
        hits = ranking.search_history(searcher, sought, settings.recall_chars)

    if request is not None and (left := started + wait - time.monotonic()) > 0:
        runtime.wait_for(lambda tx: not requests.is_open(tx, request), left)

    shared = runtime.provider and runtime.provider.is_shared_for(origin)
    with runtime.database.read() as tx:
        epoch = recall_state.epoch(tx, name, settings.provider)
        retractions = events.pending_retractions(tx, name, None if shared else origin.user)
    answers = runtime.cache.recent(settings.provider, audiences.cache_scope(origin), epoch)
    chosen = ranking.choose_memories(answers, request, words, retractions)
    fresh = any(answer.request == request for answer in answers)
    lookup = Lookup.FRESH if fresh else Lookup.HIT if chosen else Lookup.MISS
    runtime.outbox.unsaved.count(settings.provider, lookup.value)
    return compose(chosen, hits, words, settings.recall_chars)


def _query(runtime: Runtime, message: object) -> str:
    """Clean the message. Of a long paste keep the ends, as the question is at one of them."""
    cleaner = replace(runtime.cleaner, limit=2**62, ends_only=_CLEANED_CHARS)
    text = cleaner.content(message).strip()
    half = _QUERY_CHARS // 2
    return text if len(text) <= _QUERY_CHARS else f"{text[: half - 1]}\n{text[-half:]}"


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
