"""Works out what a message asks for: its terms, the time that it names, and what it follows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import tzinfo
from heapq import nlargest
from operator import itemgetter

from memspool.recall.periods import Period, period_in
from memspool.text.languages import everyday_terms, without_stop_words
from memspool.text.terms import fold, query_terms, terms

_EVERYDAY_WEIGHT = 0.5
_EARLIER_WEIGHT = 0.7
_EARLIER_TERMS = 8
_FOLLOW_UP_TERMS = 3

# Words that steer a conversation. A message that has no others asks for nothing.
_SMALL_TALK = frozenset(
    terms("""
    ok okay k kk yes yeah yep yup sure fine right alright nope nah hm hmm oh ah ha haha lol wow oops
    thanks thank thx ty please pls sorry cheers welcome good great cool nice perfect awesome
    excellent hi hello hey bye goodbye morning afternoon evening night later now well done
    lot much got
    continue go proceed ahead next carry keep try retry stop wait sounds looks seems works makes
    sense let one will never mind
    danke merci gracias grazie спасибо хорошо ладно привет 谢谢 好的 你好
    """)
)
# Words with which people ask about a conversation itself.
_ABOUT_TALKING = frozenset(
    terms("""
    talk discuss chat speak say tell ask mention decide agree work happen cover go conversation
    topic remind remember recap summarise summarize summary thing please
    """)
)
_OPEN_TIMES = ("on ", "this ", "today")  # these are as often in the future
_ASKS_FOR_THE_PAST = re.compile(r"\b(?:did|were|was|have we|happened|recap|summar\w+|remind)\b")
_PERSONAL = re.compile(
    r"\b(?:my|our|we|(?:did|have|had|was) (?:i|you)|i (?:said|told|mentioned|live|work))\b"
)
# A change in someone's life is told in other words than the question that it answers.
_CHANGED_BY = {r"\b(?:i|we) live\b|\bmy address\b": "moved", r"\bi work\b|\bmy job\b": "quit"}
_LEANS_BACK = re.compile(
    r"^\W*(?:and|but|so|also|what about|how about|а|и|und|et|y)\b"
    r"|\b(?:he|him|his|she|her|hers|they|them|their|it|its|there|that one|он|она|его|её|ее|их)\b"
)


@dataclass(frozen=True)
class Query:
    """What recall looks for."""

    text: str
    """The message, after the one before it if it leans on that. This is what is embedded."""
    weights: dict[str, float]
    """The terms. Everyday words, and those of an earlier message, weigh less than 1."""
    english: bool
    period: Period | None = None
    leans_back: bool = False
    """It is short, and names its subject only by a pronoun or not at all."""
    personal: bool = False
    """It speaks of the user's own things or past, and so is likely to need memory."""
    follows: bool = False
    """Terms of an earlier message were added."""
    zone: tzinfo | None = None
    """The time zone of the asker's calendar, or None for the machine's."""

    @property
    def is_empty(self) -> bool:
        """Whether it asks for nothing, as "ok thanks" does."""
        return not (self.weights or self.period)

    def after(self, earlier: Sequence[str]) -> "Query":
        """Add the subject of the latest earlier message that has one. They come newest first."""
        added: dict[str, float] = {}
        said = [self.text]
        for text in earlier:
            before = analyse(text, 0)
            telling = nlargest(_EARLIER_TERMS, before.weights.items(), itemgetter(1))
            added |= {word: weight * _EARLIER_WEIGHT for word, weight in telling}
            said.insert(0, text)
            if not (before.leans_back or before.is_empty):
                break
        return replace(self, text=" ".join(said), weights=added | self.weights, follows=bool(added))


def analyse(message: str, now: float, zone: tzinfo | None = None) -> Query:
    """Read a message. With a time and no subject, the query is for all that was said then."""
    folded = fold(message)
    period = period_in(folded, now, zone)
    if period and period.phrase.startswith(_OPEN_TIMES) and not _ASKS_FOR_THE_PAST.search(folded):
        period = None
    subject = folded.replace(period.phrase, " ") if period else folded
    content, english = without_stop_words(subject if period and period.relative else folded)
    words = query_terms(content)
    if period and _ABOUT_TALKING.issuperset(terms(subject)):
        past = period if _ASKS_FOR_THE_PAST.search(subject) else None
        return Query(message, {}, english, past, zone=zone)
    if _SMALL_TALK.issuperset(words):
        return Query(message, {}, english, zone=zone)
    leans_back = len(words) <= _FOLLOW_UP_TERMS and bool(_LEANS_BACK.search(folded))
    weights = {word: _EVERYDAY_WEIGHT if word in everyday_terms() else 1.0 for word in words}
    for asked, changed_by in _CHANGED_BY.items():
        if re.search(asked, folded):
            weights = dict.fromkeys(terms(changed_by), _EVERYDAY_WEIGHT) | weights
    personal = bool(_PERSONAL.search(folded))
    return Query(message, weights, english, period, leans_back, personal, zone=zone)
