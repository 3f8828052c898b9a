"""Finds all the writes to one memory, which `forget` takes together.

Were a later one to go alone, a replay would bring back the text that it had replaced or removed.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from memspool.events import Kind, decode_origin
from memspool.journal.db.database import Row, Transaction
from memspool.journal.db.paging import paged

FACT = "fact:"
"""With the uid of the tool call that first wrote a memory, the subject of its replayed copies."""

_NAMES_A_MEMORY = re.compile(r"((fact|memory)_)?(id|uri)s?")
_JOBS = """
    SELECT d.id, d.event_id, d.ref, d.result, s.provider, e.uid, e.subject
    FROM events e JOIN deliveries d ON d.event_id = e.id JOIN streams s ON s.id = d.stream_id
    WHERE e.session_id IS NULL AND e.profile = :profile
"""


def ids_in_ref(ref: str | None) -> list[str]:
    """A receipt may name several parts."""
    return re.findall(r'[^\s",\[\]]+', ref or "")


def ids_in_result(result: dict[str, Any]) -> Iterator[str]:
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
    changes = tx.rows(
        """
        SELECT e.subject, e.kind, e.origin, d.state, d.result
        FROM events e LEFT JOIN deliveries d ON d.event_id = e.id
        WHERE e.id IN :ids AND e.subject IS NOT NULL
            AND (e.kind = 'mirror_write' OR d.retracts IS NOT NULL)
        """,
        ids=list(ids),
    )
    by_writer = defaultdict(set)
    for row in changes:
        origin = decode_origin(row.origin)
        by_writer[origin.user, origin.isolated, _was_allowed(row)].add(row.subject)
    found = set(ids)
    for (user, isolated, allowed), subjects in by_writer.items():
        sql = "SELECT id, origin FROM events WHERE id IN :ids"
        for row in tx.rows(sql, ids=list(_writes_to(tx, profile, subjects))):
            other = decode_origin(row.origin)
            if other.user == user or (allowed and not (isolated and other.isolated)):
                found.add(row.id)
    return sorted(found)


def _was_allowed(change: Row) -> bool:
    refused = is_refusal(json.loads(change.result or "{}"))
    return bool(change.kind == Kind.MIRROR or (change.state == "delivered" and not refused))


def _writes_to(tx: Transaction, profile: str, subjects: set[str]) -> set[int]:
    found, followed = set[int](), set[str]()
    while new := list(subjects - followed):
        followed.update(new)
        sql = "SELECT id FROM events WHERE profile = :profile AND subject IN :ids"
        found.update(row.id for row in tx.rows(sql, profile=profile, ids=new))
        for event_id, subject in _first_writes(tx, profile, new):
            found.add(event_id)
            subjects.add(subject)
    return found


def _first_writes(tx: Transaction, profile: str, subjects: list[str]) -> list[tuple[int, str]]:
    """A fact's first write does not have the subject of later ones, as it had no id yet."""
    rows: list[Row] = []
    if uids := [each.removeprefix(FACT) for each in subjects if each.startswith(FACT)]:
        sql = (
            "SELECT id AS event_id, uid, subject FROM events "
            "WHERE profile = :profile AND uid IN :ids"
        )
        rows += tx.rows(sql, profile=profile, ids=uids)
    if at_providers := {each for each in subjects if not each.startswith((FACT, "entry:"))}:
        jobs = paged(tx, _JOBS, "d.id", profile=profile)
        rows += (job for job in jobs if at_providers & _at(job))
    return [(row.event_id, row.subject or FACT + row.uid) for row in rows]


def _at(job: Row) -> set[str]:
    """The subjects that a tool's change to what this job stored would have."""
    ids = [*ids_in_ref(job.ref), *ids_in_result(json.loads(job.result or "null") or {})]
    return {f"{job.provider}:{each}" for each in ids}
