"""Tells a message's language by its stop words, so that those are not searched for.

One language's stop word is another's subject: "die", "war" and "hat". So the index keeps them, and
a query drops those of its own language alone.
"""

import re
import unicodedata
from collections import Counter
from functools import cache
from operator import itemgetter

import stop_words

from memspool.text.terms import ENGLISH_STOP_WORDS, fold, terms

_LANGUAGES = "ar bg ca cs da nl fi fr de el he hi hu id it nb pl pt ro ru sk es sv tr uk"
_WORD = re.compile(r"[^\s\d\x00-/:-@\[-`{-\x7f¿¡«»„“”’،؟।]+")


@cache
def _languages_by_word() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for language in _LANGUAGES.split():
        for word in {fold(word) for word in stop_words.get_stop_words(language)}:
            found.setdefault(word, []).append(language)
    return found


@cache
def everyday_terms() -> frozenset[str]:
    """Return the terms of English words, such as "use", that are too common to say much."""
    return frozenset(terms(" ".join(stop_words.get_stop_words("en"))))


def without_stop_words(text: str) -> tuple[str, bool]:
    """Return the text less the stop words of its language, and whether that may be English."""
    folded, known = fold(text), _languages_by_word()
    words = _WORD.findall(folded)
    votes = Counter(language for word in set(words) for language in known.get(word, ()))
    language, count = max(sorted(votes.items()), key=itemgetter(1), default=("", 0))
    letters = "".join(words)
    latin = letters.isascii() or 2 * sum(map(_is_latin, letters)) > len(letters)
    if count < 1 + latin or (latin and count <= len(ENGLISH_STOP_WORDS.intersection(words))):
        return folded, latin
    if language == "ru":  # the index has its own list, and this one has words such as "name"
        return folded, False
    return _WORD.sub(lambda word: word[0] * (language not in known.get(word[0], ())), folded), False


def _is_latin(letter: str) -> bool:
    return unicodedata.name(letter, "").startswith("LATIN")
