"""Reads all of a profile's history, a page at a time, from one snapshot."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from memspool.journal.db.database import Row, Transaction
from memspool.journal.db.paging import paged

_EVENTS = """
    SELECT e.id, e.uid, e.kind, e.caller_key, e.subject, e.created_at, e.undone_as, e.origin,
        e.payload, e.indexed_for, EXISTS (SELECT 1 FROM passages WHERE event_id = e.id) AS indexed,
        (e.kind = 'mirror_write'
            AND e.subject IN (SELECT subject FROM entries WHERE profile = :profile)
            AND NOT EXISTS (SELECT 1 FROM events later WHERE later.profile = :profile
                AND later.subject = e.subject AND later.kind = e.kind AND later.id > e.id)
        ) AS stands
    FROM events e WHERE e.profile = :profile
"""


class Event(NamedTuple):
    row: Row
    excerpts: list[str]
    """Not for a turn, whose excerpts follow from its messages."""
    jobs: list[tuple[Row, list[Row]]]
    """Each with its attempts."""


def sessions(tx: Transaction, profile: str) -> Iterator[Row]:
    return paged(
        tx,
        "SELECT id, provider, origin, turns, uncommitted, ended, "
        "(SELECT uid FROM events WHERE id = "
        "(SELECT MAX(id) FROM events WHERE session_id = s.id AND id <= s.context_from)) "
        "AS context_after FROM sessions s WHERE profile = :profile",
        profile=profile,
    )


def chats(tx: Transaction, profile: str) -> Iterator[str]:
    """The names that have a transcript."""
    after = ""
    sql = "SELECT MIN(session) FROM transcripts WHERE profile = :profile AND session > :after"
    while after := tx.value(sql, profile=profile, after=after):
        yield after


def receipts(tx: Transaction, profile: str) -> Iterator[Row]:
    sql = "SELECT id, provider, stream, origin, writes FROM receipts WHERE profile = :profile"
    return paged(tx, sql, profile=profile)


def events(tx: Transaction, profile: str) -> Iterator[Event]:
    rows = paged(tx, _EVENTS, key="e.id", profile=profile)
    while page := list(islice(rows, 100)):
        ids = [row.id for row in page]
        jobs = _grouped(
            tx,
            "SELECT d.event_id AS event, d.*, s.provider, s.name AS stream FROM deliveries d "
            "JOIN streams s ON s.id = d.stream_id WHERE d.event_id IN :ids ORDER BY d.id",
            ids,
        )
        attempts = _grouped(
            tx,
            "SELECT a.* FROM attempts a JOIN deliveries d ON d.id = a.delivery_id "
            "WHERE d.event_id IN :ids ORDER BY a.number",
            ids,
        )
        excerpts = _grouped(
            tx,
            "SELECT event_id, text FROM passages WHERE event_id IN :ids ORDER BY id",
            [row.id for row in page if row.kind != "sync_turn"],
        )
        for row in page:
            own = [(job, attempts[job.id]) for job in jobs[row.id]]
            yield Event(row, [excerpt.text for excerpt in excerpts[row.id]], own)


def _grouped(tx: Transaction, sql: str, ids: Sequence[int]) -> dict[int, list[Row]]:
    """By their first column."""
    groups = defaultdict(list)
    for row in tx.rows(sql, ids=list(ids)):
        groups[row[0]].append(row)
    return groups
