"""Gives one score to each passage and memory, from a query's words, its meaning and its context.

The words are scored by BM25. An answer often stands next to the message that has the question's
words, so a passage is scored as if it also held some of its neighbours' words.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from memspool.journal.search.searcher import Hit
from memspool.recall.candidates import Candidate, Remembered
from memspool.recall.meaning import Similar
from memspool.recall.query import Query
from memspool.recall.retrieval import Found, rarity
from memspool.text.terms import terms

_K1, _B = 1.2, 0.75  # BM25's customary constants
_PRIOR_TEXTS = 10  # in a tiny history, a word in half of the texts is not thereby common
_USUAL_TERMS = 25
_NEXT_PART, _NEXT_MESSAGE, _SECOND_MESSAGE = 0.3, 0.5, 0.25
_LONG_REPLY = 0.5  # a reply's parts weigh less by this power of their number
_LONG_PASTE = 0.15
_PROMINENCE_IN_MEANING = 0.3
_UNKNOWN = 0.8
_OF_CONVERSATION = 0.3
_IN_PERIOD = 1.5
_BY_SPEAKER = 1.3
_OTHER_PROJECT = 0.7
_SPEAKER = re.compile(r"([^:]*): (?:\[([^\]\n]{1,40})\] |(\w{2,20}): )?")


def rank(
    query: Query,
    found: Found,
    memories: Sequence[Remembered],
    similar: Similar | None,
    project: str | None,
) -> list[Candidate]:
    """Score everything that was found. Return it best first, and of equals the newest first."""
    weights = _weights(query, found, memories)
    passages = _score_passages(weights, found.hits.values(), similar)
    candidates = [*passages, *_score_memories(weights, memories, similar)]
    best_words = max((each.words for each in candidates), default=0) or 1
    all_words = sum(query.weights.values()) or 1
    best_meaning = max([0.3, *(each.meaning or 0 for each in candidates)])
    # One that is not among the nearest is no nearer than the last of those.
    unknown = min(similar.passages.values(), default=0) * _UNKNOWN if similar else 0
    for each in candidates:
        each.words /= best_words
        # A subject that comes up often has little rarity, and is what was asked about all the same.
        held = sum(query.weights[word] for word in each.terms & query.weights.keys())
        if held >= all_words / 2:
            each.coverage = max(each.coverage, held / all_words)
        near = max(each.meaning or unknown, 0) / best_meaning
        if isinstance(hit := each.item, Hit):
            score = each.words + near * _prominence(hit) ** _PROMINENCE_IN_MEANING
            each.score = _in_context(score, hit, query, project)
        else:
            each.score = each.words + near
    _favour_conversations(passages)
    return sorted(candidates, key=lambda each: (each.score, each.order), reverse=True)


def _weights(query: Query, found: Found, memories: Sequence[Remembered]) -> dict[str, float]:
    counts = Counter(word for memory in memories for word in memory.terms & query.weights.keys())
    total = found.total + len(memories)
    return {
        word: weight
        * rarity(max(found.counts.get(word, 0) + counts[word], 1), total + _PRIOR_TEXTS)
        for word, weight in query.weights.items()
    }


def _score_passages(
    weights: dict[str, float], hits: Iterable[Hit], similar: Similar | None
) -> list[Candidate]:
    at = {_place(hit): hit for hit in hits}
    held: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    candidates: dict[int, Candidate] = {}
    for hit in at.values():
        words = hit.terms.split()
        candidate = candidates[hit.id] = Candidate(hit, frozenset(words))
        candidate.meaning = similar.passages.get(hit.id) if similar else None
        if shared := candidate.terms & weights.keys():
            frequencies = [(word, words.count(word) / _length(len(words))) for word in shared]
            for near, share in ((hit, 1.0), *_neighbours(hit, at)):
                of_near = held[near.id]
                for word, frequency in frequencies:
                    of_near[word] += frequency * share
    for passage_id, frequencies_ in held.items():
        _score_words(candidates[passage_id], weights, frequencies_)
    for each, hit in zip(candidates.values(), at.values(), strict=True):
        each.words *= _prominence(hit)
    return list(candidates.values())


def _score_memories(
    weights: dict[str, float], memories: Sequence[Remembered], similar: Similar | None
) -> Iterator[Candidate]:
    nearest = similar.memories if similar else {}
    for listed, memory in enumerate(memories):
        shared, meaning = memory.terms & weights.keys(), nearest.get(memory.copied_id or 0)
        if shared or meaning or memory.source in ("standing", "answer"):
            candidate = Candidate(memory, memory.terms, listed, meaning=meaning)
            _score_words(candidate, weights, dict.fromkeys(shared, 1 / _length(len(memory.terms))))
            yield candidate


def _score_words(
    candidate: Candidate, weights: dict[str, float], frequencies: dict[str, float]
) -> None:
    candidate.words = sum(weights[w] * n / (n + _K1) for w, n in frequencies.items())
    covered = (weights[w] * (1 if w in candidate.terms else 0.5) for w in frequencies)
    candidate.matched = len(frequencies.keys() & candidate.terms)
    candidate.coverage = sum(covered) / (sum(weights.values()) or 1)


def _length(count: int) -> float:
    return 1 - _B + _B * count / _USUAL_TERMS


def _place(hit: Hit) -> tuple[int, int, int]:
    return hit.session_id or -hit.event_id, hit.position, hit.part


def _neighbours(hit: Hit, at: dict[tuple[int, int, int], Hit]) -> Iterator[tuple[Hit, float]]:
    """Yield the passages that get a share of this one's words, each with its share."""
    session, position, part = _place(hit)
    for step in (-1, 1):
        if near := at.get((session, position, part + step)):
            yield near, _NEXT_PART
        for distance, share in ((1, _NEXT_MESSAGE), (2, _SECOND_MESSAGE)):
            if near := at.get((session, position + step * distance, 0)):
                yield near, share / hit.parts / (near.parts if step < 0 else 1)


def _prominence(hit: Hit) -> float:
    """Weigh a part of a long message less, so that it does not crowd out short statements."""
    return float(hit.parts ** -(_LONG_REPLY if hit.role == "assistant" else _LONG_PASTE))


def _in_context(score: float, hit: Hit, query: Query, project: str | None) -> float:
    """Favour the time, the speaker and the project that the query is about."""
    if query.period and query.period.start <= hit.created_at < query.period.end:
        score = score * _IN_PERIOD if query.weights else 1.0 if hit.role != "assistant" else 0.8
    # In a shared chat, a gateway puts the speaker's name before the words.
    named = _SPEAKER.match(hit.text)
    name = named and (named[2] or named[3] or named[1])
    if (
        name
        and name not in ("User", "Assistant")
        and not query.weights.keys().isdisjoint(terms(name))
    ):
        score *= _BY_SPEAKER
    if project and hit.project and hit.project != project:
        score *= _OTHER_PROJECT
    return score


def _favour_conversations(passages: list[Candidate]) -> None:
    """Lower the passages of conversations whose best is weak: a subject keeps to a few of them."""
    sessions = [each.item.session_id if isinstance(each.item, Hit) else None for each in passages]
    best: dict[int | None, float] = defaultdict(float)
    for session, each in zip(sessions, passages, strict=True):
        best[session] = max(best[session], each.score)
    top = max(best.values(), default=0) or 1
    for session, each in zip(sessions, passages, strict=True):
        each.score *= 1 - _OF_CONVERSATION * (1 - best[session] / top)
