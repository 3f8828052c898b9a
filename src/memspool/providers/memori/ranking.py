"""Ranks Memori's memories for a query, which its recall route ignores."""

import math
from collections import Counter
from collections.abc import Sequence

from memspool.text.terms import query_terms, terms


def scores(query: str, texts: Sequence[str]) -> list[float]:
    """Score each text by the query's terms in it, rare ones most. Zero means that it has none."""
    wanted = set(query_terms(query))
    shared = [wanted.intersection(terms(text)) for text in texts]
    frequency = Counter(term for found in shared for term in found)
    return [math.fsum(math.log1p(len(texts) / frequency[t]) for t in found) for found in shared]


def best_first(scored: Sequence[float]) -> list[int]:
    """Order the positions by score. Equal ones keep Memori's order."""
    return sorted(range(len(scored)), key=lambda position: -scored[position])
