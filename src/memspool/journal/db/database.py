"""What the journal needs from a database: `Database`, and the `Transaction` that it hands out.

Queries are SQLAlchemy Core statements over `journal/schema.py`. One that runs for each turn or job
is built once, as a module constant with `bindparam`s: building it costs five times as much as
running it. In an UPDATE or INSERT, a parameter that is named like a column sets that column.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar, TypeVarTuple, overload

from sqlalchemy import (
    ColumnElement,
    Connection,
    CursorResult,
    Double,
    Engine,
    Executable,
    Row,
    Select,
    bindparam,
    create_engine,
    event,
    false,
    select,
    true,
    union_all,
)
from sqlalchemy.dialects import postgresql
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.sql.selectable import TypedReturnsRows

from memspool.journal.schema import METADATA

_Columns = TypeVarTuple("_Columns")
_Item = TypeVar("_Item")

NOW: ColumnElement[float] = bindparam("now", type_=Double)
"""The transaction's time by the database's clock. In `text()`, it is `:now`."""

upsert = postgresql.insert
"""Build an INSERT that takes ON CONFLICT. SQLite has the same syntax, and compiles this too."""

_PAGE_ROWS = 100
_IN_LIST_ITEMS = 10_000  # SQLite takes 32,766 parameters in one statement


class Transaction:
    """Runs statements in one transaction, each with `NOW` bound."""

    def __init__(self, connection: Connection, now: float) -> None:
        self.connection = connection
        self.now = now

    @overload
    def execute(
        self, statement: TypedReturnsRows[*_Columns], /, **parameters: object
    ) -> CursorResult[*_Columns]: ...

    @overload
    def execute(
        self, statement: Executable, /, **parameters: object
    ) -> CursorResult[*tuple[Any, ...]]: ...

    def execute(self, statement: Executable, /, **parameters: object) -> CursorResult[Any]:
        """Run a statement. Read all of its rows before you change the tables that they are from."""
        parameters["now"] = self.now
        return self.connection.execute(statement, parameters)

    def execute_many(self, statement: Executable, rows: Sequence[Mapping[str, object]]) -> int:
        """Run a statement once for each set of parameters, and count the rows that it changed."""
        bound = [{"now": self.now, **row} for row in rows]
        return self.connection.execute(statement, bound).rowcount if bound else 0

    def execute_later(self, statement: Executable, rows: Sequence[Mapping[str, object]]) -> None:
        """Run a statement, now or just before the commit: nothing until then may depend on it."""
        self.execute_many(statement, rows)

    def paged(
        self, statement: Select[*_Columns], /, **parameters: object
    ) -> Iterator[Row[*_Columns]]:
        """Yield more rows than memory should hold, in the order of their first column, an id."""
        key, after = statement.selected_columns[0], 0
        page = statement.where(key > bindparam("after")).order_by(key).limit(_PAGE_ROWS)
        while True:
            rows: Sequence[Any] = self.execute(page, after=after, **parameters).all()
            yield from rows
            if len(rows) < _PAGE_ROWS:
                return
            after = rows[-1][0]


def chunks(items: Sequence[_Item]) -> Iterator[Sequence[_Item]]:
    """Split a list of any length into parts that each fit an `IN`."""
    for start in range(0, len(items), _IN_LIST_ITEMS):
        yield items[start : start + _IN_LIST_ITEMS]


def make_engine(url: str, **options: Any) -> Engine:
    """Create an engine that raises the driver's own errors, and logs no parameter or row.

    SQLAlchemy's errors and logs would quote conversation text. It would also close a connection
    after an interrupt, which each dialect has to do in its own way.
    """
    logging.getLogger("sqlalchemy.engine.Engine.memspool").setLevel(logging.WARNING)
    engine = create_engine(
        url, logging_name="memspool", hide_parameters=True, pool_reset_on_return=None, **options
    )

    @event.listens_for(engine, "handle_error")
    def raise_drivers_error(context: ExceptionContext) -> BaseException:
        context.is_disconnect = False
        return context.original_exception

    return engine


class Database(ABC):
    """One profile's journal. It is safe across threads and fork, and raises `JournalError`s."""

    shared = False
    """Whether it is on a server, which other machines use and which may be out of reach."""
    migrated = False
    """Whether opening it brought an earlier release's file up to date."""
    reopenings = 0
    """How often its file was found to have been replaced, as by a restore."""
    superseded = False
    """Whether its file is now another journal or an earlier format, which needs a new object."""
    clock: Callable[[], float] | None = None
    """A clock to use in place of the database's own."""

    @property
    @abstractmethod
    def id(self) -> str:
        """The id that tells this journal from every other, copies included."""

    @abstractmethod
    def is_prepared(self) -> bool:
        """Say whether the schema is there and up to date. This changes nothing."""

    def check_may_prepare(self) -> None:  # noqa: B027 - only a server has grants
        """Raise if `prepare` would lack a privilege. This changes nothing."""

    @abstractmethod
    def prepare(self) -> None:
        """Create the schema or bring it up to date. Safe when processes start together."""

    @abstractmethod
    def read(self) -> AbstractContextManager[Transaction]:
        """Begin a transaction on a consistent snapshot. It never waits for a writer."""

    @abstractmethod
    def write(
        self, *, durable: bool = True, timeout: float | None = None
    ) -> AbstractContextManager[Transaction]:
        """Begin a transaction that is on disk when it ends or, if not `durable`, merely atomic.

        One profile's write transactions run one at a time, in all processes together.
        """

    def short_timeouts(self) -> AbstractContextManager[object]:
        """Make this thread give up on a slow server sooner, because a user is waiting."""
        return nullcontext()

    @abstractmethod
    def revision(self) -> object:
        """Return a cheap value that changes with each commit, or None if there is none."""

    def verify(self, *, afresh: bool = False) -> None:
        """Raise `JournalDamaged` if a table is missing or, on SQLite, if any page is damaged.

        Unless `afresh`, an earlier check of a large file may stand in for a new one.
        """
        one = select(true()).where(false())
        with self.read() as tx:
            tx.execute(union_all(*map(one.select_from, METADATA.tables.values()))).all()

    @abstractmethod
    def scrub(self) -> str | None:
        """Leave no copy of deleted rows in its files. Returns what remains, if that cannot be."""

    @abstractmethod
    def shrink(self) -> None:
        """Give the space of deleted rows back."""

    @abstractmethod
    def close(self) -> None:
        """Release every connection. A later call opens new ones."""
