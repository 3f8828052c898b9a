"""Recalls for one message: finds candidates, ranks them, drops the irrelevant, and composes."""

import time
from dataclasses import dataclass, field, replace

from memspool.client import index, unindexed_recall
from memspool.client.provider_recall import ProviderRecall, is_local
from memspool.events import Origin
from memspool.ingest import inbox
from memspool.ingest.inbox import TimeLimits, writes_optional
from memspool.ingest.runtime import Runtime
from memspool.journal.records import asker_state
from memspool.journal.records.asker_state import AskerState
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
_CATCH_UP_SECONDS = 5.0  # several thousand turns; what is left is searched where it waits
_LOCK_SECONDS = 0.5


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
    searcher = Searcher(database.id, name, origin, bounds)
    follows = query.leans_back and not limit
    state = _catch_up(runtime, origin, searcher, timeout, own_turns=follows or bounds.own_context)
    if follows:
        with database.read(snapshot=False) as tx:
            earlier = searcher.last_asked(tx, _EARLIER_MESSAGES)
        query = query.after([hit.text.partition(": ")[2] for hit in earlier])
    provider = ProviderRecall(
        runtime, origin, query, state, asked_before=asked_before, timeout=timeout
    )
    searches = runtime.profile.settings.recall_history and not query.is_empty
    model = index.wait_for_model(runtime, timeout) if timeout and query.weights else state.index
    found, scores = Found({}, {}, 0), dict[int, float]()
    with runtime.meaning.asking(
        runtime.profile, runtime.route, model, origin, query, bounds, timeout
    ) as answer:
        if searches:
            with database.read(snapshot=False) as tx:
                found, scores = retrieval.score_by_words(tx, searcher, query)
        similar = answer()
    if searches:
        nearest, wanted = similar.passages if similar else (), _FOUND_PER_RESULT * limit
        with database.read(snapshot=False) as tx:
            found.add(retrieval.read_best(tx, searcher, scores, nearest, query.period, wanted))
            if state.is_behind:
                unindexed_recall.add_matches(tx, name, origin, bounds, query, found)
    candidates = ranking.rank(query, found, provider.memories(), similar, origin.repository)
    return Ranked(query, candidates, by_meaning=similar is not None)


def _catch_up(
    runtime: Runtime, origin: Origin, searcher: Searcher, timeout: float, *, own_turns: bool
) -> AskerState:
    """Read the asker's state, after applying and indexing what it must see if no worker has yet."""
    database, name = runtime.database, runtime.profile.name
    provider, local = runtime.profile.settings.provider, is_local(runtime)

    def read() -> AskerState:
        with database.read(snapshot=False) as tx:
            return asker_state.read(
                tx, searcher, name, provider, origin, local=local, own_turns=own_turns
            )

    state = read()
    if not state.is_behind or runtime.outbox.problem:
        return state
    limits = TimeLimits(time.monotonic() + max(timeout, _CATCH_UP_SECONDS), _LOCK_SECONDS)
    with writes_optional():
        if state.last_write:
            inbox.apply_up_to(database, name, state.last_write, limits)
        inbox.index_all(database, name, origin, limits)
    return read()


def _cleaned(runtime: Runtime, message: object) -> str:
    """Clean the message. Of a long paste keep the ends, as the question is at one of them."""
    cleaner = replace(runtime.cleaner, limit=2**62, ends_only=_CLEANED_CHARS)
    text = cleaner.content(message).strip()
    half = _QUERY_CHARS // 2
    return text if len(text) <= _QUERY_CHARS else f"{text[: half - 1]}\n{text[-half:]}"
