"""The ids of agents' writes, by which one that comes again from a spool is known."""

from memspool.journal.db.database import Transaction

_KEPT_SECONDS = 90 * 86400


def has(tx: Transaction, write_id: str) -> bool:
    return bool(tx.value("SELECT 1 FROM applied_writes WHERE id = :id", id=write_id))


def add(tx: Transaction, profile: str, write_id: str) -> None:
    sql = "INSERT INTO applied_writes (id, profile, applied_at) VALUES (:id, :profile, :now)"
    tx.run(sql, id=write_id, profile=profile)


def expire(tx: Transaction, profile: str) -> None:
    sql = "DELETE FROM applied_writes WHERE profile = :profile AND applied_at < :now - :kept"
    tx.run(sql, profile=profile, kept=_KEPT_SECONDS)
