"""Finds all the writes to one memory, which `forget` takes together.

Were a later one to go alone, a replay would bring back the text that it had replaced or removed.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from memspool.journal.database import Row, Transaction
from memspool.journal.paging import paged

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


def with_versions(tx: Transaction, profile: str, ids: Sequence[int]) -> list[int]:
    """These events, and every other write to a memory whose text one of them changed."""
    changed = tx.rows(
        """
        SELECT subject FROM events e WHERE id IN :ids AND subject IS NOT NULL
        AND (kind = 'mirror_write' OR EXISTS (
            SELECT 1 FROM deliveries WHERE event_id = e.id AND retracts IS NOT NULL))
        """,
        ids=list(ids),
    )
    found, followed = set(ids), set[str]()
    subjects = {row.subject for row in changed}
    while new := list(subjects - followed):
        followed.update(new)
        sql = "SELECT id FROM events WHERE profile = :profile AND subject IN :ids"
        found.update(row.id for row in tx.rows(sql, profile=profile, ids=new))
        for event_id, subject in _first_writes(tx, profile, new):
            found.add(event_id)
            subjects.add(subject)
    return sorted(found)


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
