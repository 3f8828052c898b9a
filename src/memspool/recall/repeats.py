"""Recognises a candidate that says nothing beyond those that are shown already."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

from memspool.journal.search.searcher import Hit
from memspool.recall.candidates import Candidate
from memspool.recall.query import Query
from memspool.text.terms import fold

_SAME_WORDS = 0.7
_SAME_VALUE_TIMES = 3
_OWN_MEANING = 0.3
_NEIGHBOURS = 2  # messages on each side, which share in a line's score
_PARTICULARS = re.compile(r"\d+|\b(?:no|not|never)\b|n['’]t\b")


class Repeats:
    """What has been shown for one query."""

    def __init__(self, query: Query) -> None:
        self._asked = query.weights
        self._shown: list[tuple[frozenset[str], Candidate]] = []
        self._values: Counter[tuple[str, str]] = Counter()
        self._dropped: list[Hit] = []

    def admit(self, candidate: Candidate) -> bool:
        """Note a candidate as shown, unless it has nearly another's words or a worn-out value.

        A value is a number after one of the query's words, as in "port 8080".
        """
        item, terms = candidate.item, candidate.terms
        words = item.terms.split() if isinstance(item, Hit) else ()
        stated = {(a, b) for a, b in pairwise(words) if b.isdigit() and a in self._asked}
        worn_out = stated and all(self._values[value] >= _SAME_VALUE_TIMES for value in stated)
        alike = (other for theirs, other in self._shown if _are_alike(terms, theirs))
        repeats = worn_out or any(_particulars(candidate) <= _particulars(x) for x in alike)
        if repeats and isinstance(item, Hit):
            self._dropped.append(item)
        if repeats or self._is_orphan(candidate):
            candidate.verdict = "repeats another"
            return False
        self._values.update(stated)
        self._shown.append((terms, candidate))
        return True

    def without_orphans(self, shown: list[Candidate]) -> list[Candidate]:
        """Take out those that were admitted before the line that brought them was dropped."""
        for each in filter(self._is_orphan, shown):
            each.verdict = "repeats another"
        return [each for each in shown if each.verdict != "repeats another"]

    def _is_orphan(self, candidate: Candidate) -> bool:
        """Say whether it was found only for standing beside a line that was dropped as a repeat."""
        item = candidate.item
        if not isinstance(item, Hit) or not candidate.terms.isdisjoint(self._asked):
            return False
        if (candidate.meaning or 0) >= _OWN_MEANING:
            return False
        shown = (x.item for terms, x in self._shown if not terms.isdisjoint(self._asked))
        return _is_beside(item, self._dropped) and not _is_beside(item, shown)


def _is_beside(hit: Hit, others: Iterable[object]) -> bool:
    return any(
        isinstance(other, Hit)
        and hit.session_id is not None
        and other.session_id == hit.session_id
        and abs(other.position - hit.position) <= _NEIGHBOURS
        for other in others
    )


def _are_alike(ours: frozenset[str], theirs: frozenset[str]) -> bool:
    """Compare two texts' terms. One word never repeats: each "no" answers another question."""
    shared = len(ours & theirs)
    return shared > 1 and shared >= _SAME_WORDS * (len(ours) + len(theirs) - shared)


def _particulars(candidate: Candidate) -> set[str]:
    """Return the numbers and negations, of which one may be all that a correction changes."""
    return set(_PARTICULARS.findall(fold(candidate.text)))
