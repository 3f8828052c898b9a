"""Turns text in any script into search terms.

Analysis happens here, not in the database, so that every index matches alike and a query is only
ever a list of plain words. Terms are stored: a change here needs a migration that reindexes.
"""

import re
import threading
import unicodedata
from collections.abc import Callable, Collection
from itertools import chain

import Stemmer

from memspool.text.safe import normalized

_HAN = "\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U0003134f"
_HANGUL = "\uac00-\ud7a3"
# Thai, Lao, Myanmar, Khmer and kana: like Han, written without spaces.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30fa\u30fc-\u30ff" + _HAN
# Vowel signs and other marks are parts of words, though `\w` does not match them.
_MARKS = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"

_TOKEN = re.compile(rf"[{_UNSPACED}]+|[{_HANGUL}]+|(?:[^\W_{_UNSPACED}{_HANGUL}]|[{_MARKS}])+")
_ASCII_FOLDED = bytes(c if bytes([c]).isalnum() else ord(" ") for c in range(256)).lower()
_IS_UNSPACED = re.compile(rf"[{_UNSPACED}]").match
_IS_HAN = re.compile(rf"[{_HAN}]").match
_IS_HANGUL = re.compile(rf"[{_HANGUL}]").match
_ACCENTS = re.compile("[\u0300-\u036f]")
_STROKES = str.maketrans("łøđħı", "lodhi")

_LANGUAGE_OF_SCRIPT = {
    "ARABIC": "arabic",
    "ARMENIAN": "armenian",
    "CYRILLIC": "russian",
    "DEVANAGARI": "hindi",
    "GREEK": "greek",
    "TAMIL": "tamil",
}
_LONGEST_WORD = 64
_WORDS_KEPT = 30_000
_SHORTEST_STEM = 3
_MOST_QUERY_TERMS = 64

# English forms that no stemmer relates: a question says "did buy" where its answer says "bought".
# Forms that are also other common words, such as "left", "saw" and "rose", are not here.
_FORMS = """
become became, begin began begun, bend bent, blow blew blown, break broke broken, bring brought,
build built, burn burnt, buy bought, catch caught, choose chose chosen, come came, deal dealt,
dig dug, draw drew drawn, dream dreamt, drink drank drunk, drive drove driven, eat ate eaten,
fall fell fallen, feed fed, feel felt, fight fought, find found, fly flew flown,
forget forgot forgotten, forgive forgave forgiven, freeze froze frozen, get got gotten,
give gave given, go went gone goes, grow grew grown, hang hung, hear heard, hide hid hidden,
hold held, keep kept, know knew known, learn learnt, lend lent, lose lost, make made, mean meant,
meet met, pay paid, ride rode ridden, run ran, say said, see seen, seek sought, sell sold,
send sent, shake shook shaken, shoot shot, show shown, sing sang sung, sit sat, sleep slept,
speak spoke spoken, spend spent, stand stood, steal stole stolen, stick stuck, swim swam swum,
take took taken, teach taught, tell told, think thought, throw threw thrown,
understand understood, wake woke woken, wear wore worn, win won, write wrote written,
child children, foot feet, man men, mouse mice, person people, tooth teeth, woman women
"""

_BASE_FORMS = {form: words[0] for words in map(str.split, _FORMS.split(",")) for form in words[1:]}

# Function words, which say nothing about a text's subject.
_ENGLISH = """
a an the this that these those some any each every all both either neither such no nor not
i me my mine myself we our ours ourselves you your yours yourself yourselves
he him his himself she her hers herself it its itself they them their theirs themselves
what which who whom whose when where why how
am is are was were be been being have has had having do does did doing
would shall should can could might must
and but or if because as until while than so then too very just also only own same other
of at by for with about against between into through during before after above below
to from up down in out on off over under again further once here there more most few
s t d ll m re ve isn aren wasn weren hasn haven hadn doesn didn don wouldn shouldn couldn
"""

_RUSSIAN = """
и а но или да нет не ни ли же бы в во на с со к ко у о об от до из за по под над при про для без
я меня мне мной мы нас нам ты тебя тебе вы вас вам он его ему она ее её ей оно они их им
мой моя моё мое мои наш наша наши ваш ваша ваши это этот эта эти тот та те то
что кто где когда куда как какой какая какие почему зачем чтобы если так там тут здесь
был была было были быть есть уже еще ещё только очень
"""

