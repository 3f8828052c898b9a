"""Keeps, for each audience, a copy of the memories that a provider lists, and when to renew it.

A copy is derived data. It is made when an audience first recalls, and any may be dropped at any
time. `tasks/listing.py` asks the provider, and `client/provider_recall.py` reads the result.
"""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sqlalchemy import (
    ColumnElement,
    Double,
    Text,
    bindparam,
    case,
    delete,
    func,
    insert,
    literal,
    select,
    update,
)

from memspool.events import Origin, encode
from memspool.journal.db.database import NOW, Transaction, upsert
from memspool.journal.records import audiences
from memspool.journal.schema import COPIED_MEMORIES, COPIES

SHORTEST_PART = 50
"""A long entry is stored in parts. A text of this length inside a removed one is taken for one."""

_ACTIVE_SECONDS = 900
_UNUSED_SECONDS = 30 * 86400
_CLAIM_SECONDS = 300  # after which a listing is taken to have died with its worker


@dataclass(frozen=True)
class Pace:
    """How often a provider is listed for one audience, in seconds."""

    apart: float
    """The least time between two listings."""
    late: float
    """How long after a delivery the provider may still be extracting memories from it."""
    stale: float
    """The age at which a recall has a copy renewed, as others may change the provider too."""

    @classmethod
    def of(cls, *, local: bool) -> "Pace":
        """Return the pace for a store on the worker's disk, or for a server."""
        return cls(5, 0, 30) if local else cls(30, 120, 300)


class Copied(NamedTuple):
    """One memory of a copy. Its `id` is zero until it is stored."""

    id: int
    ref: str | None
    text: str
    terms: str
    standing: bool = False
    updated_at: float | None = None


class Claim(NamedTuple):
    """A copy that one worker has begun to list."""

    id: int
    scope: str
    origin: str
    began_at: float


_c, _m = COPIES.c, COPIED_MEMORIES.c
_OF_PROVIDER = (_c.profile == bindparam("of")) & (_c.provider == bindparam("name"))
_OF_USER = _OF_PROVIDER & (_c.user_id == bindparam("user"))
_NOT_BEFORE = _c.tried_at + bindparam("apart", type_=Double)
_SOON = case((_NOT_BEFORE > NOW, _NOT_BEFORE), else_=NOW)
_NEW = upsert(COPIES).inline().values(used_at=NOW, due_at=NOW)
_USE = _NEW.on_conflict_do_update(
    index_elements=[_c.profile, _c.provider, _c.scope],
    set_={"used_at": NOW, "origin": _NEW.excluded.origin},
)
_RENEW = update(COPIES).where(_OF_PROVIDER, _c.scope == bindparam("key")).values(due_at=_SOON)
_IN_USE = (_c.user_id == bindparam("user")) | (_c.used_at > NOW - _ACTIVE_SECONDS)
_CHANGE = update(COPIES).values(changed_at=NOW, due_at=case((_IN_USE, _SOON), else_=_c.due_at))
_IN_ORDER = select(_c.id).order_by(_c.id).with_for_update(key_share=True).correlate(None)
_CHANGE_FOR_ALL, _CHANGE_FOR_USER = (
    _CHANGE.where(_c.id.in_(_IN_ORDER.where(reached))) for reached in (_OF_PROVIDER, _OF_USER)
)
_DUE = select(_c.id).where(_OF_PROVIDER, _c.due_at <= NOW).order_by(_c.due_at).limit(1)
_MEMORIES = select(*_m[Copied._fields]).filter_by(copy_id=bindparam("copy")).order_by(_m.id)


def memories(tx: Transaction, copy_id: int) -> list[Copied]:
    """Return the memories of a copy."""
    return [Copied(*row) for row in tx.execute(_MEMORIES, copy=copy_id)]


def note_use(tx: Transaction, profile: str, provider: str, origin: Origin) -> None:
    """Record that an audience has recalled. If it has no copy, one is due at once."""
    audience = {"scope": audiences.cache_scope(origin), "user_id": origin.user}
    asker = encode(replace(origin, title=None, author=None))
    row = {"profile": profile, "provider": provider, "version": _new_version()}
    tx.execute_later(_USE, {**row, **audience, "origin": asker})


def renew(tx: Transaction, profile: str, provider: str, origin: Origin, pace: Pace) -> None:
    """Have an audience's copy listed as soon as the pace allows."""
    key = audiences.cache_scope(origin)
    tx.execute_later(_RENEW, {"of": profile, "name": provider, "key": key, "apart": pace.apart})


def note_change(
    tx: Transaction, profile: str, provider: str, user: str, pace: Pace, *, for_all: bool
) -> None:
    """Record a user's delivery. Of other users' copies, only those in use are listed for it."""
    changed = _CHANGE_FOR_ALL if for_all else _CHANGE_FOR_USER
    row: dict[str, object] = {"of": profile, "name": provider, "user": user, "apart": pace.apart}
    tx.execute_last(changed, row, (provider, user))


def expect(
    tx: Transaction, profile: str, provider: str, origin: Origin, memory: Copied, pace: Pace
) -> None:
    """Put a memory that was just delivered in its writer's copy, until a listing can have it."""
    own = update(COPIES).filter_by(profile=profile, provider=provider)
    own = own.filter_by(scope=audiences.cache_scope(origin)).values(version=_new_version())
    if copy_id := tx.execute(own.returning(_c.id)).scalar():
        row = _row(copy_id, memory) | {"expected_until": tx.now + pace.late}
        tx.execute(insert(COPIED_MEMORIES), **row)


