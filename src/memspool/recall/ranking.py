"""Ranks the journal's excerpts and the provider's memories for a message."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate

from memspool.journal.records.events import Retraction
from memspool.journal.search.searcher import Hit, Searcher, rarity
from memspool.providers.contract import Memory
from memspool.recall.cache import Answer
from memspool.text.terms import fold, terms

_MATCHES = 50
_CHOICE = 3  # of long passages, only enough are ranked to fill the budget so many times
_REACH = 2
_STEPS = [(step, 0.5 ** abs(step)) for step in range(-_REACH, _REACH + 1)]
_K1, _B = 1.2, 0.75  # BM25's customary constants

_SHORTEST_PART = 50  # a long entry is stored in parts


def search_history(searcher: Searcher, words: list[str], budget: int) -> list[Hit]:
    """Return excerpts, best and then newest first. `budget` is how many characters can be shown.

    An answer often stands next to the message that has the question's words. So each passage is
    scored by BM25 as if it also held its neighbours' words, at half the weight with each step away.
    """
    if not words:
        return []
    best, counts, total = searcher.match(words, _MATCHES)
    before = accumulate(best.values(), initial=0)
    ids = [each for each, size in zip(best, before, strict=False) if size <= _CHOICE * budget]
    if not (hits := searcher.around(ids, _REACH)):
        return []
    rarities = {word: rarity(count, total) for word, count in counts.items()}
    usual_length = sum(len(hit.terms) for hit in hits) / len(hits) or 1
    places = [_place(hit) for hit in hits]
    index_at = {place: index for index, place in enumerate(places)}
    weights: dict[str, dict[int, float]] = {word: defaultdict(float) for word in rarities}
    wanted = set(rarities)
    for hit, place in zip(hits, places, strict=True):
        held = hit.terms.split()
        if not (shared := wanted.intersection(held)):
            continue
        length = 1 - _B + _B * len(hit.terms) / usual_length
        near = [(index_at[place + step], part) for step, part in _STEPS if place + step in index_at]
        for word in shared:
            weight, of_word = held.count(word) / length, weights[word]
            for index, part in near:
                of_word[index] += weight * part

    scores = [0.0] * len(hits)
    for word, rare in rarities.items():
        for index, weight in weights[word].items():
            scores[index] += rare * weight / (weight + _K1)
    return [hit for _, hit in sorted(zip(scores, hits, strict=True), reverse=True)]


def _place(hit: Hit) -> int:
    """Number a passage so that neighbours are consecutive. A note has no neighbours."""
    return ((hit.session_id or -hit.id) << 32) + hit.position


def choose_memories(
    answers: list[Answer], request: int | None, words: list[str], retractions: Sequence[Retraction]
) -> list[str]:
    """List standing context, the answer to `request`, then earlier results that share its words.

    If that answer has not come, the latest one follows in its place, shared words or not: a slow
    provider's recall is always one turn behind.
    """
    fresh = next((answer for answer in answers if answer.request == request), None)
    standing = next(filter(None, ([m for m in a.memories if m.standing] for a in answers)), [])
    earlier = [m for answer in answers if answer is not fresh for m in answer.memories]
    shared = {m: len(_terms_in(m.text).intersection(words)) for m in earlier if not m.standing}
    relevant = sorted((m for m in shared if shared[m]), key=lambda m: -shared[m])
    if fresh:
        ranked = [*standing, *fresh.memories, *relevant]
    else:
        ranked = [*standing, *relevant, *(answers[0].memories if answers else [])]
    # A memory that the provider has reworded since counts once, in its newest words.
    newest = {m.ref: m for answer in reversed(answers) for m in answer.memories if m.ref}
    current = (newest[m.ref] if m.ref else m for m in ranked)
    kept = (m.text.strip() for m in current if not any(_retracts(r, m) for r in retractions))
    return [text for text in dict.fromkeys(kept) if text]


@lru_cache(maxsize=1000)
def _terms_in(text: str) -> frozenset[str]:
    return frozenset(terms(text))


def _retracts(retraction: Retraction, memory: Memory) -> bool:
    if retraction.text is None:
        return retraction.ref == memory.ref
    gone, text = fold(retraction.text), fold(memory.text)
    return text == gone or (len(text) >= _SHORTEST_PART and text in gone)
