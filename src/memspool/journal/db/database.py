"""What the journal needs from a database: `Database`, and the `Transaction` that it hands out.

Queries are SQLAlchemy Core statements over `journal/schema.py`. One that runs for each turn or job
is built once, as a module constant with `bindparam`s: building it costs five times as much as
running it. In an UPDATE or INSERT, a parameter that is named like a column sets that column.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal, TypeVar, TypeVarTuple, overload

from sqlalchemy import (
    ColumnElement,
    Connection,
    CursorResult,
    Double,
    Engine,
    Executable,
    Row,
    Select,
    Table,
    bindparam,
    create_engine,
    event,
    false,
    func,
    select,
    text,
    true,
    union_all,
)
from sqlalchemy.dialects import postgresql
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.sql.dml import UpdateBase
from sqlalchemy.sql.selectable import TypedReturnsRows

from memspool.journal.schema import METADATA

_Columns = TypeVarTuple("_Columns")
_Item = TypeVar("_Item")

NOW: ColumnElement[float] = bindparam("now", type_=Double)
"""The transaction's time by the database's clock. In `text()`, it is `:now`."""

upsert = postgresql.insert
"""Build an INSERT that takes ON CONFLICT. SQLite has the same syntax, and compiles this too."""

Lock = Literal["profile", "records", "rows", "none"]
"""What a write transaction keeps out on PostgreSQL. On SQLite, all of them run one at a time.

- "profile": all but "none". It is for rare work that needs everything still, such as `forget`.
- "records": others that append or index, so that a profile's ids become visible in order.
- "rows": only those that change the same rows. Deliveries run like this.
- "none": the same, and it does not wait for a "profile" either. Agents' writes run like this.
"""

Later = dict[UpdateBase, dict[Any, dict[str, object]]]

_TABLE_ORDER: dict[object, int] = {table: n for n, table in enumerate(METADATA.sorted_tables)}
_PAGE_ROWS = 100
_IN_LIST_ITEMS = 10_000  # SQLite takes 32,766 parameters in one statement


class Transaction:
    """Runs statements in one transaction, each with `NOW` bound."""

    def __init__(self, connection: Connection, now: float) -> None:
        self.connection = connection
        self.now = now
        self._later: Later = {}
        self._last: Later = {}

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
        return self._run(statement, parameters)

    def execute_many(self, statement: Executable, rows: Sequence[Mapping[str, object]]) -> int:
        """Run a statement once for each set of parameters, and count the rows that it changed."""
        bound = [{"now": self.now, **row} for row in rows]
        return self._run(statement, bound).rowcount if bound else 0

    def execute_later(
        self, statement: UpdateBase, row: dict[str, object], key: object = None
    ) -> None:
        """Run a statement before the next `execute`, or the commit, at no round trip of its own.

        Its rows are run together, parent tables first. A row replaces any other of its `key`.
        """
        rows = self._later.setdefault(statement, {})
        rows[len(rows) if key is None else key] = row

    def execute_last(self, statement: UpdateBase, row: dict[str, object], key: Any) -> None:
        """Run a statement with the commit, so that a row which others want is locked only briefly.

        Rows are run in the order of their `key`, so that two commits never wait for each other.
        """
        self._last.setdefault(statement, {})[key] = row

    def finish(self) -> None:
        """Run the deferred statements. A database calls this before it commits."""
        self._run_later()
        if last := self._last:
            self._last = {}
            self._run_deferred({each: dict(sorted(rows.items())) for each, rows in last.items()})

    def reserve_ids(self, table: Table[Any], count: int) -> list[int]:
        """Return ids for rows that are to be inserted later, in this order and before any other."""
        if self.connection.dialect.name == "sqlite":
            used = text("SELECT seq FROM sqlite_sequence WHERE name = :table")
            last = self.execute(used, table=table.name).scalar() or 0
            return list(range(last + 1, last + 1 + count))
        following = select(func.nextval(func.pg_get_serial_sequence(table.name, "id")))
        ids = following.select_from(func.generate_series(1, count))
        return sorted(self.execute(ids).scalars())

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

    def _run(self, statement: Executable, parameters: Any) -> CursorResult[Any]:
        self._run_later()
        return self.connection.execute(statement, parameters)

    def _run_later(self) -> None:
        if later := self._later:
            self._later = {}
            self._run_deferred(later)

    def _run_deferred(self, deferred: Later) -> None:
        for statement in sorted(deferred, key=lambda each: _TABLE_ORDER[each.table]):
            rows = [{"now": self.now, **row} for row in deferred[statement].values()]
            self.connection.execute(statement, rows)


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
    def read(self, *, snapshot: bool = True) -> AbstractContextManager[Transaction]:
        """Begin a transaction on a consistent snapshot. It never waits for a writer.

        Without `snapshot`, each statement may see later commits, which saves a round trip.
        """

    @abstractmethod
    def write(
        self, *, lock: Lock = "profile", durable: bool = True, timeout: float | None = None
    ) -> AbstractContextManager[Transaction]:
        """Begin a transaction that is on disk when it ends or, if not `durable`, merely atomic."""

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
