"""Recognises a candidate that says nothing beyond those that are shown already."""

import re
from collections import Counter
from itertools import pairwise

from memspool.journal.search.searcher import Hit
from memspool.recall.candidates import Candidate
from memspool.recall.query import Query
from memspool.text.terms import fold

_SAME_WORDS = 0.7
_SAME_VALUE_TIMES = 3
_PARTICULARS = re.compile(r"\d+|\b(?:no|not|never)\b|n['’]t\b")


class Repeats:
    """What has been shown for one query."""

    def __init__(self, query: Query) -> None:
        self._asked = query.weights
        self._shown: list[tuple[frozenset[str], Candidate]] = []
        self._values: Counter[tuple[str, str]] = Counter()

    def admit(self, candidate: Candidate) -> bool:
        """Note a candidate as shown, unless it has nearly another's words or a worn-out value.

        A value is a number after one of the query's words, as in "port 8080".
        """
        item, terms = candidate.item, candidate.terms
        words = item.terms.split() if isinstance(item, Hit) else ()
        stated = {(a, b) for a, b in pairwise(words) if b.isdigit() and a in self._asked}
        worn_out = stated and all(self._values[value] >= _SAME_VALUE_TIMES for value in stated)
        alike = (other for theirs, other in self._shown if _are_alike(terms, theirs))
        if worn_out or any(_particulars(candidate) <= _particulars(other) for other in alike):
            candidate.verdict = "repeats another"
            return False
        self._values.update(stated)
        self._shown.append((terms, candidate))
        return True


def _are_alike(ours: frozenset[str], theirs: frozenset[str]) -> bool:
    """Compare two texts' terms. One word never repeats: each "no" answers another question."""
    shared = len(ours & theirs)
    return shared > 1 and shared >= _SAME_WORDS * (len(ours) + len(theirs) - shared)


def _particulars(candidate: Candidate) -> set[str]:
    """Return the numbers and negations, of which one may be all that a correction changes."""
    return set(_PARTICULARS.findall(fold(candidate.text)))
