"""Picks and orders the provider's memories for a message."""

from collections.abc import Sequence
from functools import lru_cache

from memspool.journal.records.events import Retraction
from memspool.providers.contract import Memory
from memspool.recall.cache import Answer
from memspool.text.terms import fold, terms

_SHORTEST_PART = 50  # a long entry is stored in parts


def choose(
    answers: Sequence[Answer],
    request: int | None,
    words: list[str],
    retractions: Sequence[Retraction],
) -> list[str]:
    """Standing context, the answer to `request`, then earlier results that share its words.

    If that answer has not come, the latest one follows in its place, shared words or not: a slow
    provider's recall is always one turn behind.
    """
    fresh = next((answer for answer in answers if answer.request == request), None)
    standing = next(
        (found for a in answers if (found := [m for m in a.memories if m.standing])), []
    )
    earlier = [m for answer in answers if answer is not fresh for m in answer.memories]
    shared = {m: len(_terms_in(m.text).intersection(words)) for m in earlier if not m.standing}
    relevant = sorted((m for m in shared if shared[m]), key=lambda m: -shared[m])
    if fresh:
        ranked = [*standing, *fresh.memories, *relevant]
    else:
        ranked = [*standing, *relevant, *(answers[0].memories if answers else [])]
    # A memory that the provider has reworded since counts once, in its newest words.
    newest = {m.ref: m for answer in reversed(answers) for m in answer.memories if m.ref}
    current = (newest[m.ref] if m.ref else m for m in ranked)
    kept = (m.text.strip() for m in current if not any(_retracts(r, m) for r in retractions))
    return [text for text in dict.fromkeys(kept) if text]


@lru_cache(maxsize=1000)
def _terms_in(text: str) -> frozenset[str]:
    return frozenset(terms(text))


def _retracts(retraction: Retraction, memory: Memory) -> bool:
    if retraction.text is None:
        return retraction.ref == memory.ref
    gone, text = fold(retraction.text), fold(memory.text)
    return text == gone or (len(text) >= _SHORTEST_PART and text in gone)
