"""Named values that describe the journal as a whole, such as its id."""

from collections.abc import Mapping

from memspool.journal.db.database import Transaction


def get(tx: Transaction, name: str) -> str | None:
    """Return the value of that name, or None if there is none."""
    value: str | None = tx.value("SELECT value FROM meta WHERE name = :name", name=name)
    return value


def put(tx: Transaction, values: Mapping[str, str]) -> None:
    """Store each value under its name, in place of any earlier one."""
    tx.run_each(
        "INSERT INTO meta (name, value) VALUES (:name, :value) "
        "ON CONFLICT (name) DO UPDATE SET value = excluded.value",
        [{"name": name, "value": value} for name, value in values.items()],
    )
