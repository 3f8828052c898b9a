"""Gives one score to each passage and memory, from a query's words, its meaning and its context.

The words are scored by BM25. An answer often stands next to the message that has the question's
words, so a passage is scored as if it also held some of its neighbours' words.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from memspool.journal.search.searcher import Hit
from memspool.recall.candidates import Candidate, Remembered
from memspool.recall.meaning import Similar
from memspool.recall.query import Query
from memspool.recall.retrieval import Found, rarity
from memspool.text.terms import terms

_K1, _B = 1.2, 0.75  # BM25's customary constants
_PRIOR_TEXTS = 10  # in a tiny history, a word in half of the texts is not thereby common
_USUAL_TERMS = 25
_MOST_FREQUENT = 3  # or a text that repeats a word would lift its neighbours as high as itself
_NEXT_PART = 0.3
_MESSAGES_AWAY = ((-2, 0.25), (-1, 0.5), (1, 0.5), (2, 0.25))
_LONG_REPLY = 0.5  # a reply's parts weigh less by this power of their number
_LONG_PASTE = 0.15
_PROMINENCE_IN_MEANING = 0.3
_LEAST_BEST_MEANING = 0.3
_UNKNOWN = 0.8
_OF_CONVERSATION = 0.3
_IN_PERIOD = 1.5
_BY_SPEAKER = 1.3
_OTHER_PROJECT = 0.7
_SPEAKER = re.compile(r"([^:]*): (?:\[([^\]\n]{1,40})\] |(\w{2,20}): )?")

_Place = tuple[int, int, int]  # a session, a message in it, and a part of that


def rank(
    query: Query,
    found: Found,
    memories: Sequence[Remembered],
    similar: Similar | None,
    project: str | None,
) -> list[Candidate]:
    """Score everything that was found. Return it best first, and of equals the newest first."""
    weights = _weights(query, found, memories)
    passages = _score_passages(query, weights, found.hits.values(), similar)
    candidates = [*passages, *_score_memories(query, weights, memories, similar)]
    best_words = max((each.words for each in candidates), default=0) or 1
    best_meaning = max([_LEAST_BEST_MEANING, *(each.meaning or 0 for each in candidates)])
    # One that is not among the nearest is no nearer than the last of those.
    unknown = min(similar.passages.values(), default=0) * _UNKNOWN if similar else 0
    for each in candidates:
        each.words /= best_words
        near = max(each.meaning or unknown, 0) / best_meaning
        if isinstance(hit := each.item, Hit):
            score = each.words + (near and near * _prominence(hit) ** _PROMINENCE_IN_MEANING)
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
    query: Query, weights: dict[str, float], hits: Iterable[Hit], similar: Similar | None
) -> list[Candidate]:
    at = {(hit.session_id or -hit.event_id, hit.position, hit.part): hit for hit in hits}
    nearest, wanted = similar.passages if similar else {}, frozenset(weights)
    held: dict[int, dict[str, float]] = defaultdict(dict)
    own: dict[int, frozenset[str]] = {}
    for place, hit in at.items():
        words = hit.terms.split()
        if shared := wanted.intersection(words):
            own[hit.id], length = shared, _length(len(words))
            frequencies = [
                (word, min(words.count(word) / length, _MOST_FREQUENT)) for word in shared
            ]
            for near, share in _with_neighbours(hit, place, at):
                of_near = held[near]
                for word, frequency in frequencies:
                    of_near[word] = of_near.get(word, 0) + frequency * share
    candidates = [Candidate(hit, meaning=nearest.get(hit.id)) for hit in at.values()]
    for each, hit in zip(candidates, at.values(), strict=True):
        if hit.id in held:
            _score_words(each, query, weights, own.get(hit.id, frozenset()), held[hit.id])
            each.words *= _prominence(hit)
    return candidates


def _score_memories(
    query: Query, weights: dict[str, float], memories: Sequence[Remembered], similar: Similar | None
) -> Iterator[Candidate]:
    nearest = similar.memories if similar else {}
    for listed, memory in enumerate(memories):
        shared, meaning = memory.terms & weights.keys(), nearest.get(memory.copied_id or 0)
        if shared or meaning or memory.source in ("standing", "answer"):
            candidate = Candidate(memory, listed, meaning=meaning)
            frequencies = dict.fromkeys(shared, 1 / _length(len(memory.terms)))
            _score_words(candidate, query, weights, shared, frequencies)
            yield candidate


def _score_words(
    candidate: Candidate,
    query: Query,
    weights: dict[str, float],
    own: Collection[str],
    frequencies: dict[str, float],
) -> None:
    """Score the words that it holds itself, `own`, with those that its neighbours lend it."""
    covered = plainly = 0.0
    for word, frequency in frequencies.items():
        candidate.words += weights[word] * frequency / (frequency + _K1)
        covered += weights[word] if word in own else weights[word] / 2
        plainly += query.weights[word] if word in own else 0
    candidate.matched, candidate.coverage = (
        len(own),
        covered / sum(weights.values()) if covered else 0,
    )
    # A subject that comes up often has little rarity, and is what was asked about all the same.
    if plainly and (share := plainly / sum(query.weights.values())) >= 0.5:
        candidate.coverage = max(candidate.coverage, share)


def _length(count: int) -> float:
    return 1 - _B + _B * count / _USUAL_TERMS


def _with_neighbours(hit: Hit, place: _Place, at: dict[_Place, Hit]) -> list[tuple[int, float]]:
    """List the ids of the passages that get a share of this one's words, each with its share."""
    session, position, part = place
    shares = [(hit.id, 1.0)]
    for step in (-1, 1) if hit.parts > 1 else ():
        if near := at.get((session, position, part + step)):
            shares.append((near.id, _NEXT_PART))
    for step, share in _MESSAGES_AWAY:
        if near := at.get((session, position + step, 0)):
            shares.append((near.id, share / hit.parts / (near.parts if step < 0 else 1)))
    return shares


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
