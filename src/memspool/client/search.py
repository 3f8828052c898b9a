"""Answers a deliberate search: recall's candidates as a list, with no budget."""

import hashlib
from dataclasses import replace
from datetime import tzinfo

from sqlalchemy import select

from memspool.client.prefetch import Ranked, find
from memspool.errors import InvalidInput
from memspool.events import Origin
from memspool.ingest.runtime import Runtime
from memspool.journal.schema import SESSIONS
from memspool.journal.search.searcher import Bounds, Hit
from memspool.recall import relevance
from memspool.recall.candidates import Candidate, Remembered
from memspool.recall.periods import zone_of
from memspool.recall.repeats import Repeats
from memspool.results import SearchResult
from memspool.text.terms import fold
from memspool.text.times import moment_in

MOST_RESULTS = 50
_MEANING_ALONE = 0.3  # the similarity that a result needs if it has none of the query's words


def search(
    runtime: Runtime, origin: Origin, query: object, limit: object, since: object, until: object
) -> list[SearchResult]:
    """Do `Session.search`."""
    if not isinstance(query, str) or not query.strip():
        raise InvalidInput("query must be text that is not empty")
    if isinstance(limit, bool) or not isinstance(limit, int) or not 1 <= limit <= MOST_RESULTS:
        raise InvalidInput(f"limit must be a whole number from 1 to {MOST_RESULTS}")
    runtime.refresh()
    bounds = bounds_of(since, until, zone_of(runtime.profile))
    timeout = runtime.profile.settings.tool_wait
    ranked = find(runtime, origin, query, bounds, asked_before=True, timeout=timeout, limit=limit)
    matching = [
        each
        for each in ranked.candidates
        if _matches(ranked, each) and (since is until is None or _is_within(bounds, each))
    ]
    chosen = relevance.select(ranked.query, matching, by_meaning=ranked.by_meaning, sought=True)
    repeats = Repeats(ranked.query)
    distinct: dict[str, Candidate] = {}
    for each in sorted(chosen, key=lambda each: each.score, reverse=True):
        if len(distinct) < limit and repeats.admit(each):
            distinct.setdefault(fold(each.text).strip(), each)
    return as_results(runtime, list(distinct.values()))


def bounds_of(since: object, until: object, zone: tzinfo | None = None) -> Bounds:
    """Check the ends of a search's span. A date as `until` includes that day."""
    bounds = Bounds(own_context=True)
    if since is not None:
        bounds = replace(bounds, since=moment_in(since, "since", zone))
    if until is not None:
        bounds = replace(bounds, until=moment_in(until, "until", zone, end_of_day=True))
    if bounds.since > bounds.until:
        raise InvalidInput("since is later than until; swap them")
    return bounds


def as_results(runtime: Runtime, candidates: list[Candidate]) -> list[SearchResult]:
    """Describe candidates as results, each passage with the id that the agent gave its session."""
    ids = {each.item.session_id for each in candidates if isinstance(each.item, Hit)}
    named = select(SESSIONS.c.id, SESSIONS.c.name).where(SESSIONS.c.id.in_(ids - {None}))
    with runtime.database.read() as tx:
        names = dict(tx.execute(named).all())
    return [_result(each, names) for each in candidates]


def memory_id(ref: str | None, text: str) -> str:
    """Return the provider's id for a memory, or a digest of its text if the provider gave none."""
    return ref or hashlib.sha256(text.encode()).hexdigest()[:16]


def _matches(ranked: Ranked, candidate: Candidate) -> bool:
    """Say whether a candidate itself matches, and does not merely stand next to one that does."""
    item, weights = candidate.item, ranked.query.weights
    compared = ranked.by_meaning and isinstance(item, Remembered) and item.copied_id
    if isinstance(item, Remembered) and item.source == "answer" and not compared:
        return bool(weights)  # the provider may have matched it by meaning, which cannot be checked
    if not weights:  # the query names only a time
        return candidate.score > 0
    return not candidate.terms.isdisjoint(weights) or (candidate.meaning or 0) >= _MEANING_ALONE


def _is_within(bounds: Bounds, candidate: Candidate) -> bool:
    item = candidate.item
    at = item.created_at if isinstance(item, Hit) else item.updated_at
    return at is not None and bounds.since <= at < bounds.until


def _result(candidate: Candidate, names: dict[int, str]) -> SearchResult:
    item, text, score = candidate.item, candidate.text.strip(), round(candidate.score, 3)
    if isinstance(item, Hit):
        return SearchResult(
            id=f"passage:{item.id}",
            text=text,
            score=score,
            source="conversation" if item.session_id else "note",
            speaker=item.text.partition(": ")[0] if item.session_id else None,
            session_id=names.get(item.session_id or 0),
            created_at=item.created_at,
        )
    return SearchResult(
        id=memory_id(item.ref, item.text),
        text=text,
        score=score,
        source="provider",
        speaker=None,
        session_id=None,
        created_at=item.updated_at,
    )
