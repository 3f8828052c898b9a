"""Tells a worker which of its profiles have work, in one statement for all of them."""

from typing import Any, Literal, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Double,
    Select,
    Text,
    bindparam,
    case,
    cast,
    exists,
    false,
    func,
    literal,
    null,
    select,
    true,
    union_all,
)

from memspool.journal.db.database import NOW, Transaction
from memspool.journal.queue import workers
from memspool.journal.schema import (
    COPIED_MEMORIES,
    COPIES,
    INBOX,
    META,
    PASSAGES,
    PAUSES,
    REQUESTS,
    SESSIONS,
    STREAMS,
    UNINDEXED,
    VECTORS,
    WORKERS,
)

HORIZON_SECONDS = 30
"""What falls due later than this may be left out."""


class Due(NamedTuple):
    """When a profile next needs a sweep, a listing of its provider, or its requests expired."""

    profile: str
    work: Literal["sweep", "copy", "expire"]
    provider: str | None
    at: float


class IndexMarks(NamedTuple):
    """Numbers for the whole journal, which change when an indexer may have something to do."""

    passage: int
    vector: int
    memory: int
    workers: int
    requests: int


def _row(profile: Any, work: str, at: Any, provider: Any = None) -> Select[Any, Any, Any, Any]:
    provider = cast(null(), Text) if provider is None else provider
    return select(profile, literal(work, Text), provider, cast(at, Double).label("at"))


def _of_each_served(at: Any) -> Select[Any, Any, Any, Any]:
    """Look one time up for each profile that has the worker's heartbeat, whatever its backlog."""
    return _row(WORKERS.c.profile, "sweep", at).where(WORKERS.c.id == bindparam("worker"))


def _first_stream(background: ColumnElement[bool]) -> Select[Any, Any, Any, Any]:
    first = select(func.min(STREAMS.c.due_at)).where(
        STREAMS.c.profile == WORKERS.c.profile,
        STREAMS.c.background == background,
        STREAMS.c.due_at.is_not(None),
    )
    paused = exists().where(PAUSES.c.profile == WORKERS.c.profile)
    return _of_each_served(first.scalar_subquery()).where(~paused)


_HAS_WRITES = exists().where(INBOX.c.profile == WORKERS.c.profile, INBOX.c.problem.is_(None))
_HAS_UNINDEXED = exists().where(UNINDEXED.c.profile == WORKERS.c.profile)
_HORIZON = NOW + HORIZON_SECONDS
_TIMES = union_all(
    _first_stream(false()),
    _first_stream(true()),
    _of_each_served(case((_HAS_WRITES | _HAS_UNINDEXED, NOW))),
    _row(SESSIONS.c.profile, "sweep", func.min(SESSIONS.c.close_at))
    .where(SESSIONS.c.close_at <= _HORIZON)
    .group_by(SESSIONS.c.profile),
    _row(REQUESTS.c.profile, "sweep", func.min(REQUESTS.c.created_at))
    .where(~REQUESTS.c.taken, REQUESTS.c.expires_at > NOW)
    .group_by(REQUESTS.c.profile),
    _row(REQUESTS.c.profile, "expire", func.min(REQUESTS.c.expires_at)).group_by(
        REQUESTS.c.profile
    ),
    _row(COPIES.c.profile, "copy", func.min(COPIES.c.due_at), COPIES.c.provider)
    .where(COPIES.c.due_at <= _HORIZON)
    .group_by(COPIES.c.profile, COPIES.c.provider),
).subquery()
_DUE = select(_TIMES).where(_TIMES.c.at <= _HORIZON)

_REQUEST_OF = "index request of "
_IS_INDEX_REQUEST = META.c.name.like(f"{_REQUEST_OF}%")
_INDEX_REQUESTS = select(META.c.name, META.c.value).where(_IS_INDEX_REQUEST)
_MARKS = select(
    *(
        func.coalesce(query.scalar_subquery(), 0)
        for query in (
            select(func.max(PASSAGES.c.id)),
            select(func.max(VECTORS.c.id)),
            select(func.max(COPIED_MEMORIES.c.id)),
            select(func.count(WORKERS.c.id.distinct())).where(workers.HEARD_LATELY),
            select(func.sum(cast(META.c.value, Double))).where(_IS_INDEX_REQUEST),
        )
    )
)
_ADDED = union_all(
    select(PASSAGES.c.profile).where(PASSAGES.c.id > bindparam("passage")),
    select(VECTORS.c.profile).where(VECTORS.c.id > bindparam("vector")),
    select(COPIES.c.profile)
    .join(COPIED_MEMORIES)
    .where(COPIED_MEMORIES.c.id > bindparam("memory")),
).subquery()
_WITH_ADDITIONS = select(_ADDED).distinct()


def due(tx: Transaction, worker_id: str) -> list[Due]:
    """List what is due, or will be soon. It may name profiles that the worker does not serve."""
    return list(map(Due._make, tx.execute(_DUE, worker=worker_id)))


def index_marks(tx: Transaction) -> IndexMarks:
    """Read the marks as they stand."""
    return IndexMarks._make(map(int, tx.execute(_MARKS).one()))


def index_requests(tx: Transaction) -> set[tuple[str, str]]:
    """Return each profile that `flush --index` has been run for, with its last request."""
    return {(name.removeprefix(_REQUEST_OF), last) for name, last in tx.execute(_INDEX_REQUESTS)}


def indexable_since(tx: Transaction, marks: IndexMarks) -> set[str]:
    """Name the profiles that have gained a passage, a vector or a copied memory since `marks`."""
    ids = {"passage": marks.passage, "vector": marks.vector, "memory": marks.memory}
    return set(tx.execute(_WITH_ADDITIONS, **ids).scalars())
