"""The recall epoch, which invalidates what is cached of a provider, and its adapter's notes."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import bindparam, delete, select, update

from memspool.journal.db.database import NOW, Database, Transaction, upsert
from memspool.journal.schema import NOTES, PROVIDERS, RECALL_CACHE

_UNUSED_SECONDS = 30 * 86400

_KEY: dict[str, object] = {"profile": bindparam("profile"), "provider": bindparam("provider")}
_EPOCH = select(PROVIDERS.c.recall_epoch).filter_by(**_KEY)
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


def epoch(tx: Transaction, profile: str, provider: str) -> int:
    """Return the current epoch. An answer is valid only in the epoch in which it was asked for."""
    return tx.execute(_EPOCH, profile=profile, provider=provider).scalar() or 0


def invalidate(tx: Transaction, profile: str, provider: str) -> None:
    """Begin a new epoch, which invalidates answers that are cached or in flight. Counts stay."""
    tx.execute(_NEXT_EPOCH, profile=profile, provider=provider, recall_epoch=1)
    tx.execute(_DROP_ANSWERS, profile=profile)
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
        with self.database.write() as tx:
            return tx.execute(_COUNT, **self._key(name), counted=1).scalar_one()

    def cached(self, name: str) -> Any:
        with self.database.read() as tx:
            return json.loads(tx.execute(_NOTE, **self._key(name)).scalar() or "null")

    def refresh(self, name: str, fetch: Callable[[], Any]) -> Any:
        with self.database.read() as tx:
            asked_in = epoch(tx, self.profile, self.provider)
        value = fetch()
        with self.database.write(durable=False) as tx:
            if epoch(tx, self.profile, self.provider) == asked_in:
                tx.execute(_PUT, **self._key(name), value=json.dumps(value))
        return value

    def _key(self, name: str) -> dict[str, str]:
        """Identify a note by a digest, as its name may hold the user's title of a session."""
        digest = hashlib.blake2b(name.encode(), digest_size=16).hexdigest()
        return {"profile": self.profile, "provider": self.provider, "name": digest}
