"""What an adapter keeps between calls: counts, and answers that it caches."""

import hashlib

from memspool.journal.db.database import Transaction

_UNUSED_SECONDS = 30 * 86400


def count(tx: Transaction, profile: str, provider: str, name: str) -> int:
    counted: int = tx.value(
        "INSERT INTO notes (profile, provider, name, counted, used_at) "
        "VALUES (:profile, :provider, :name, 1, :now) ON CONFLICT (profile, provider, name) "
        "DO UPDATE SET counted = notes.counted + 1, used_at = :now RETURNING counted",
        **_key(profile, provider, name),
    )
    return counted


def get(tx: Transaction, profile: str, provider: str, name: str) -> str | None:
    value: str | None = tx.value(
        "SELECT value FROM notes WHERE profile = :profile AND provider = :provider "
        "AND name = :name",
        **_key(profile, provider, name),
    )
    return value


def put(tx: Transaction, profile: str, provider: str, name: str, value: str) -> None:
    tx.run(
        "INSERT INTO notes (profile, provider, name, value, used_at) "
        "VALUES (:profile, :provider, :name, :value, :now) ON CONFLICT (profile, provider, name) "
        "DO UPDATE SET value = excluded.value, used_at = :now",
        value=value,
        **_key(profile, provider, name),
    )


def invalidate(tx: Transaction, profile: str) -> None:
    """Drop the cached answers, and keep the counts."""
    sql = "UPDATE notes SET value = NULL WHERE profile = :profile AND value IS NOT NULL"
    tx.run(sql, profile=profile)


def expire(tx: Transaction, profile: str) -> None:
    sql = "DELETE FROM notes WHERE profile = :profile AND used_at < :now - :unused"
    tx.run(sql, profile=profile, unused=_UNUSED_SECONDS)


def _key(profile: str, provider: str, name: str) -> dict[str, str]:
    """A name may hold a session's title, which is the user's text."""
    digest = hashlib.blake2b(name.encode(), digest_size=16).hexdigest()
    return {"profile": profile, "provider": provider, "name": digest}
