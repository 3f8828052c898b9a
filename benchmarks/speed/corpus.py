"""Made-up conversations. The peers' environments import this too, so it needs no other package."""

import random
from itertools import accumulate, product

SESSIONS = 100

_SYLLABLES = [a + b for a in "bdfgklmnprtvz" for b in "aiou"]
_WORDS = ["".join(parts) for parts in product(_SYLLABLES, repeat=3)][::7]
# Zipf's law, less the hundred commonest words: a language has those too, and no index keeps them.
_WEIGHTS = list(accumulate(1 / (rank + 100) for rank in range(len(_WORDS))))
_FILLERS = ("the", "of", "and", "to", "in", "that", "with", "for", "this", "from", "have", "was")


def prose(rng, chars):
    """Sentences of twelve words, of which five are English stop words."""
    sentences = []
    while sum(map(len, sentences)) < chars:
        words = rng.choices(_WORDS, cum_weights=_WEIGHTS, k=7) + rng.choices(_FILLERS, k=5)
        rng.shuffle(words)
        sentences.append(" ".join(words).capitalize() + ". ")
    return "".join(sentences)[:chars].strip()


def turns(count, seed=1, chars=2000):
    """A session's name, in rotation, and a question with an answer nine times as long."""
    rng = random.Random(seed)
    for number in range(count):
        yield f"session {number % SESSIONS}", prose(rng, chars // 10), prose(rng, chars * 9 // 10)


def questions(count):
    rng = random.Random(2)
    return [prose(rng, 80) for _ in range(count)]
