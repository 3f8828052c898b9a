"""Finds the passages worth ranking: by a query's words, its meaning, and the time it names."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, repeat

from memspool.journal import Transaction
from memspool.journal.search.searcher import Hit, Searcher
from memspool.recall.periods import Period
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


def score_by_words(
    tx: Transaction, searcher: Searcher, query: Query
) -> tuple[Found, dict[int, float]]:
    """Score passages by how many of a query's rare words they hold, without reading any."""
    holders = searcher.holders(tx, list(query.weights))
    found = Found({}, {word: each.count for word, each in holders.items()}, searcher.total)
    scores: dict[int, float] = {}
    for word, each in holders.items():
        weight = query.weights[word] * rarity(each.count, searcher.total)
        for ids, share in ((each.leads, weight), (each.others, weight * _DEEP_WEIGHT)):
            raised = {each: scores[each] + share for each in filter(scores.__contains__, ids)}
            scores.update(zip(ids, repeat(share)))
            scores.update(raised)
    return found, scores


def read_best(
    tx: Transaction,
    searcher: Searcher,
    scores: dict[int, float],
    nearest: Iterable[int],
    period: Period | None,
    wanted: int = 0,
) -> Iterator[Hit]:
    """Read the best passages by words and by meaning, their neighbours, and those of a period."""
    wanted, by_meaning = max(wanted, _BY_WORDS), list(islice(nearest, _BY_MEANING))
    # Of one word's holders the newer stays first. The newest near the best may be corrections.
    ranked = sorted(scores, key=scores.__getitem__, reverse=True)
    near = scores[ranked[0]] / 2 if ranked else 0
    count = bisect_right(ranked, -near, key=lambda each: -scores[each])
    newest = sorted(ranked[:count])[-_NEWEST:]
    # The first are usually enough, but may all be in the asker's context or outside its bounds.
    rest, size, seen = chain(newest, ranked), wanted + _NEWEST, 0
    while seen < wanted // 2 and ((ids := list(islice(rest, size))) or by_meaning):
        best = sorted(dict.fromkeys(ids), key=lambda each: (-scores[each], each))
        most, middles = max(_WITH_NEIGHBOURS - seen, 0), by_meaning[: _WITH_NEIGHBOURS // 4]
        hits = {
            x.id: x for x in searcher.with_neighbours(tx, ids + by_meaning, best, most, middles)
        }
        visible = [each for each in best if each in hits]
        surplus = set(visible[wanted + _NEWEST :]).difference(by_meaning)
        yield from (hits[each] for each in dict.fromkeys([*visible, *hits]) if each not in surplus)
        size, seen, by_meaning = size * 4, seen + len(visible), []
    if period:
        yield from searcher.during(tx, period.start, period.end, _BY_TIME)
