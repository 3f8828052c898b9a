"""Statements on SQLite's own driver. SQLAlchemy would cost several times what they do."""

import json
import sqlite3
from collections import namedtuple
from collections.abc import Sequence
from functools import cache
from typing import Any

from memspool.journal.db.database import Row, Transaction


class SqliteTransaction(Transaction):
    def __init__(self, connection: sqlite3.Connection, now: float) -> None:
        self._connection = connection
        self.now = now

    def run(self, sql: str, /, **parameters: object) -> int:
        return self._execute(sql, parameters).rowcount

    def run_each(self, sql: str, rows: Sequence[dict[str, object]]) -> None:
        self._connection.executemany(sql, [{"now": self.now, **row} for row in rows])

    def rows(self, sql: str, /, **parameters: object) -> Sequence[Row]:
        cursor = self._execute(sql, parameters)
        return list(map(_row_type(cursor.description)._make, cursor.fetchall()))

    def _execute(self, sql: str, parameters: dict[str, object]) -> sqlite3.Cursor:
        parameters["now"] = self.now
        ids = parameters.get("ids")
        if isinstance(ids, Sequence) and len(ids) == 1:  # the usual case, and half the cost
            sql, parameters["ids"] = sql.replace(":ids", "(:ids)"), ids[0]
        elif ids is not None:
            sql = sql.replace(":ids", "(SELECT value FROM json_each(:ids))")
            parameters["ids"] = json.dumps(ids, ensure_ascii=False)
        return self._connection.execute(sql, parameters)


@cache
def _row_type(description: tuple[tuple[Any, ...], ...]) -> Any:
    return namedtuple("Row", [column[0] for column in description], rename=True)
