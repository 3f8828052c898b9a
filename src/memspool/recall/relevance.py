"""Decides which ranked candidates are worth showing. The budget is a ceiling, not a target."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from memspool.journal.search.searcher import Hit
from memspool.recall.candidates import Candidate, Remembered
from memspool.recall.query import Query
from memspool.text.terms import fold

_COVERAGE_ALONE = 0.4
_COVERAGE_DESPITE_MEANING = 0.6
_MEANING = 0.35
_MEANING_OF_PREFERENCE = 0.15
_PREFERENCES = 2
_OF_THE_BEST = 0.2
_OF_THE_BEST_IN_FOLLOW_UP = 0.75
_SAME_WORDS = 0.7
_SAME_VALUE_TIMES = 3
_COMPARED = 60  # no budget has room for more, and comparing them takes the square of their number

# How people state something about themselves that holds beyond the conversation.
_PREFERENCE = re.compile(
    r"\bI(?:['’]m| am| have|['’]ve)?(?: \w+ly| do| really| just| an?| strong| severe)* "
    r"(?:always|never|only|prefer\w*|like|love|enjoy|dislike|hate|avoid|refuse|can['’]?t|cannot|"
    r"don['’]t|do not|won['’]t|allerg\w+|aversion|intoleran\w+|vegan|vegetarian|afraid|not a fan)\b"
    r"|\b[Mm]y favou?rite\b"
)


def select(query: Query, ranked: list[Candidate], *, by_meaning: bool) -> list[Candidate]:
    """Give each candidate its verdict. Return those to show, the most deserving first."""
    given = [each for each in ranked if _source(each) in ("standing", "answer")]
    given.sort(key=lambda each: _source(each) != "standing")
    found = [each for each in ranked if _source(each) not in ("standing", "answer")]
    for each in found:
        each.verdict = "not relevant"
    if any(_answers(query, each, by_meaning) for each in found):
        floor = found[0].score * (_OF_THE_BEST_IN_FOLLOW_UP if query.follows else _OF_THE_BEST)
        for each in found:
            each.verdict = "shown" if each.score >= floor else "far below the best"
    chosen = [each for each in found if each.verdict == "shown"]
    first = [*chosen[:1], *_newest_statement(chosen), *_preferences(found)]
    for each in first:
        each.verdict = "shown"
    ordered = list({id(each): each for each in (*given, *first, *chosen)}.values())
    return list(_distinct(query, ordered))


def _source(candidate: Candidate) -> str | None:
    return candidate.item.source if isinstance(candidate.item, Remembered) else None


def _answers(query: Query, candidate: Candidate, by_meaning: bool) -> bool:
    """Say whether a candidate shows that memory has something on this message."""
    if not query.weights:
        return candidate.score > 0  # it is from the time that the message asks about
    if by_meaning and (candidate.meaning or 0) >= _MEANING:
        return True
    return candidate.coverage >= (_COVERAGE_DESPITE_MEANING if by_meaning else _COVERAGE_ALONE)


def _is_users(candidate: Candidate) -> bool:
    return not (isinstance(candidate.item, Hit) and candidate.item.role == "assistant")


def _newest_statement(chosen: list[Candidate]) -> list[Candidate]:
    """Pick the user's last word on the subject, which many earlier mentions must not crowd out."""
    on_it = (each for each in chosen if _is_users(each) and each.score >= chosen[0].score / 2)
    return sorted(on_it, key=lambda each: each.order)[-1:]


def _preferences(found: list[Candidate]) -> list[Candidate]:
    """Pick lasting statements that bear on the message, though too loosely to pass the floor."""
    near = [each for each in found if (each.meaning or 0) >= _MEANING_OF_PREFERENCE]
    stated = [each for each in near if _is_users(each) and _PREFERENCE.search(each.text)]
    return sorted(stated, key=lambda each: -(each.meaning or 0))[:_PREFERENCES]


def _distinct(query: Query, ordered: list[Candidate]) -> Iterator[Candidate]:
    """Drop what says nearly the same as a better candidate, or gives an often shown value again."""
    kept: list[Candidate] = []
    values: Counter[tuple[str, str]] = Counter()
    for each in ordered:
        if len(kept) >= _COMPARED:
            each.verdict = "no room"
            continue
        words = each.item.terms.split() if isinstance(each.item, Hit) else ()
        stated = {(a, b) for a, b in pairwise(words) if b.isdigit() and a in query.weights}
        worn_out = stated and all(values[value] >= _SAME_VALUE_TIMES for value in stated)
        if worn_out or any(_repeats(each, other) for other in kept):
            each.verdict = "repeats another"
        else:
            values.update(stated)
            kept.append(each)
            yield each


def _repeats(candidate: Candidate, other: Candidate) -> bool:
    shared = len(candidate.terms & other.terms)
    if shared < 2:  # "no" means something else after each question
        return False
    return shared >= _SAME_WORDS * len(candidate.terms | other.terms) and (
        _particulars(candidate) <= _particulars(other)
    )


def _particulars(candidate: Candidate) -> set[str]:
    """Return the numbers and negations, of which one may be all that a correction changes."""
    return set(re.findall(r"\d+|\b(?:no|not|never)\b|n['’]t\b", fold(candidate.text)))