def retract(
    tx: Transaction, profile: str, provider: str, user: str | None, refs: Sequence[str], terms: str
) -> None:
    """Drop a memory, known by its ids or its terms, from a user's copies or with None from all.

    A profile may repeat it, and an expected memory with no id may be it. Those go too, and leave
    their copy incomplete until its next listing.
    """
    reached = select(_c.id).where(_OF_PROVIDER if user is None else _OF_USER)
    named: ColumnElement[bool] = _m.ref.in_(refs)
    if terms:
        inside = func.replace(literal(terms, Text), _m.terms, "") != terms
        named |= (_m.terms == terms) | ((func.length(_m.text) >= SHORTEST_PART) & inside)
    doubtful = _m.standing | (_m.expected_until.is_not(None) & _m.ref.is_(None))
    for rows, columns in ((named, {}), (doubtful, {"complete": False})):
        dropped = delete(COPIED_MEMORIES).where(_m.copy_id.in_(reached), rows).returning(_m.copy_id)
        for copy_id in set(tx.execute(dropped, of=profile, name=provider, user=user).scalars()):
            tx.execute(update(COPIES).filter_by(id=copy_id), version=_new_version(), **columns)


def next_due(tx: Transaction, profile: str, provider: str) -> int | None:
    """Return the id of the copy that has been due the longest."""
    return tx.execute(_DUE, of=profile, name=provider).scalar()


def claim(tx: Transaction, copy_id: int) -> Claim | None:
    """Begin a listing, unless another worker has."""
    due = update(COPIES).filter_by(id=copy_id).where(_c.due_at <= NOW)
    begun = due.values(tried_at=NOW, due_at=NOW + _CLAIM_SECONDS)
    row = tx.execute(begun.returning(*_c["id", "scope", "origin", "tried_at"])).first()
    return Claim(*row) if row else None


def save(
    tx: Transaction, claim: Claim, listed: Sequence[Copied], store: str, pace: Pace, complete: bool
) -> None:
    """Store a listing, unless its copy was dropped or has a later one. Say when the next is due."""
    this = (_c.id == claim.id) & (_c.scope == claim.scope)
    times = tx.execute(select(_c.listed_at, _c.changed_at).where(this).with_for_update()).first()
    if times is None or (times.listed_at or 0) > claim.began_at:
        return
    changed_at, earliest = times.changed_at or 0, claim.began_at + pace.apart
    due_at: float | None = None
    if changed_at >= claim.began_at:
        due_at = earliest
    elif changed_at + pace.late > claim.began_at:
        due_at = max(earliest, changed_at + pace.late)
    saved = update(COPIES).where(this).values(store=store, complete=complete, error=None)
    if _replace_memories(tx, claim, listed):
        saved = saved.values(version=_new_version())
    tx.execute(saved, listed_at=claim.began_at, due_at=due_at)


def _replace_memories(tx: Transaction, claim: Claim, listed: Sequence[Copied]) -> bool:
    """Keep the row, and so the vector, of each text that stays. Say whether anything changed."""
    stored = select(*_m[Copied._fields], _m.expected_until).filter_by(copy_id=claim.id)
    new = {memory.text: memory for memory in listed}
    gone, amended = [], []
    for *columns, expected_until in tx.execute(stored.order_by(_m.id)).all():
        old = Copied(*columns)
        if (memory := new.pop(old.text, None)) is None:
            if expected_until is None or expected_until < claim.began_at:
                gone.append(old.id)
        elif expected_until or memory._replace(id=old.id) != old:
            amended.append(_row(claim.id, memory) | {"row": old.id, "expected_until": None})
    tx.execute(delete(COPIED_MEMORIES).where(_m.id.in_(gone)))
    tx.execute_many(update(COPIED_MEMORIES).where(_m.id == bindparam("row")), amended)
    tx.execute_many(insert(COPIED_MEMORIES), [_row(claim.id, memory) for memory in new.values()])
    return bool(gone or amended or new)


def repeat(tx: Transaction, claim: Claim, pace: Pace) -> None:
    """Have a listing made again, as a memory was removed while it was under way."""
    tx.execute(update(COPIES).filter_by(id=claim.id), due_at=claim.began_at + pace.apart)


def fail(tx: Transaction, claim: Claim, error: str) -> None:
    """Record a failed listing. The memories stay, and the next recall or delivery tries again."""
    failed = update(COPIES).filter_by(id=claim.id, scope=claim.scope)
    tx.execute(failed, error=error, complete=False, due_at=None)


def last_error(tx: Transaction, profile: str, provider: str) -> str | None:
    """Return why the provider's latest listing failed, if it did."""
    tried = select(_c.error).where(_OF_PROVIDER, _c.tried_at.is_not(None))
    latest = tried.order_by(_c.tried_at.desc()).limit(1)
    return tx.execute(latest, of=profile, name=provider).scalar()


def drop_all(tx: Transaction, profile: str) -> None:
    """Drop a profile's copies. A listing that is under way then has nowhere to go."""
    tx.execute(delete(COPIES).filter_by(profile=profile))


def drop_other_stores(tx: Transaction, profile: str, provider: str, store: str) -> None:
    """Drop the copies of other providers, and those made when the settings named another store."""
    other = (_c.provider != provider) | (_c.store != store)
    tx.execute(delete(COPIES).filter_by(profile=profile).where(other))


def drop_unused(tx: Transaction, profile: str, seconds: float = _UNUSED_SECONDS) -> None:
    """Drop the copies of audiences that have not recalled for so long."""
    tx.execute(delete(COPIES).filter_by(profile=profile).where(_c.used_at < tx.now - seconds))


def _row(copy_id: int, memory: Copied) -> dict[str, object]:
    return {name: getattr(memory, name) for name in Copied._fields[1:]} | {"copy_id": copy_id}


def _new_version() -> str:
    return uuid.uuid4().hex
