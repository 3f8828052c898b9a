"""The recall cache of a stack that has no Redis."""

from memspool.journal.db.database import Transaction

_RECENT = "FROM recall_cache WHERE profile = :profile AND scope = :scope"


def recent(tx: Transaction, profile: str, scope: str) -> list[str]:
    sql = f"SELECT value {_RECENT} AND expires_at > :now ORDER BY id DESC"
    return [row.value for row in tx.rows(sql, profile=profile, scope=scope)]


def push(tx: Transaction, profile: str, scope: str, value: str, keep: int, lifetime: float) -> None:
    tx.run(
        "INSERT INTO recall_cache (profile, scope, value, expires_at) "
        "VALUES (:profile, :scope, :value, :now + :lifetime)",
        profile=profile,
        scope=scope,
        value=value,
        lifetime=lifetime,
    )
    tx.run(
        f"DELETE {_RECENT} AND id NOT IN (SELECT id {_RECENT} ORDER BY id DESC LIMIT :keep)",
        profile=profile,
        scope=scope,
        keep=keep,
    )


def expire(tx: Transaction, profile: str) -> None:
    sql = "DELETE FROM recall_cache WHERE profile = :profile AND expires_at <= :now"
    tx.run(sql, profile=profile)
