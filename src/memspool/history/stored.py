"""Reads stored events and their jobs as typed records, for `forget`, `prune` and `switch`."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, bindparam, select

from memspool.events import Kind, Origin, Payload, Turn, decode, decode_origin
from memspool.journal import Transaction
from memspool.journal.queue.jobs import State
from memspool.journal.records import job_actions, tombstones
from memspool.journal.schema import EVENTS, JOBS, STREAMS


class Event(NamedTuple):
    """A row of `events`, decoded."""

    kind: Kind
    origin: Origin
    payload: Payload
    id: int
    uid: str
    session_id: int | None
    caller_key: str | None
    subject: str | None
    created_at: float
    indexed_for: str | None

    @property
    def is_restated(self) -> bool:
        """Whether a replay wrote it, to tell a provider of a memory that was there already."""
        return (self.caller_key or "").startswith(job_actions.RESTATED)

    def marks(self) -> list[str]:
        """List the tombstones that recognise it if it comes again, from a file or its caller."""
        marks = [tombstones.of_key(self.origin, self.caller_key)] if self.caller_key else []
        if isinstance(self.payload, Turn):
            return [*marks, tombstones.of_turn(self.origin.session_id, self.payload)]
        return [*marks, tombstones.of_event(self.uid)]


class Job(NamedTuple):
    """A job, with its stream's provider and name."""

    id: int
    event_id: int
    stream_id: int
    state: str
    ref: str | None
    result: str | None
    provider: str
    stream: str

    @property
    def is_unfinished(self) -> bool:
        """Whether it is pending or dead."""
        return self.state in (State.PENDING, State.DEAD)


def among(column: ColumnElement[int], ids: Sequence[int]) -> ColumnElement[bool]:
    """Build an `IN` for any number of ids. They go into the SQL, as parameters have a limit."""
    return column.in_(bindparam(None, list(ids), expanding=True, literal_execute=True))


def events(tx: Transaction, *where: ColumnElement[bool], limit: int | None = None) -> list[Event]:
    """Load the events that meet these conditions, oldest first."""
    query = select(*EVENTS.c[Event._fields]).where(*where).order_by(EVENTS.c.id).limit(limit)
    return [
        Event(Kind(kind), decode_origin(origin), decode(Kind(kind), payload), *rest)
        for kind, origin, payload, *rest in tx.execute(query).all()
    ]


def jobs(tx: Transaction, event_ids: Sequence[int]) -> list[Job]:
    """Load these events' jobs, oldest first. A state in the query could make it scan a backlog."""
    columns = JOBS.c["id", "event_id", "stream_id", "state", "ref", "result"]
    query = select(*columns, STREAMS.c.provider, STREAMS.c.name).join_from(JOBS, STREAMS)
    query = query.where(among(JOBS.c.event_id, event_ids)).order_by(JOBS.c.id)
    return list(map(Job._make, tx.execute(query)))
