"""Drops old history that has been delivered, or was only indexed."""

from collections import Counter
from datetime import timedelta
from functools import cache, partial
from typing import Any

from memspool.events import Kind
from memspool.history.pacing import paced
from memspool.history.recipients import held_already, recipient
from memspool.history.scratch import scratch
from memspool.history.switch.ledger import SCHEMA, Ledger
from memspool.ingest.runtime import Runtime
from memspool.journal import Transaction, pruning, receipts, removal
from memspool.journal.records import job_actions, tombstones
from memspool.journal.records.tombstones import Tombstone
from memspool.text.quantities import seconds_in

_PAGE = 2000


def prune(
    runtime: Runtime, older_than: str | float | timedelta, *, dry_run: bool = False
) -> dict[str, Any]:
    """`older_than` is seconds, or text such as "90d". `docs/history.md` describes the result."""
    seconds = seconds_in(older_than, "the age")
    runtime.refresh()
    profile, database = runtime.profile.name, runtime.database
    recipient_of = cache(partial(recipient, runtime.profile))

    def rereads(name: str) -> bool:
        return recipient_of(name).rereads_turns

    with database.read() as tx:
        before = tx.now - seconds
    size, linked = _size(runtime), _linked(runtime)
    dropped: Counter[Kind] = Counter()
    versions: set[int] = set()
    kept = after = 0
    while True:
        with database.read() as tx:
            page = pruning.old_events(tx, profile, after, before, _PAGE)
        if not page:
            break
        after = page[-1]
        for ids in paced(page):
            with database.read() if dry_run else database.write() as tx:
                free = set(pruning.unneeded(tx, profile, ids, before, rereads)) - linked
                kept += len(set(ids) - free - versions)
                events = removal.load(tx, list(free - versions))
                versions.update(event.id for event in events if event.subject)
                dropped.update(event.kind for event in events)
                if not dry_run:
                    _drop(tx, profile, events, held_already(tx, events, recipient_of))
    if not dry_run:
        database.shrink()
    return {
        "pruned": not dry_run,
        "turns": dropped[Kind.TURN],
        "events": dropped.total(),
        "kept": kept,
        "freed_bytes": None if dry_run or database.shared else max(size - _size(runtime), 0),
    }


def _linked(runtime: Runtime) -> set[int]:
    """Only a fact's writes say which copies of it are one, so that a change can reach them all."""
    with scratch(SCHEMA) as space:
        ledger = Ledger(space, runtime.profile.settings.provider)
        ledger.read(runtime.database, runtime.profile.name)
        return ledger.of_replayed_facts()


def _drop(
    tx: Transaction, profile: str, events: list[removal.Event], held: receipts.Writes
) -> None:
    sent = receipts.of_events(tx, [event.id for event in events if _may_stand(event)])
    receipts.keep(tx, profile, held | sent)
    marks = (Tombstone(mark, e.created_at) for e in events for mark in removal.marks_of(e))
    tombstones.add(tx, profile, marks)
    removal.delete(tx, [event.id for event in events])


def _may_stand(event: removal.Event) -> bool:
    """An entry's past version has left the provider. A fact that a replay restated has not."""
    return event.kind is not Kind.MIRROR or (event.key or "").startswith(job_actions.RESTATED)


def _size(runtime: Runtime) -> int:
    if runtime.database.shared:
        return 0
    path = runtime.profile.journal_path
    files = (path, path.with_name(f"{path.name}-wal"))
    return sum(file.stat().st_size for file in files if file.exists())
