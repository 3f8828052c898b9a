"""Ranks the journal's excerpts for a message.

An answer often stands next to the message that has the question's words. So each passage is scored
by BM25 as if it also held its neighbours' words, at half the weight with each step away.
"""

from collections import defaultdict
from itertools import accumulate

from memspool.journal.search.passages import Hit, Searcher, rarity

_MATCHES = 50
_CHOICE = 3  # of long passages, only enough are ranked to fill the budget so many times
_REACH = 2
_STEPS = [(step, 0.5 ** abs(step)) for step in range(-_REACH, _REACH + 1)]
_K1, _B = 1.2, 0.75  # BM25's customary constants


def search(searcher: Searcher, words: list[str], budget: int) -> list[Hit]:
    """Best first. Of equals, the newer wins. `budget` is how many characters can be shown."""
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
    """Neighbours have consecutive places. A note has no neighbours."""
    return ((hit.session_id or -hit.id) << 32) + hit.position
