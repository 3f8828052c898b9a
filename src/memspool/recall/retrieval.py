"""Finds the passages worth ranking: by a query's words, its meaning, and the time it names."""

import math
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from heapq import nlargest
from itertools import chain, islice, repeat

from memspool.journal import Transaction
from memspool.journal.search.searcher import Hit, Searcher
from memspool.recall.query import Query

_BY_WORDS = 40
_NEWEST = 4
_BY_MEANING = 30
_BY_TIME = 60
_WITH_NEIGHBOURS = 16
_DEEP_WEIGHT = 0.4  # of a passage deep inside a long message, before it has been read


def rarity(count: float, total: int) -> float:
    """Return BM25's inverse document frequency of a word that `count` of `total` texts hold."""
    return math.log((total + 1) / (min(count, total) + 0.5))


@dataclass
class Found:
    """The passages that were found so far, and how many of the audience's hold each word."""

    hits: dict[int, Hit]
    counts: dict[str, float]
    total: int

    def add(self, hits: Iterable[Hit]) -> None:
        """Keep more passages."""
        self.hits.update((hit.id, hit) for hit in hits)


def by_words(tx: Transaction, searcher: Searcher, query: Query, wanted: int = 0) -> Found:
    """Find the passages that hold the most of a query's rare words, with their neighbours."""
    wanted = max(wanted, _BY_WORDS)
    holders = searcher.holders(tx, list(query.weights))
    found = Found({}, {word: each.count for word, each in holders.items()}, searcher.total)
    scores: dict[int, float] = {}
    for word, each in holders.items():
        weight = query.weights[word] * rarity(each.count, searcher.total)
        for ids, share in ((each.leads, weight), (each.others, weight * _DEEP_WEIGHT)):
            raised = {each: scores[each] + share for each in filter(scores.__contains__, ids)}
            scores.update(zip(ids, repeat(share)))
            scores.update(raised)
    # Of one word's holders the newer stays first. The newest near the best may be corrections.
    ranked = sorted(scores, key=scores.__getitem__, reverse=True)
    near = scores[ranked[0]] / 2 if ranked else 0
    count = bisect_right(ranked, -near, key=lambda each: -scores[each])
    newest = sorted(ranked[:count])[-_NEWEST:]
    # The first are usually enough, but may all be in the asker's context or outside its bounds.
    rest, size = chain(newest, ranked), wanted + _NEWEST
    while len(found.hits) < wanted // 2 and (ids := list(islice(rest, size))):
        found.add(nlargest(wanted + _NEWEST, searcher.by_id(tx, ids), lambda hit: scores[hit.id]))
        size *= 4
    best = nlargest(_WITH_NEIGHBOURS, found.hits, scores.__getitem__)
    found.add(searcher.around(tx, best, found.hits))
    if period := query.period:
        found.add(searcher.during(tx, period.start, period.end, _BY_TIME))
    return found


def by_meaning(tx: Transaction, searcher: Searcher, nearest: Iterable[int], found: Found) -> None:
    """Add the passages that are nearest in meaning, and the neighbours of the very nearest."""
    ids = list(islice(nearest, _BY_MEANING))
    found.add(searcher.by_id(tx, [each for each in ids if each not in found.hits]))
    found.add(searcher.around(tx, ids[: _WITH_NEIGHBOURS // 4], found.hits))
