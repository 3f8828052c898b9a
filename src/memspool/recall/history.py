"""Ranks the journal's excerpts for a message."""

from collections import defaultdict

from memspool.journal.passages import Hit, Searcher

_CANDIDATES = 50
# The answer to a question often stands in the turn before or after the one that has its words.
_NEIGHBOUR_WEIGHT = 0.3


def search(searcher: Searcher, words: list[str]) -> list[Hit]:
    """Best first. Of equals, the newer wins."""
    own = searcher.match(words, _CANDIDATES)
    hits = searcher.fetch(list(own))
    lent: dict[int, float] = defaultdict(float)
    for hit in hits:
        for neighbour in filter(None, (hit.before, hit.after)):
            lent[neighbour] += _NEIGHBOUR_WEIGHT * own[hit.id]
    hits += searcher.fetch([passage for passage in lent if passage not in own])
    return sorted(hits, key=lambda hit: (own.get(hit.id, 0) + lent[hit.id], hit.id), reverse=True)
