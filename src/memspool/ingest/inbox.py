"""Turns accepted writes into events and jobs, oldest first and many in one transaction.

An agent only adds a row to the inbox. A worker applies it a moment later, unless a reader that must
see it comes first and calls `catch_up`.
"""

import logging
import math
import time
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import NamedTuple

from memspool.errors import (
    JournalBusy,
    JournalError,
    JournalTooNew,
    JournalUnreachable,
    RowRefused,
    describe,
)
from memspool.events import Kind, Origin
from memspool.ingest import envelopes
from memspool.ingest.envelopes import Envelope
from memspool.ingest.writes import Applied, InSession, Write
from memspool.journal import Database, Transaction
from memspool.journal.queue import streams
from memspool.journal.queue.streams import ReadyStream
from memspool.journal.records import identity, inbox, tombstones
from memspool.journal.records.events import Appender, Batch
from memspool.journal.records.sessions import LoadedSessions
from memspool.journal.schema import EVENTS
from memspool.journal.search import unindexed

log = logging.getLogger(__name__)

_WRITES_PER_COMMIT = 100
_TURNS_INDEXED_PER_COMMIT = 20
_TRANSACTION_SECONDS = 0.1
_PAUSE_SECONDS = 0.001  # SQLite's write lock has no queue, so others need a moment to get it


class Waiting(NamedTuple):
    """A write that is to be applied."""

    envelope: Envelope
    write: Write
    at: float | None = None
    """When it was said, if not now."""
    in_inbox: bool = False
    repeat: bool = False
    """It is in the journal already, as its first commit took effect and was never answered."""


@dataclass
class Progress:
    """What one transaction has applied."""

    count: int = 0
    """How many of the writes are done with. The next may have been begun."""
    job: int | None = None
    """The job of a tool's write."""
    woken: list[ReadyStream] = field(default_factory=list)
    last_row: int | None = None
    """If the inbox may have more, the id up to which it has been emptied."""


class TimeLimits(NamedTuple):
    """When to stop catching up, by the monotonic clock, and how long to wait for each lock."""

    deadline: float = math.inf
    lock_seconds: float | None = None


UNLIMITED = TimeLimits()


def catch_up(
    database: Database, profile: str, *, index: bool = False, seconds: float = math.inf
) -> None:
    """Apply every write that has been accepted so far and, with `index`, index every turn.

    It raises `JournalBusy` if the inbox takes longer than `seconds`.
    """
    with database.read(snapshot=False) as tx:
        last, any_unindexed = inbox.outstanding(tx, profile)
    if last and not apply_up_to(database, profile, last, TimeLimits(time.monotonic() + seconds)):
        raise JournalBusy("the journal has a long backlog of writes to apply; start a worker")
    if index and (last or any_unindexed):
        index_all(database, profile)


@contextmanager
def writes_optional() -> Iterator[None]:
    """Let a reader go on without catching up, if the journal can be read and not written."""
    try:
        yield
    except JournalError as error:
        if isinstance(error, JournalUnreachable) and not error.writes_only:
            raise  # the read would only wait as long again
        log.warning("The latest writes cannot be applied yet, as %s", error)


def apply_up_to(
    database: Database, profile: str, last_row: int, limits: TimeLimits = UNLIMITED
) -> bool:
    """Apply the inbox as far as one of its rows. Return False if time ran out first."""
    while time.monotonic() < limits.deadline:
        done = apply_some(database, profile, timeout=limits.lock_seconds).last_row
        if done is None or done >= last_row:
            return True
        time.sleep(_PAUSE_SECONDS)
    return False


def index_all(
    database: Database, profile: str, asker: Origin | None = None, limits: TimeLimits = UNLIMITED
) -> None:
    """Index the turns that wait now, or only those of the users whom `asker` may recall."""
    with database.read(snapshot=False) as tx:
        counts = unindexed.count_by_user(tx, profile, asker)
    users = list(counts) if asker else None
    for _ in range(0, sum(counts.values()), _TURNS_INDEXED_PER_COMMIT):
        if time.monotonic() > limits.deadline:
            return
        if not index_some(database, profile, users, limits.lock_seconds):
            return
        time.sleep(_PAUSE_SECONDS)


def index_some(
    database: Database,
    profile: str,
    users: Collection[str] | None = None,
    timeout: float | None = None,
) -> bool:
    """Index one commit's share of the turns, and return whether there may be more."""
    with database.write(lock="records", durable=False, timeout=timeout) as tx:
        count = unindexed.index(tx, profile, _TURNS_INDEXED_PER_COMMIT, users)
    return count == _TURNS_INDEXED_PER_COMMIT


