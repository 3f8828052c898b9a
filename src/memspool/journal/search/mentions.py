"""Keeps a phrase that was forgotten from a chat out of the turn in which it was forgotten.

That turn is handed over after the erasure, perhaps by another process, and is bound to repeat the
phrase. So the journal keeps a salted digest of the phrase until the session's next turn arrives.
"""

import hashlib
import json
import re
import secrets
from dataclasses import dataclass, replace
from typing import NamedTuple

from sqlalchemy import bindparam, delete, select

from memspool.events import Message, Origin, Turn
from memspool.journal.db import meta
from memspool.journal.db.database import Transaction
from memspool.journal.schema import META
from memspool.text.phrases import folded, forms

FORGOTTEN = "[forgotten]"

_PREFIX = "forgotten phrases "
_KEPT_SECONDS = 6 * 3600  # longer than any turn takes
_ANY = select(META.c.name).where(META.c.name.startswith(bindparam("prefix"))).limit(1)


class _Phrase(NamedTuple):
    initial: str
    length: int
    salt: str
    digest: str
    expires_at: float

    def is_in(self, text: str) -> bool:
        return any(
            _digest(self.salt, form[start.start() : start.start() + self.length]) == self.digest
            for form in forms(text)
            for start in re.finditer(re.escape(self.initial), form)
        )


@dataclass(frozen=True)
class Forgotten:
    """The phrases that a session has had forgotten since its last turn."""

    phrases: list[_Phrase]

    def removed_from(self, turn: Turn) -> Turn:
        """Blank each message that has one of the phrases. Return the same turn if none has."""
        if not self.phrases:
            return turn
        kept = Turn(tuple(map(self._blanked, turn.messages)))
        return turn if kept == turn else kept

    def _blanked(self, message: Message) -> Message:
        calls = tuple(
            replace(call, arguments="{}") if self._are_in(call.arguments) else call
            for call in message.tool_calls
        )
        text = FORGOTTEN if self._are_in(message.text) else message.text
        return replace(message, text=text, tool_calls=calls)

    def _are_in(self, text: str) -> bool:
        return any(phrase.is_in(text) for phrase in self.phrases)


def expect(tx: Transaction, profile: str, origin: Origin, text: str) -> None:
    """Have the session's next turn stored without the messages that have this text."""
    wanted, salt = folded(text), secrets.token_hex(8)
    phrase = _Phrase(wanted[0], len(wanted), salt, _digest(salt, wanted), tx.now + _KEPT_SECONDS)
    phrases = [*take(tx, profile, origin).phrases, phrase]
    meta.put(tx, {_name(profile, origin): json.dumps(phrases)})


def take(tx: Transaction, profile: str, origin: Origin) -> Forgotten:
    """Return what `expect` has recorded for a session, and delete the record."""
    name = _name(profile, origin)
    if (stored := meta.get(tx, name)) is None:
        return Forgotten([])
    tx.execute(delete(META).filter_by(name=name))
    return Forgotten(_unexpired(tx, stored))


def any_kept(tx: Transaction, profile: str) -> bool:
    """Say whether `take` would find something for any of a profile's sessions."""
    return tx.execute(_ANY, prefix=_prefix_of(profile)).first() is not None


def expire(tx: Transaction) -> None:
    """Delete the records of sessions whose next turn never came."""
    for name, stored in tx.execute(select(META).where(META.c.name.startswith(_PREFIX))).all():
        if not _unexpired(tx, stored):
            tx.execute(delete(META).filter_by(name=name))


def _unexpired(tx: Transaction, stored: str) -> list[_Phrase]:
    return [each for each in map(_Phrase._make, json.loads(stored)) if each.expires_at > tx.now]


def _name(profile: str, origin: Origin) -> str:
    return _prefix_of(profile) + _digest("", json.dumps([origin.user, origin.session_id]))


def _prefix_of(profile: str) -> str:
    return f"{_PREFIX}{_digest('', profile)} "


def _digest(salt: str, text: str) -> str:
    data = (salt + text).encode(errors="surrogatepass")
    return hashlib.blake2b(data, digest_size=12).hexdigest()
