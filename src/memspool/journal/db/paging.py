"""TRANSITIONAL: use `Transaction.paged`."""

from collections.abc import Iterator

from memspool.journal.db.database import Row, Transaction

_PAGE = 100


def paged(tx: Transaction, sql: str, /, key: str = "id", **parameters: object) -> Iterator[Row]:
    """`sql` ends in a WHERE clause, and its first column is the whole number `key`."""
    after = 0
    page = f"{sql} AND {key} > :after ORDER BY {key} LIMIT {_PAGE}"
    while rows := tx.rows(page, after=after, **parameters):
        yield from rows
        if len(rows) < _PAGE:
            return
        after = rows[-1][0]
