"""What providers were sent, by ids alone. Pruning keeps these, so that forgetting still can."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from memspool.events import FORGET, Kind, Origin, Sent, decode_origin, encode
from memspool.journal.db.database import Row, Transaction
from memspool.journal.queue.jobs import State
from memspool.journal.records import erasures
from memspool.journal.records.erasures import Place

Writes = dict[Place, list[Sent]]

IN_ANY_STATE = "state IN ('pending', 'delivered', 'dead', 'discarded')"
"""Lets SQLite find a stream's deliveries by the index that starts with their state."""

_CALLS: dict[str, Any] = {
    Kind.TURN: "sync_turns",
    Kind.END: "session_end",
    Kind.PRE_COMPRESS: "pre_compress",
    Kind.MIRROR: "mirror",
    Kind.TOOL: "write_tool",
}
_SELECT = """
    SELECT d.stream_id, d.state, d.in_flight, d.in_doubt, d.batch, d.steps, d.ref, d.retracts,
        e.uid, e.kind, e.subject, e.origin, LENGTH(e.payload) AS chars, s.provider, s.name,
        CASE WHEN e.kind = 'call_tool' THEN e.payload END AS tool_use
    FROM deliveries d JOIN events e ON e.id = d.event_id JOIN streams s ON s.id = d.stream_id
"""
_CHOSEN = "FROM receipts WHERE profile = :profile AND (session = :session OR user_id IN :ids)"


def of_events(tx: Transaction, ids: Sequence[int]) -> Writes:
    """The writes that carried these events and may have arrived. A batch counts whole."""
    rows = tx.rows(f"{_SELECT} WHERE d.event_id IN :ids ORDER BY d.id", ids=list(ids))
    batches: dict[int, set[str]] = defaultdict(set)
    for row in rows:
        if row.kind == Kind.TURN and row.batch:
            batches[row.stream_id].add(row.batch)
    calls = [[row] for row in rows if row.kind != Kind.TURN]
    for stream_id, keys in batches.items():
        calls += _batches(tx, stream_id, keys)
    writes: Writes = defaultdict(list)
    for members in calls:
        first = members[0]
        if write := _write(members):
            origin = encode(erasures.bare(decode_origin(first.origin)))
            writes[Place(first.provider, first.name, origin)].append(write)
    return writes


def keep(tx: Transaction, profile: str, writes: Writes) -> None:
    tx.run_each(
        "INSERT INTO receipts (profile, user_id, session, provider, stream, origin, writes) "
        "VALUES (:profile, :user, :session, :provider, :stream, :origin, :writes)",
        [
            {
                "profile": profile,
                "user": (origin := decode_origin(place.origin)).user,
                "session": origin.session_id,
                "writes": json.dumps(erasures.dump_writes(sent), separators=(",", ":")),
                **place._asdict(),
            }
            for place, sent in writes.items()
        ],
    )


def find(tx: Transaction, profile: str, session: str | None, users: list[str]) -> dict[int, Origin]:
    sql = f"SELECT id, origin {_CHOSEN} ORDER BY id"
    rows = tx.rows(sql, profile=profile, session=session, ids=users)
    return {row.id: decode_origin(row.origin) for row in rows}


def any_kept(tx: Transaction, profile: str) -> bool:
    sql = "SELECT 1 FROM receipts WHERE profile = :profile LIMIT 1"
    return bool(tx.value(sql, profile=profile))


def load(tx: Transaction, ids: Sequence[int]) -> Writes:
    writes: Writes = defaultdict(list)
    sql = "SELECT provider, stream, origin, writes FROM receipts WHERE id IN :ids ORDER BY id"
    for *place, dumped in tx.rows(sql, ids=list(ids)):
        writes[Place(*place)] += erasures.load_writes(json.loads(dumped))
    return writes


def delete(tx: Transaction, ids: Sequence[int]) -> None:
    tx.run("DELETE FROM receipts WHERE id IN :ids", ids=list(ids))


def _batches(tx: Transaction, stream_id: int, keys: set[str]) -> list[list[Row]]:
    rows = tx.rows(
        f"{_SELECT} WHERE {IN_ANY_STATE} "
        "AND d.stream_id = :id AND d.batch IN :ids ORDER BY d.position",
        id=stream_id,
        ids=list(keys),
    )
    members = defaultdict(list)
    for row in rows:
        members[row.batch].append(row)
    return list(members.values())


def _write(members: Sequence[Row]) -> Sent | None:
    first = members[0]
    tool = first.tool_use and json.loads(first.tool_use)["name"]
    rewritten = json.loads(first.retracts or "{}").get("ref")
    delivered = [row for row in members if row.state == State.DELIVERED]
    begun = any(row.in_flight or row.in_doubt or row.steps for row in members)
    # A tool's unsent removal is still wanted, so it counts although it never left.
    in_doubt = not delivered and bool(begun or rewritten)
    if tool == FORGET or not (delivered or in_doubt):
        return None
    turns = first.kind == Kind.TURN
    return Sent(
        call=_CALLS[first.kind],
        key=first.batch if turns else first.uid,
        keys=[row.uid for row in members] if turns else (),
        ref=(delivered[0].ref if delivered else None) or rewritten,
        subject=first.subject,
        tool=tool,
        chars=sum(row.chars for row in members),
        in_doubt=in_doubt,
        steps=next((json.loads(row.steps) for row in members if in_doubt and row.steps), {}),
    )
