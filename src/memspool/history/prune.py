"""Drops old history that has been delivered, or was only indexed, unless something needs it."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import cache, partial
from math import inf

from sqlalchemy import exists, func, insert, select

from memspool.events import Kind, decode_origin
from memspool.history import stored
from memspool.history.forget import receipts
from memspool.history.forget.eraser import delete_events
from memspool.history.forget.receipts import Recipient, Writes
from memspool.history.pacing import paced
from memspool.history.switch.ledger import read_ledger
from memspool.ingest.runtime import Runtime
from memspool.journal import Transaction
from memspool.journal.queue.jobs import UNFINISHED, State
from memspool.journal.records import copies, erasures, tombstones
from memspool.journal.records.tombstones import Tombstone
from memspool.journal.schema import ENTRIES, EVENTS, JOBS, RECEIPTS, SESSIONS, STREAMS
from memspool.results import PruneReport
from memspool.text.quantities import seconds_in

_PAGE = 2000


def prune(
    runtime: Runtime, older_than: str | float | timedelta, *, dry_run: bool = False
) -> PruneReport:
    """Drop the events that are older than so many seconds, or than text such as "90d"."""
    seconds = seconds_in(older_than, "the age")
    runtime.refresh()
    profile, database = runtime.profile.name, runtime.database
    recipient_of = cache(partial(receipts.recipient, runtime.profile))
    with runtime.reading() as tx:
        before = tx.now - seconds
    size = _size(runtime)
    with read_ledger(database, runtime.profile) as ledger:
        # Only a fact's writes say which copies of it are one, so that a change can reach them all.
        linked = ledger.of_replayed_facts()
    old = select(EVENTS.c.id).filter_by(profile=profile).where(EVENTS.c.created_at < before)
    old = old.order_by(EVENTS.c.id).limit(_PAGE)
    dropped: Counter[Kind] = Counter()
    versions: set[int] = set()
    kept = after = 0
    while True:
        with database.read() as tx:
            if not (page := tx.execute(old.where(EVENTS.c.id > after)).scalars().all()):
                break
        after = page[-1]
        for ids in paced(page):
            with database.read() if dry_run else database.write() as tx:
                free = _unneeded(tx, profile, ids, before, recipient_of) - linked
                kept += len(set(ids) - free - versions)
                events = stored.events(tx, stored.among(EVENTS.c.id, list(free - versions)))
                versions.update(event.id for event in events if event.subject)
                dropped.update(event.kind for event in events)
                if not dry_run:
                    _drop(tx, profile, events, receipts.held_already(events, recipient_of))
    if not dry_run:
        with database.write() as tx:
            copies.drop_unused(tx, profile, seconds)
        database.shrink()
    return {
        "pruned": not dry_run,
        "turns": dropped[Kind.TURN],
        "events": dropped.total(),
        "kept": kept,
        "freed_bytes": None if dry_run or database.shared else max(size - _size(runtime), 0),
    }


def _unneeded(
    tx: Transaction,
    profile: str,
    ids: Sequence[int],
    before: float,
    recipient_of: Callable[[str], Recipient],
) -> set[int]:
    """Pick those of these old events that can go, with their memories' other past versions."""
    finished = ~exists().where(JOBS.c.event_id == EVENTS.c.id, UNFINISHED)
    query = select(*EVENTS.c["id", "session_id", "subject"]).where(EVENTS.c.id.in_(ids), finished)
    rows = tx.execute(query).all()
    sessions = {row.session_id for row in rows if row.session_id}
    needed = {session: _needed_from(tx, session, recipient_of) for session in sessions}
    free = {row.id for row in rows if not row.subject and row.id < needed.get(row.session_id, inf)}
    subjects = {row.subject for row in rows if row.subject}
    return free.union(*(_past_versions(tx, profile, subject, before) for subject in subjects))


def _needed_from(tx: Transaction, session: int, recipient_of: Callable[[str], Recipient]) -> float:
    """Return the id from which an end or compression, unfinished or yet to come, reads turns."""
    kind, stream, event = EVENTS.c.kind, JOBS.c.stream_id, EVENTS.c.id
    sent = select().join_from(EVENTS, JOBS).where(EVENTS.c.session_id == session)
    unfinished = sent.add_columns(kind, stream, func.min(event)).group_by(kind, stream)
    readers = list(map(tuple, tx.execute(unfinished.where(kind != Kind.TURN, UNFINISHED))))
    owed = select(SESSIONS.c.provider, SESSIONS.c.uncommitted).filter_by(id=session)
    provider, uncommitted = tx.execute(owed).one()
    if uncommitted and recipient_of(provider).rereads_turns:
        live = exists().where(
            STREAMS.c.id == stream, STREAMS.c.provider == provider, ~STREAMS.c.background
        )
        last_turns = sent.add_columns(stream, func.max(event)).where(kind == Kind.TURN, live)
        readers += [(Kind.END, *turn) for turn in tx.execute(last_turns.group_by(stream))]
    previous = (
        sent.add_columns(func.max(event)).where(kind == its_kind, stream == its_stream, event < id)
        for its_kind, its_stream, id in readers
    )
    return min((tx.execute(query).scalar() or 0 for query in previous), default=inf)


def _past_versions(tx: Transaction, profile: str, subject: str, before: float) -> set[int]:
    """Pick a memory's old writes, but for those that stand here or at a provider, with its id."""
    writes = select(*EVENTS.c["id", "kind", "created_at"], *JOBS.c["stream_id", "state", "ref"])
    writes = writes.select_from(EVENTS).filter_by(profile=profile, subject=subject).outerjoin(JOBS)
    rows = tx.execute(writes.order_by(EVENTS.c.id)).all()
    if any(row.state in (State.PENDING, State.DEAD) for row in rows):
        return set()
    old = {row.id for row in rows if row.created_at < before}
    if not (mirrors := [row for row in rows if row.kind == Kind.MIRROR]):
        return old
    held = set({row.stream_id: row.id for row in mirrors if row.state == State.DELIVERED}.values())
    entry = tx.execute(select(ENTRIES.c.id).filter_by(profile=profile, subject=subject)).first()
    if not entry and held <= {mirrors[-1].id}:  # removed, and every provider knows it
        return old
    refs = {row.stream_id: row.id for row in rows if row.ref}
    return old - {*held, *refs.values(), mirrors[-1].id, rows[-1].id}


def _drop(tx: Transaction, profile: str, events: list[stored.Event], held: Writes) -> None:
    """Delete events, and keep their tombstones and the receipts of what providers still hold."""
    # An entry's past version has left the provider. A fact that a replay restated has not.
    standing = [e.id for e in events if e.kind is not Kind.MIRROR or e.is_restated]
    rows = []
    for place, sent in (held | receipts.of_events(tx, standing)).items():
        origin = decode_origin(place.origin)
        writes = json.dumps(erasures.dump_writes(sent), separators=(",", ":"))
        owner = {"profile": profile, "user_id": origin.user, "session": origin.session_id}
        rows.append({**owner, **place._asdict(), "writes": writes})
    tx.execute_many(insert(RECEIPTS), rows)
    marks = (Tombstone(mark, event.created_at) for event in events for mark in event.marks())
    tombstones.add(tx, profile, marks)
    delete_events(tx, [event.id for event in events])


def _size(runtime: Runtime) -> int:
    if runtime.database.shared:
        return 0
    path = runtime.profile.journal_path
    files = (path, path.with_name(f"{path.name}-wal"))
    return sum(file.stat().st_size for file in files if file.exists())
