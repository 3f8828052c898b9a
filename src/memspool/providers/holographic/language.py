"""Reads names and preferences out of sentences, with no model."""

import re
from collections.abc import Iterator

from memspool.text.split import split
from memspool.text.terms import STOP_WORDS, fold

_MOST_ENTITIES = 32
_SHORTEST_STATEMENT = 10
_LONGEST_STATEMENT = 400

_WORD = re.compile(r"[^\W_]+(?:(?:[-.]|['’](?![st]\b|ll\b|[vr]e\b|[dm]\b))[^\W_]+)*")
_QUOTED = re.compile(
    r'"([^"\n]{1,80})"|“([^”\n]{1,80})”|«([^»\n]{1,80})»|(?<!\w)\'([^\'\n]{1,80})\'(?!\w)'
)
_ALIAS = re.compile(r"\b(\w{1,40}),? \(?(?:aka|also known as) (\w{1,40})", re.IGNORECASE)
_STATEMENTS = {
    "user_pref": re.compile(
        r"\bI\s+(?:prefer|like|love|use|want|need|always|never|usually)\s+\S"
        r"|\bmy\s+(?:favou?rite|preferred|default)\s+(?:\w+\s+){1,3}is\s+\S",
        re.IGNORECASE,
    ),
    "project": re.compile(
        r"\b(?:we\s+(?:decided|agreed|chose)|the\s+project\s+(?:uses|needs|requires))\s+\S",
        re.IGNORECASE,
    ),
}


def entities(text: str) -> list[str]:
    """Find names: runs of capitalised words in any script, quoted text, both sides of an "aka"."""
    names = list(_capitalised_runs(text))
    names += [next(filter(None, quoted)).strip() for quoted in _QUOTED.findall(text)]
    names += [word for pair in _ALIAS.findall(text) for word in pair if word.islower()]
    distinct = {fold(name): name for name in names if name and fold(name) not in STOP_WORDS}
    return list(distinct.values())[:_MOST_ENTITIES]


def statements(text: str) -> Iterator[tuple[str, str]]:
    """Yield each part of a message that states a preference or a decision, with its category."""
    for part in split(text.strip(), _LONGEST_STATEMENT):
        category = next((name for name, cue in _STATEMENTS.items() if cue.search(part)), None)
        if category and len(part) >= _SHORTEST_STATEMENT:
            yield part.strip(), category


def _capitalised_runs(text: str) -> Iterator[str]:
    start = end = -1
    for word in _WORD.finditer(text):
        if not word[0][0].isupper() or word[0] == "I":
            continue
        if start >= 0 and text[end : word.start()] == " ":
            end = word.end()
            continue
        if start >= 0:
            yield text[start:end]
        # "The" or "When" has its capital for opening the sentence.
        start, end = (-1, -1) if word[0].lower() in STOP_WORDS else word.span()
    if start >= 0:
        yield text[start:end]
