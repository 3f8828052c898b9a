"""What the journal needs from a database. A dialect is one subclass of `Database`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Any

from sqlalchemy import Connection, CursorResult, TextClause, bindparam, text

Row = Any
"""A result row, read by column name."""


@cache
def _statement(sql: str) -> TextClause:
    statement = text(sql)
    return statement.bindparams(bindparam("ids", expanding=True)) if ":ids" in sql else statement


@dataclass(frozen=True)
class Transaction:
    """Runs constant SQL with named parameters.

    `:now` is always bound to the database's clock, and `IN :ids` takes a list.
    """

    connection: Connection
    now: float

    def run(self, sql: str, /, **parameters: object) -> int:
        """Execute a statement and return the number of rows it changed."""
        return self._execute(sql, parameters).rowcount

    def run_each(self, sql: str, rows: Sequence[dict[str, object]]) -> None:
        if rows:
            self.connection.execute(_statement(sql), [{"now": self.now, **row} for row in rows])

    def rows(self, sql: str, /, **parameters: object) -> Sequence[Row]:
        return self._execute(sql, parameters).all()

    def row(self, sql: str, /, **parameters: object) -> Row | None:
        return self._execute(sql, parameters).first()

    def one(self, sql: str, /, **parameters: object) -> Row:
        return self._execute(sql, parameters).one()

    def value(self, sql: str, /, **parameters: object) -> Any:
        return self._execute(sql, parameters).scalar()

    def _execute(self, sql: str, parameters: dict[str, object]) -> CursorResult[Any]:
        parameters["now"] = self.now
        return self.connection.execute(_statement(sql), parameters)


class Database(ABC):
    """Safe across threads and fork. Every failure of the database is a `JournalError`."""

    id: str
    """Tells this journal from every other, copies included."""
    clock: Callable[[], float]

    @abstractmethod
    def prepare(self) -> None:
        """Create the schema or bring it up to date. Safe when processes start together."""

    @abstractmethod
    def read(self) -> AbstractContextManager[Transaction]:
        """A consistent snapshot. It never waits for a writer."""

    @abstractmethod
    def write(
        self, *, durable: bool = True, patience: float | None = None
    ) -> AbstractContextManager[Transaction]:
        """A transaction that is on disk when the block ends, or if not `durable`, merely atomic."""

    @abstractmethod
    def revision(self) -> object:
        """A cheap value that differs from the last one if anything was committed in between."""

    @abstractmethod
    def match(
        self, tx: Transaction, words: list[str], scope: dict[str, object], limit: int
    ) -> list[int]:
        """The ids of the best passages that hold any of `words`, within `passages.IN_SCOPE`."""

    @abstractmethod
    def count(self, tx: Transaction, word: str) -> int:
        """How many passages hold `word`."""

    @abstractmethod
    def close(self) -> None:
        """Release every connection. A later call opens new ones."""
