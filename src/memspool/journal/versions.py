"""Finds all the writes to one memory, which `forget` takes together.

Were a later one to go alone, a replay would bring back the text that it had replaced or removed.
"""

from collections.abc import Sequence

from memspool.journal.database import Row, Transaction

FACT = "fact:"
"""With the uid of the tool call that first wrote a memory, the subject of its replayed copies."""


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
        sql = "SELECT id, uid, subject FROM events WHERE profile = :profile AND uid IN :ids"
        rows += tx.rows(sql, profile=profile, ids=uids)
    if at_providers := [each for each in subjects if not each.startswith((FACT, "entry:"))]:
        rows += tx.rows(
            """
            SELECT e.id, e.uid, e.subject FROM events e
            JOIN deliveries d ON d.event_id = e.id JOIN streams s ON s.id = d.stream_id
            WHERE e.session_id IS NULL AND e.profile = :profile
            AND s.provider || ':' || d.ref IN :ids
            """,
            profile=profile,
            ids=at_providers,
        )
    return [(row.id, row.subject or FACT + row.uid) for row in rows]
