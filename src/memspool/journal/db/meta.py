"""Named values that describe the journal as a whole, such as its id."""

from collections.abc import Mapping

from sqlalchemy import ScalarSelect, bindparam, select

from memspool.journal.db.database import Transaction, upsert
from memspool.journal.schema import META

_GET = select(META.c.value).where(META.c.name == bindparam("name"))
_PUT = upsert(META).on_conflict_do_update(
    index_elements=[META.c.name], set_={"value": upsert(META).excluded.value}
)


def get(tx: Transaction, name: str) -> str | None:
    """Return the value of that name, or None if there is none."""
    return tx.execute(_GET, name=name).scalar()


def column(name: str) -> ScalarSelect[str]:
    """Build a subquery for the value whose name is bound as the parameter `name`."""
    return select(META.c.value).where(META.c.name == bindparam(name)).scalar_subquery()


def put(tx: Transaction, values: Mapping[str, str]) -> None:
    """Store each value under its name, in place of any earlier one."""
    tx.execute_many(_PUT, [{"name": name, "value": value} for name, value in values.items()])
