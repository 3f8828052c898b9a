"""Finds all the writes to one memory, which `forget` takes together.

Were a later one to go alone, a replay would bring back the text that it had replaced or removed.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Row, select

from memspool.events import Kind, decode_origin
from memspool.journal.db.database import Transaction, chunks
from memspool.journal.schema import EVENTS, JOBS, STREAMS

FACT = "fact:"
"""With the uid of the tool call that first wrote a memory, the subject of its replayed copies."""

_NAMES_A_MEMORY = re.compile(r"((fact|memory)_)?(id|uri)s?")


def ids_in_ref(ref: str | None) -> list[str]:
    """Return the ids in a receipt, which may name several parts."""
    return re.findall(r'[^\s",\[\]]+', ref or "")


def ids_in_result(result: dict[str, Any]) -> Iterator[str]:
    """Yield the ids of the memories that a tool's result names."""
    for name, value in result.items():
        if value and _NAMES_A_MEMORY.fullmatch(name):
            yield from map(str, value if isinstance(value, list) else [value])


def is_refusal(result: dict[str, Any]) -> bool:
    """Say whether a tool's result shows that nothing was changed."""
    return "error" in result or (bool(result) and all(value is False for value in result.values()))


def with_versions(tx: Transaction, profile: str, ids: Sequence[int]) -> list[int]:
    """Return these events, and every other write to a memory whose text one of them changed.

    A tool may name an id that is another user's, or the same as one in another's private store.
    """
    changes = select(*EVENTS.c["subject", "kind", "origin"], JOBS.c.state, JOBS.c.result)
    changes = changes.outerjoin_from(EVENTS, JOBS).where(
        EVENTS.c.subject.is_not(None), (EVENTS.c.kind == Kind.MIRROR) | JOBS.c.retracts.is_not(None)
    )
    by_writer = defaultdict(set)
    for some in chunks(ids):
        for row in tx.execute(changes.where(EVENTS.c.id.in_(some))):
            origin, refused = decode_origin(row.origin), is_refusal(json.loads(row.result or "{}"))
            allowed = row.kind == Kind.MIRROR or (row.state == "delivered" and not refused)
            by_writer[origin.user, origin.isolated, allowed].add(row.subject)
    found = set(ids)
    for (user, isolated, allowed), subjects in by_writer.items():
        for event_id, stored in _writes_to(tx, profile, subjects).items():
            other = decode_origin(stored)
            if other.user == user or (allowed and not (isolated and other.isolated)):
                found.add(event_id)
    return sorted(found)


def _writes_to(tx: Transaction, profile: str, subjects: set[str]) -> dict[int, str]:
    """Return the stored origin of each write to these memories, by its event's id."""
    events = select(*EVENTS.c["id", "origin", "uid", "subject"]).filter_by(profile=profile)
    jobs = select(*JOBS.c["id", "event_id", "ref", "result"], STREAMS.c.provider)
    jobs = jobs.join_from(JOBS, STREAMS).join(EVENTS)
    jobs = jobs.where(EVENTS.c.profile == profile, EVENTS.c.session_id.is_(None))
    found, followed = dict[int, str](), set[str]()
    while new := list(subjects - followed):
        followed.update(new)
        # A fact's first write does not have the subject of later ones, as it had no id yet.
        uids = [each.removeprefix(FACT) for each in new if each.startswith(FACT)]
        refs = {each for each in new if not each.startswith((FACT, "entry:"))}
        firsts = [job.event_id for job in tx.paged(jobs) if refs & _subjects(job)] if refs else []
        for column, values in (("subject", new), ("uid", uids), ("id", firsts)):
            for some in chunks(values):
                for row in tx.execute(events.where(EVENTS.c[column].in_(some))):
                    found[row.id] = row.origin
                    subjects.add(row.subject or FACT + row.uid)
    return found


def _subjects(job: Row[*tuple[Any, ...]]) -> set[str]:
    """Return the subjects that a tool's change to what this job stored would have."""
    ids = [*ids_in_ref(job.ref), *ids_in_result(json.loads(job.result or "null") or {})]
    return {f"{job.provider}:{each}" for each in ids}