_CHINESE = "的 了 是 在 我 你 他 她 它 们 吗 呢 吧 啊 和 与 这 那 哪 什 么 个 有 不 也 都 就"

ENGLISH_STOP_WORDS = frozenset(_ENGLISH.split())
STOP_WORDS = frozenset(f"{_ENGLISH} {_RUSSIAN} {_CHINESE}".split())


def fold(text: str) -> str:
    """Return the form in which texts are compared: one letter case, single spaces."""
    return " ".join(normalized("NFKC", text).casefold().split())


def terms(text: str, *, keep_stop_words: bool = False) -> list[str]:
    """Return the terms of `text` in order. Each holds only letters, digits and marks."""
    if text.isascii():
        words = text.encode().translate(_ASCII_FOLDED).decode().split()
    else:
        words = _TOKEN.findall(fold(text))
    known = _TERMS_OR_STOP_WORDS if keep_stop_words else _TERMS
    return list(chain.from_iterable(map(known.__getitem__, words)))


def query_terms(text: str) -> list[str]:
    """Return the distinct terms to search for. A long message keeps those at its two ends."""
    distinct = list(dict.fromkeys(terms(text)))
    if len(distinct) <= _MOST_QUERY_TERMS:
        return distinct
    half = _MOST_QUERY_TERMS // 2
    return distinct[:half] + distinct[-half:]


def any_of(words: list[str]) -> str:
    """Build an FTS5 query for any of these terms, quoted so that none is read as an operator."""
    return " OR ".join(f'"{word}"' for word in words)


def _terms_of(word: str) -> tuple[str, ...]:
    if word.isascii():
        return (_stem(word[:_LONGEST_WORD]),)
    if _IS_HANGUL(word):
        # Particles attach at the end, so two forms of a word share their first syllables.
        return (word[0], *_pairs(word))
    if _IS_UNSPACED(word):
        return _unspaced_terms(word)
    return (_stem(word[:_LONGEST_WORD]),)


class _Known(dict[str, tuple[str, ...]]):
    """A cache of each word's terms. Every word of every turn is looked up here."""

    def __init__(self, ignored: Collection[str]) -> None:
        self._ignored = ignored

    def __missing__(self, word: str) -> tuple[str, ...]:
        found = () if word in self._ignored else _terms_of(word)
        if len(self) >= _WORDS_KEPT:
            self.clear()
        if len(word) <= _LONGEST_WORD:
            self[word] = found
        return found


_TERMS, _TERMS_OR_STOP_WORDS = _Known(STOP_WORDS), _Known(())


def _pairs(run: str) -> list[str]:
    return [run[i : i + 2] for i in range(len(run) - 1)]


def _unspaced_terms(run: str) -> tuple[str, ...]:
    """Each pair of neighbours, and each Han character, which can be a word by itself."""
    found = []
    for i, character in enumerate(run):
        if len(run) == 1 or (_IS_HAN(character) and character not in STOP_WORDS):
            found.append(character)
        if i + 1 < len(run):
            found.append(run[i : i + 2])
    return tuple(found)


class _Stemmers(threading.local):
    """Each thread's own English stemmer, as a stemmer must not be shared."""

    def __init__(self) -> None:
        self.english: Callable[[str], str] = Stemmer.Stemmer("english", 0).stemWord


_STEMMERS = _Stemmers()


def _stem(word: str) -> str:
    if word.isascii():
        return _STEMMERS.english(_BASE_FORMS.get(word, word)) or word
    script = unicodedata.name(word[0], "LATIN").split()[0]
    language = _LANGUAGE_OF_SCRIPT.get(script, "english")
    if language == "english":
        word = _ACCENTS.sub("", normalized("NFD", word)).translate(_STROKES) or word
    stem_of: Callable[[str], str] = Stemmer.Stemmer(language, 0).stemWord
    stem = stem_of(_BASE_FORMS.get(word, word).replace("ё", "е")) or word
    # One pass leaves "Петров" as "петр" but "Петрову" as "петров". More passes bring them together.
    while language == "russian" and _SHORTEST_STEM <= len(shorter := stem_of(stem)) < len(stem):
        stem = shorter
    return stem
