"""The recall epochs, which invalidate what is cached of a provider, and its adapter's notes.

A user's epoch is the sum of two counters: the provider's, and the user's own among the notes.
"""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import bindparam, delete, func, select, update

from memspool.journal.db.database import NOW, Database, Transaction, upsert
from memspool.journal.schema import NOTES, PROVIDERS, RECALL_CACHE

_UNUSED_SECONDS = 30 * 86400
_ANY_USER = "any user"  # counts every user's removals, as a note may be about anyone

_KEY: dict[str, object] = {"profile": bindparam("profile"), "provider": bindparam("provider")}
_OF_ALL = select(PROVIDERS.c.recall_epoch).filter_by(**_KEY).correlate(None).scalar_subquery()
_OF_ONE = select(NOTES.c.counted).filter_by(**_KEY, name=bindparam("counter")).scalar_subquery()
EPOCH = func.coalesce(_OF_ALL, 0) + func.coalesce(_OF_ONE, 0)
"""A user's epoch, given the `profile`, the `provider`, and the user's key as `counter`."""
_EPOCH = select(EPOCH)
_NEXT_EPOCH = upsert(PROVIDERS).on_conflict_do_update(
    index_elements=PROVIDERS.primary_key, set_={"recall_epoch": PROVIDERS.c.recall_epoch + 1}
)
_DROP_ANSWERS = delete(RECALL_CACHE).filter_by(profile=bindparam("profile"))
_DROP_NOTES = update(NOTES).filter_by(profile=bindparam("of")).where(NOTES.c.value.is_not(None))
_NOTE = select(NOTES.c.value).filter_by(**_KEY, name=bindparam("name"))
_NEW = upsert(NOTES).values(used_at=NOW)
_COUNT = _NEW.on_conflict_do_update(
    index_elements=NOTES.primary_key, set_={"counted": NOTES.c.counted + 1, "used_at": NOW}
).returning(NOTES.c.counted)
_PUT = _NEW.on_conflict_do_update(
    index_elements=NOTES.primary_key, set_={"value": _NEW.excluded.value, "used_at": NOW}
)


def user_key(user: str) -> str:
    """Return a digest that stands for a user in the names of counters and cached answers."""
    return hashlib.blake2b(user.encode(), digest_size=12, person=b"recall").hexdigest()


def epoch(tx: Transaction, profile: str, provider: str, user: str | None = None) -> int:
    """Return a user's epoch, or with None one that ends whenever any user's does.

    An answer is valid only in the epoch in which it was asked for.
    """
    counter = _ANY_USER if user is None else user_key(user)
    return tx.execute(_EPOCH, profile=profile, provider=provider, counter=counter).scalar() or 0


def invalidate(tx: Transaction, profile: str, provider: str, user: str | None = None) -> None:
    """Begin a new epoch for a user or for all, which invalidates answers cached or in flight."""
    if user is None:
        tx.execute(_NEXT_EPOCH, profile=profile, provider=provider, recall_epoch=1)
        tx.execute(_DROP_ANSWERS, profile=profile)
    else:
        for counter in (user_key(user), _ANY_USER):
            tx.execute(_COUNT, profile=profile, provider=provider, name=counter, counted=1).all()
        theirs = _DROP_ANSWERS.where(RECALL_CACHE.c.scope.contains(f":{user_key(user)}:"))
        tx.execute(theirs, profile=profile)
    tx.execute(_DROP_NOTES, of=profile, value=None)


def expire_notes(tx: Transaction, profile: str) -> None:
    """Delete the notes that have long been unused."""
    unused = NOTES.c.used_at < tx.now - _UNUSED_SECONDS
    tx.execute(delete(NOTES).filter_by(profile=profile).where(unused))


@dataclass(frozen=True)
class JournalNotes:
    """An adapter's `Notes`: the counts and cached answers that it keeps between calls."""

    database: Database
    profile: str
    provider: str

    def count(self, name: str) -> int:
        with self.database.write(lock="rows") as tx:
            return tx.execute(_COUNT, **self._key(name), counted=1).scalar_one()

    def cached(self, name: str) -> Any:
        with self.database.read() as tx:
            return json.loads(tx.execute(_NOTE, **self._key(name)).scalar() or "null")

    def refresh(self, name: str, fetch: Callable[[], Any]) -> Any:
        with self.database.read() as tx:
            asked_in = epoch(tx, self.profile, self.provider)
        value = fetch()
        with self.database.write(lock="records", durable=False) as tx:
            if epoch(tx, self.profile, self.provider) == asked_in:
                tx.execute(_PUT, **self._key(name), value=json.dumps(value))
        return value

    def _key(self, name: str) -> dict[str, str]:
        """Identify a note by a digest, as its name may hold the user's title of a session."""
        digest = hashlib.blake2b(name.encode(), digest_size=16).hexdigest()
        return {"profile": self.profile, "provider": self.provider, "name": digest}
