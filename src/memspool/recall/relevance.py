"""Decides which ranked candidates are worth showing. The budget is a ceiling, not a target."""

import re
from functools import partial
from operator import attrgetter

from memspool.journal.search.searcher import Hit
from memspool.recall.candidates import Candidate
from memspool.recall.query import Query

_COVERAGE_OF_ONE = 0.45
_COVERAGE_OF_SEVERAL = 0.25
_DESPITE_MEANING = 1.5
_EASE_IF_PERSONAL = 0.6
_MEANING = 0.35
_LOOSE_MEANING = 0.15
_MEANING_BESIDE_BEST = 0.3
_COVERAGE_BESIDE_BEST = 0.1
_SURE = 1.25
_IF_UNSURE = 3
_LASTING_SHOWN = 3
_OF_THE_BEST = 0.3
_OF_THE_BEST_IN_FOLLOW_UP = 0.75

# How people state a preference, a lasting fact about themselves, or a change in one.
_LASTING = re.compile(
    r"\bi(?:['’]m| am| have|['’]ve)?(?: \w+){0,3}? (?:always|never|only|prefer|(?<=i )like|"
    r"love|enjoy|dislike|hate|avoid|refuse|allerg|aversion|intoleran|vegan|vegetarian|afraid)"
    r"|\bi (?:can['’]?t|cannot|don['’]t|do not|won['’]t|will not|must)\b|\bmy favou?rite"
    r"|\bi(?:['’]ve| have)?(?: just| now)? (?:live|work|drive|own|moved|switched|quit|no longer)\b"
    r"|(?:^|[.!] )(?:please )?(?:always|never|from now on)\b",
    re.IGNORECASE,
)


def select(
    query: Query, ranked: list[Candidate], *, by_meaning: bool, sought: bool = False
) -> list[Candidate]:
    """Give each candidate its verdict. Return those to show, the most deserving first.

    `sought` means that someone is searching, and wants even uncertain results in full.
    """
    given = sorted(
        (each for each in ranked if _is_given(each, by_meaning)), key=attrgetter("listed")
    )
    found = [each for each in ranked if not _is_given(each, by_meaning)]
    for each in found:
        each.verdict = "not relevant"
    evidence = max((_evidence(query, each, by_meaning) for each in found), default=0)
    if evidence >= 1:
        floor = max(each.score for each in found) * (
            _OF_THE_BEST_IN_FOLLOW_UP if query.follows else _OF_THE_BEST
        )
        near = min(
            _MEANING_BESIDE_BEST, 0.8 * max(each.meaning or _LOOSE_MEANING for each in found)
        )
        for each in filter(partial(_bears_on, query, near), found):
            each.verdict = "shown" if each.score >= floor else "far below the best"
    chosen = [each for each in found if each.verdict == "shown"]
    if (
        evidence < _SURE and not sought
    ):  # the message may well be about something else, so say little
        for each in chosen[_IF_UNSURE:]:
            each.verdict = "far below the best"
        del chosen[_IF_UNSURE:]
    lasting = [] if query.follows else _lasting_statements(query, found, by_meaning)
    first = [*chosen[:1], *_newest_statement(chosen), *lasting]
    for each in first:
        each.verdict = "shown"
    return list({id(each): each for each in (*given, *first, *chosen)}.values())


def _is_given(candidate: Candidate, by_meaning: bool) -> bool:
    """Say whether the provider chose it for this message, and nothing speaks against that.

    A provider answers with its nearest memories however far they are. One that has nothing in
    common with the message, by words or by meaning, is ranked like any other.
    """
    memory = candidate.item
    if isinstance(memory, Hit) or memory.source not in ("standing", "answer"):
        return False
    compared = by_meaning and memory.source == "answer" and memory.copied_id is not None
    return not compared or candidate.matched > 0 or (candidate.meaning or 0) >= _LOOSE_MEANING


def _bears_on(query: Query, meaning: float, candidate: Candidate) -> bool:
    """Say whether a candidate has enough in common with the message to stand beside the best."""
    near = (candidate.meaning or 0) >= meaning
    return near or candidate.coverage >= _COVERAGE_BESIDE_BEST or not query.weights


def _evidence(query: Query, candidate: Candidate, by_meaning: bool) -> float:
    """Measure how well a candidate shows that memory has something on the message. 1 is enough."""
    if not query.weights:
        return _SURE * (candidate.score > 0)  # it is from the time that the message asks about
    floor = _COVERAGE_OF_SEVERAL if candidate.matched > 1 else _COVERAGE_OF_ONE
    by_words = candidate.coverage / floor / (_DESPITE_MEANING if by_meaning else 1)
    best = max(by_words, (candidate.meaning or 0) / _MEANING)
    return best / (_EASE_IF_PERSONAL if query.personal else 1)


def _is_users(candidate: Candidate) -> bool:
    return not (isinstance(candidate.item, Hit) and candidate.item.role == "assistant")


def _newest_statement(chosen: list[Candidate]) -> list[Candidate]:
    """Pick the user's last word on the subject, which many earlier mentions must not crowd out."""
    on_it = (each for each in chosen if _is_users(each) and each.score >= chosen[0].score / 2)
    return sorted(on_it, key=lambda each: each.order)[-1:]


def _lasting_statements(query: Query, found: list[Candidate], by_meaning: bool) -> list[Candidate]:
    """Pick lasting statements that bear on the message, though too loosely to pass the floor."""
    near = (
        each
        for each in found
        if (each.meaning or 0) >= _LOOSE_MEANING
        or (each.matched and (query.personal or not by_meaning))
    )
    stated = [each for each in near if _is_users(each) and _LASTING.search(each.text)]
    return sorted(stated, key=lambda each: -(each.meaning or each.score))[:_LASTING_SHOWN]
