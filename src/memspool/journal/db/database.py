"""What the journal needs from a database. A dialect is one subclass of `Database`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

Row = Any
"""A result row: a named tuple."""

_TABLES = (
    *("events", "sessions", "transcripts", "entries", "memory_files", "passages", "forgotten"),
    *("streams", "deliveries", "attempts", "receipts", "providers", "pauses", "applied_writes"),
    *("requests", "recall_cache", "notes", "workers", "owners", "totals", "meta", "id_claims"),
)


class Matches(NamedTuple):
    best: dict[int, int]
    """The length of each passage's terms by its id, best first."""
    counts: dict[str, int]
    """How many passages hold each word. Those in scope are among them."""
    total: int
    """Of about how many passages those are."""


class Transaction(ABC):
    """Runs constant SQL with named parameters.

    `:now` is always bound to the database's clock, and `IN :ids` takes a list.
    """

    now: float

    @abstractmethod
    def run(self, sql: str, /, **parameters: object) -> int:
        """Execute a statement and return the number of rows it changed."""

    @abstractmethod
    def run_each(self, sql: str, rows: Sequence[dict[str, object]]) -> None: ...

    @abstractmethod
    def rows(self, sql: str, /, **parameters: object) -> Sequence[Row]: ...

    def row(self, sql: str, /, **parameters: object) -> Row | None:
        return next(iter(self.rows(sql, **parameters)), None)

    def one(self, sql: str, /, **parameters: object) -> Row:
        [row] = self.rows(sql, **parameters)
        return row

    def value(self, sql: str, /, **parameters: object) -> Any:
        row = self.row(sql, **parameters)
        return None if row is None else row[0]


class Database(ABC):
    """Safe across threads and fork. Every failure of the database is a `JournalError`."""

    shared = False
    """It is on a server, which other machines use too and which may be out of reach."""
    migrated = False
    """Opening it brought an earlier release's file up to date."""
    reopenings = 0
    """Grows when its file is found to have been replaced, as by a restore."""
    superseded = False
    """Its file is now another journal, or has an earlier format. That takes a new `Database`."""
    clock: Callable[[], float] | None = None
    """Stands in for the database's own clock."""

    @property
    @abstractmethod
    def id(self) -> str:
        """Tells this journal from every other, copies included."""

    @abstractmethod
    def is_prepared(self) -> bool:
        """Whether the schema is there and up to date. This changes nothing."""

    def check_may_prepare(self) -> None:  # noqa: B027 - only a server has grants
        """Raise if `prepare` would lack a privilege. This changes nothing."""

    @abstractmethod
    def prepare(self) -> None:
        """Create the schema or bring it up to date. Safe when processes start together."""

    @abstractmethod
    def read(self) -> AbstractContextManager[Transaction]:
        """A consistent snapshot. It never waits for a writer."""

    @abstractmethod
    def write(
        self, *, durable: bool = True, timeout: float | None = None
    ) -> AbstractContextManager[Transaction]:
        """A transaction that is on disk when the block ends, or if not `durable`, merely atomic.

        One profile's write transactions run one at a time, in all processes together.
        """

    def short_timeouts(self) -> AbstractContextManager[object]:
        """Within it a user is waiting, and this thread soon gives up on a slow server."""
        return nullcontext()

    @abstractmethod
    def revision(self) -> object:
        """A cheap value that differs from the last one if anything was committed in between."""

    def verify(self, *, afresh: bool = False) -> None:
        """Raise `JournalDamaged` if a table is missing or, on SQLite, if any page is damaged.

        Unless `afresh`, an earlier check of a large file may stand in for a new one.
        """
        with self.read() as tx:
            tx.rows(" UNION ALL ".join(f"SELECT 1 FROM {name} WHERE FALSE" for name in _TABLES))

    @abstractmethod
    def match(
        self, tx: Transaction, words: list[str], scope: dict[str, object], limit: int
    ) -> Matches:
        """The best passages that hold any of `words`, within `passages.IN_SCOPE`."""

    @abstractmethod
    def scrub(self) -> str | None:
        """Leave no copy of deleted rows in its files. Returns what remains, if that cannot be."""

    @abstractmethod
    def shrink(self) -> None:
        """Give the space of deleted rows back."""

    @abstractmethod
    def close(self) -> None:
        """Release every connection. A later call opens new ones."""
