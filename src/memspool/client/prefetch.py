"""Recalls for one message: finds candidates, ranks them, drops the irrelevant, and composes."""

import time
from dataclasses import dataclass, field, replace
from functools import partial

from memspool.client import index
from memspool.client.provider_recall import ProviderRecall
from memspool.events import Origin
from memspool.ingest.runtime import Runtime
from memspool.journal.search import index_state
from memspool.journal.search.searcher import Bounds, Searcher
from memspool.recall import ranking, relevance, retrieval
from memspool.recall.candidates import Candidate
from memspool.recall.compose import Composer
from memspool.recall.periods import zone_of
from memspool.recall.query import Query, analyse
from memspool.recall.repeats import Repeats
from memspool.recall.retrieval import Found
from memspool.recall.seen import keep_unseen
from memspool.text.terms import query_terms

_QUERY_CHARS = 2000
_CLEANED_CHARS = 10_000  # at each end; enough to hold whole a key that reaches into the query
_EARLIER_MESSAGES = 3
_FOUND_PER_RESULT = 4


@dataclass(frozen=True)
class Ranked:
    """Everything that was considered for a message, best first."""

    query: Query
    candidates: list[Candidate] = field(default_factory=list)
    by_meaning: bool = False


def context_of(origin: Origin, ranked: Ranked, budget: int, seen: set[int] | None) -> str:
    """Write the relevant candidates as a context, and leave its verdict on each candidate."""
    chosen = relevance.select(ranked.query, ranked.candidates, by_meaning=ranked.by_meaning)
    composer = Composer(origin, frozenset(ranked.query.weights), budget, ranked.query.zone)
    shown = composer.fit(chosen, Repeats(ranked.query))
    return composer.write(shown if seen is None else keep_unseen(shown, seen))


def find(
    runtime: Runtime,
    origin: Origin,
    message: object,
    bounds: Bounds,
    *,
    asked_before: bool,
    timeout: float = 0,
    limit: int = 0,
) -> Ranked:
    """Search the index while workers ask the provider and the embedding model, and rank it all.

    With `timeout`, it waits so many seconds for the workers. A `limit` makes this a search for so
    many results, whose words are neither small talk nor a follow-up.
    """
    database, name = runtime.database, runtime.profile.name
    text = _cleaned(runtime, message)
    query = analyse(text, (database.clock or time.time)(), zone_of(runtime.profile))
    if limit and query.is_empty:
        query = replace(query, weights=dict.fromkeys(query_terms(text), 1.0))
    with database.read() as tx:
        searcher = Searcher(tx, database.id, name, origin, bounds)
        state = index_state.get(tx, name)
        if query.leans_back and not limit:
            earlier = searcher.last_asked(tx, _EARLIER_MESSAGES)
            query = query.after([hit.text.partition(": ")[2] for hit in earlier])
    provider = ProviderRecall(runtime, origin, query, asked_before=asked_before, timeout=timeout)
    searches = runtime.profile.settings.recall_history and not query.is_empty
    found = Found({}, {}, 0)
    if timeout and query.weights:
        state = index.wait_for_model(runtime, timeout)
    ask = partial(runtime.meaning.asking, runtime.profile, runtime.route, state)
    with ask(origin, query, bounds, timeout) as answer:
        if searches:
            with database.read() as tx:
                found = retrieval.by_words(tx, searcher, query, _FOUND_PER_RESULT * limit)
        similar = answer()
    if similar and searches:
        with database.read() as tx:
            retrieval.by_meaning(tx, searcher, similar.passages, found)
    candidates = ranking.rank(query, found, provider.memories(), similar, origin.repository)
    return Ranked(query, candidates, by_meaning=similar is not None)


def _cleaned(runtime: Runtime, message: object) -> str:
    """Clean the message. Of a long paste keep the ends, as the question is at one of them."""
    cleaner = replace(runtime.cleaner, limit=2**62, ends_only=_CLEANED_CHARS)
    text = cleaner.content(message).strip()
    half = _QUERY_CHARS // 2
    return text if len(text) <= _QUERY_CHARS else f"{text[: half - 1]}\n{text[-half:]}"
