"""Decides who may recall what was said, and under which id a provider keeps it.

The journal keys history by the speaker's own id. A provider knows only one id for each memory, so
it gets a qualified one wherever the speaker's own would reach the wrong audience.
"""

import hashlib
from dataclasses import replace

from sqlalchemy import bindparam, select, update

from memspool.events import IMPORTED, Origin, encode
from memspool.journal.db.database import Database, Transaction, upsert
from memspool.journal.schema import EVENTS, ID_CLAIMS, JOBS, STREAMS

_CLAIM = upsert(ID_CLAIMS).on_conflict_do_nothing()
_HOLDER = select(ID_CLAIMS.c.platform).filter_by(
    profile=bindparam("profile"), digest=bindparam("digest")
)
_ALIAS_LABELS = ("user_id_alt", "user_name")  # a provider may find the private id by these


def scoped(origin: Origin, isolate_users: bool | None, *, by_hermes: bool) -> Origin:
    """Record how private a named user's words are, so that a later setting cannot change it."""
    if not origin.user:
        return origin
    isolated = not by_hermes if isolate_users is None else isolate_users
    gateway = by_hermes and origin.platform != "cli"
    return replace(origin, isolated=isolated, gateway=gateway or None)


def qualified_user(origin: Origin) -> str:
    """Return the user's id with its platform, as in `slack:alex`."""
    return f"{origin.platform}:{origin.user}"


def cache_scope(origin: Origin) -> str:
    """Return a name that two askers share only if the provider gives them the same answers."""
    return repr((origin.user, origin.recall_platform, origin.group, bool(origin.isolated)))


def unscoped(origin: Origin) -> Origin:
    """Return the origin under which stock Hermes would have stored the same words."""
    return replace(origin, isolated=None, gateway=None, unscoped_at=())


def at_provider(database: Database, profile: str, provider: str, origin: Origin) -> Origin:
    """Return the origin as an adapter gets it, with the id under which its memories are kept."""
    if provider in origin.unscoped_at:
        return unscoped(origin)
    if origin.gateway and (group := origin.group):
        user = f"{group}:{origin.user_id}" if origin.user_id else group
    elif origin.gateway and origin.user_id and not _holds_plain_id(database, profile, origin):
        user = qualified_user(origin)
    else:
        return replace(origin, user_id=origin.user) if origin.isolated else origin
    labels = {k: v for k, v in (origin.labels or {}).items() if k not in _ALIAS_LABELS}
    return replace(origin, user_id=user, labels=labels or None)


def is_unscoped_gateway(origin: Origin) -> bool:
    """Say whether an earlier release recorded this origin behind a Hermes gateway."""
    return origin.isolated is None and bool(origin.bound_platform) and _has_hermes_labels(origin)


def scope_stored(
    tx: Transaction, event_id: int, origin: Origin, provider: str, isolate_users: bool | None
) -> Origin:
    """Scope an event from before users were kept apart, which this provider has yet to get."""
    if origin.isolated is not None or not origin.user:
        return origin
    providers = select(STREAMS.c.provider).join(JOBS).filter_by(event_id=event_id)
    others = set(tx.execute(providers).scalars()) - {provider}
    origin = scoped(origin, isolate_users, by_hermes=_has_hermes_labels(origin))
    origin = replace(origin, unscoped_at=tuple(sorted(others)))
    tx.execute(update(EVENTS).filter_by(id=event_id), origin=encode(origin))
    return origin


def id_claims(tx: Transaction, profile: str) -> dict[str, str]:
    """Return, by the digest of each gateway user's id, the platform that first used it."""
    claims = select(ID_CLAIMS.c.digest, ID_CLAIMS.c.platform).filter_by(profile=profile)
    return dict(tx.execute(claims.order_by(ID_CLAIMS.c.digest)).all())


def claim_id(tx: Transaction, profile: str, digest: str, platform: str) -> None:
    """Give a user id to a platform, unless another has it."""
    tx.execute(_CLAIM, profile=profile, digest=digest, platform=platform)


def claim_id_of(tx: Transaction, profile: str, origin: Origin) -> None:
    """Give a gateway user's id to their platform, as their past has been stored under it."""
    if (origin.gateway and origin.user_id) or is_unscoped_gateway(origin):
        claim_id(tx, profile, _id_digest(origin), origin.platform)


def _has_hermes_labels(origin: Origin) -> bool:
    return bool((origin.labels or {}).keys() - {IMPORTED})


def _id_digest(origin: Origin) -> str:
    return hashlib.blake2b(origin.user.encode(), digest_size=16).hexdigest()


def _holds_plain_id(database: Database, profile: str, origin: Origin) -> bool:
    """Say whether this platform used the id first, and so keeps what stock Hermes stored there."""
    digest = _id_digest(origin)
    with database.read() as tx:
        holder = tx.execute(_HOLDER, profile=profile, digest=digest).scalar()
    if holder is None:
        with database.write() as tx:
            claim_id(tx, profile, digest, origin.platform)
            holder = tx.execute(_HOLDER, profile=profile, digest=digest).scalar()
    return holder == origin.platform
