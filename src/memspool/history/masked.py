"""Matches text that Hermes has masked with its original.

Later releases of Hermes mask whatever looks like a secret before they call a plugin, and keep the
original in `state.db` and the memory files. Memspool keeps the masked form, so it has to recognise
that form when it reads those files.
"""

import re
from collections.abc import Iterable

from sqlalchemy import select

from memspool.events import Kind, decode_turn
from memspool.journal import Transaction
from memspool.journal.schema import EVENTS, SESSIONS

_MARKER = re.compile(r"[\[«]redacted[^\]»\n]{0,40}[\]»]", re.IGNORECASE)
_MASK = re.compile(r"\*{3,}|(?<=\S{4})\.\.\.(?=\S{4})")


class MaskedTexts:
    """Those of some texts that have a mask in them."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._hashes: set[int] = set()  # of all the texts, which may be too many to hold
        self._by_length: dict[int, list[tuple[str, list[str]]]] = {}
        for text in texts:
            if hash(text) not in self._hashes and (_MASK.search(text) or _MARKER.search(text)):
                words = _words(text)
                self._by_length.setdefault(len(words), []).append((text, words))
            self._hashes.add(hash(text))

    def __bool__(self) -> bool:
        return bool(self._by_length)

    def form_of(self, original: str) -> str:
        """Return the masked form of a text, or the text itself if there is none."""
        if not self or hash(original) in self._hashes:
            return original
        words = _words(original)
        for text, masked in self._by_length.get(len(words), ()):
            if all(map(_stands_for, masked, words)):
                return text
        return original


def said_in(tx: Transaction, profile: str, chats: Iterable[str]) -> MaskedTexts:
    """Return the masked messages that the journal has of these chats."""
    turns = select(EVENTS.c.payload).filter_by(kind=Kind.TURN).join(SESSIONS)
    turns = turns.where(SESSIONS.c.profile == profile, SESSIONS.c.name.in_(list(chats)))
    payloads = tx.execute(turns).scalars()
    return MaskedTexts(
        each.text.strip() for turn in payloads for each in decode_turn(turn).dialogue
    )


def _words(text: str) -> list[str]:
    return _MARKER.sub("***", text).split()


def _stands_for(masked: str, original: str) -> bool:
    if masked == original:
        return True
    start, *rest = _MASK.split(masked)
    if not rest:
        return False
    # Memspool's own redaction may have taken more of the word than Hermes did.
    return "***" in original or (original.startswith(start) and original.endswith(rest[-1]))