def apply_some(
    database: Database, profile: str, limit: int = _WRITES_PER_COMMIT, timeout: float | None = None
) -> Progress:
    """Apply the inbox's oldest writes in one transaction. Hold one that cannot be applied."""
    ids: list[int] = []
    try:
        # The rows are on disk already. If this commit is lost, so is every later one.
        with database.write(lock="records", durable=False, timeout=timeout) as tx:
            rows = inbox.oldest(tx, profile, limit)
            ids = [row.id for row in rows]
            alike = list(takewhile(lambda row: row.original == rows[0].original, rows))
            writes = [
                Waiting(*envelopes.decode(row.body), row.accepted_at, True, row.applied)
                for row in alike
            ]
            progress = apply(tx, profile, writes, index=limit > 1)
            if progress.count:
                inbox.remove(tx, ids[: progress.count])
            if alike and (original := alike[0].original):
                identity.discard_work(tx, original)
    except Exception as error:
        passing = isinstance(error, JournalError) and not isinstance(
            error, JournalTooNew | RowRefused
        )
        if passing or not ids:
            raise
        if limit > 1:  # which one was it, if it was not the index?
            return apply_some(database, profile, max(len(ids) // 2, 1), timeout)
        log.error("Write %d of the inbox is held: %s", ids[0], describe(error))
        with database.write(lock="records") as tx:
            inbox.hold(tx, ids[0], describe(error))
        return Progress(last_row=ids[0])
    if progress.count < len(ids) or len(ids) == limit:
        progress.last_row = ids[progress.count - 1] if progress.count else 0
    return progress


def apply(
    tx: Transaction, profile: str, writes: Sequence[Waiting], *, index: bool = True
) -> Progress:
    """Apply as many of the first writes as one transaction should take.

    A few are indexed at once. In a backlog the index can wait, and the deliveries cannot.
    """
    progress, closes_at = Progress(), time.monotonic() + _TRANSACTION_SECONDS
    if not (run := _next_run(writes)):
        return progress
    wanted = _wanted(tx, profile, run)
    shared = Appender(tx, profile, run[0].envelope.provider, woken=progress.woken)
    sessions = _prepare(shared, [each for each in run if wanted.get(each.envelope.id) is each])
    for each in run:
        if wanted.get(each.envelope.id) is each:
            applied = _apply_one(shared, sessions, each)
            if not applied.whole:
                break
            progress.job = applied.job
        progress.count += 1
        if time.monotonic() > closes_at:
            break
    if index and sessions and len(writes) < _TURNS_INDEXED_PER_COMMIT:
        users = {each.write.origin.user for each in run}
        unindexed.index(tx, profile, _TURNS_INDEXED_PER_COMMIT, users)
    return progress


def _next_run(writes: Sequence[Waiting]) -> Sequence[Waiting]:
    """Return the first writes that can share a transaction, or else the first alone."""

    def joins(each: Waiting) -> bool:
        return each.write.can_wait and each.envelope.provider == writes[0].envelope.provider

    return list(takewhile(joins, writes)) or writes[:1]


def _wanted(tx: Transaction, profile: str, run: Sequence[Waiting]) -> dict[str, Waiting]:
    """Leave out repeats, and writes of a session or a user that has been forgotten since."""
    wanted: dict[str, Waiting] = {}
    for each in run:
        at = tx.now if each.at is None else each.at
        forgotten = each.envelope.late and tombstones.has_all_of(tx, profile, each.write.origin, at)
        if not (each.repeat or forgotten):
            wanted.setdefault(each.envelope.id, each)
    return wanted


def _prepare(appender: Appender, run: Sequence[Waiting]) -> LoadedSessions | None:
    """Fetch and lock at once what these writes need, so that each costs no round trip."""
    tx, profile, provider = appender.tx, appender.profile, appender.provider
    in_sessions = [each.write for each in run if isinstance(each.write, InSession)]
    sessions = LoadedSessions(appender, [x.origin for x in in_sessions]) if in_sessions else None
    if sessions:
        sessions.look_up_keys([(x.origin, key) for x in in_sessions if (key := x.caller_key)])
    if run and run[0].write.can_wait:
        names = [each.envelope.style.name_for(each.write.kind, each.write.origin) for each in run]
        kinds = (each.write.kind for each in run)
        new = dict.fromkeys(x for x, kind in zip(names, kinds, strict=True) if kind is Kind.TURN)
        ids = deque(tx.reserve_ids(EVENTS, len(run)) if len(run) > 1 else ())
        tails = streams.lock_tails(tx, profile, provider, set(names), new)
        appender.batch = Batch(ids, tails, appender.batch.titles)
    return sessions


def _apply_one(shared: Appender, sessions: LoadedSessions | None, waiting: Waiting) -> Applied:
    envelope, at = waiting.envelope, waiting.at
    appender = replace(
        shared,
        style=envelope.style,
        at=at,
        queued_at=at if waiting.in_inbox else None,
        trace=envelope.trace,
        event_ids=[],
    )
    assert envelope.limits  # the outbox gives them to an earlier release's spooled write
    applied = waiting.write.apply(appender, envelope.limits, sessions)
    if applied.whole:
        events = appender.event_ids if applied.same_as is None else [applied.same_as]
        inbox.mark_applied(appender.tx, appender.profile, envelope.id, events)
    return applied
