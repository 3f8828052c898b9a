"""Ranks the journal's excerpts for a message.

An answer often stands next to the message that has the question's words. So each passage is scored
by BM25 as if it also held its neighbours' words, at half the weight with each step away.
"""

import statistics
from collections import defaultdict

from memspool.journal.passages import Hit, Searcher

_MATCHES = 50
_REACH = 2
_DECAY = 0.5
_K1, _B = 1.2, 0.75  # BM25's customary constants


def search(searcher: Searcher, words: list[str]) -> list[Hit]:
    """Best first. Of equals, the newer wins."""
    hits = searcher.around_matches(words, _MATCHES, _REACH)
    if not hits:
        return []
    rarity = searcher.rarity(words)
    usual_length = statistics.fmean(len(hit.terms) for hit in hits) or 1
    weights: dict[tuple[int, int], dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for hit in hits:
        held = hit.terms.split()
        thread, position = _place(hit)
        for word in rarity.keys() & held:
            weight = held.count(word) / (1 - _B + _B * len(hit.terms) / usual_length)
            for step in range(-_REACH, _REACH + 1):
                weights[thread, position + step][word] += weight * _DECAY ** abs(step)

    def score(hit: Hit) -> tuple[float, int]:
        found = weights[_place(hit)].items()
        return sum(rarity[word] * weight / (weight + _K1) for word, weight in found), hit.id

    return sorted(hits, key=score, reverse=True)


def _place(hit: Hit) -> tuple[int, int]:
    return hit.session_id or -hit.id, hit.position  # a note has no neighbours
