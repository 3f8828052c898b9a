"""Runs the journal's SQL on psycopg. Values travel apart from it, and so stay out of logs."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from memspool.journal.db.database import Row, Transaction
from memspool.journal.db.postgres.server import Connection

_PARAMETER = re.compile(r"'[^']*'|::|:(\w+)")


class PostgresTransaction(Transaction):
    def __init__(self, connection: Connection, now: float) -> None:
        self._connection = connection
        self.now = now

    def run(self, sql: str, /, **parameters: object) -> int:
        return int(self._execute(sql, parameters).rowcount)

    def run_each(self, sql: str, rows: Sequence[dict[str, object]]) -> None:
        if len(rows) == 1:  # a pipeline would cost more than it saves
            self._execute(sql, rows[0])
        elif rows:
            numbered, names = _numbered(sql)
            self._connection.cursor().executemany(numbered, [self._values(names, r) for r in rows])

    def rows(self, sql: str, /, **parameters: object) -> Sequence[Row]:
        return list(self._execute(sql, parameters).fetchall())

    def _execute(self, sql: str, parameters: dict[str, object]) -> Any:
        numbered, names = _numbered(sql)
        return self._connection.execute(numbered, self._values(names, parameters))

    def _values(self, names: tuple[str, ...], parameters: dict[str, object]) -> list[object]:
        return [self.now if name == "now" else parameters[name] for name in names]


@lru_cache(maxsize=512)
def _numbered(sql: str) -> tuple[bytes, tuple[str, ...]]:
    names: dict[str, int] = {}

    def number(found: re.Match[str]) -> str:
        return f"${names.setdefault(found[1], len(names) + 1)}" if found[1] else found[0]

    sql = sql.replace("NOT IN :ids", "<> ALL(:ids)").replace("IN :ids", "= ANY(:ids)")
    return _PARAMETER.sub(number, sql).encode(), tuple(names)
