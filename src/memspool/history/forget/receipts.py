"""Works out which writes each provider holds of some events, by ids alone, and what it can delete.

`prune` keeps these writes in the table `receipts`, so that `forget` can still erase them later.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import Row, case, func, select

from memspool.config.profile import Profile
from memspool.config.settings import NO_PROVIDER
from memspool.errors import SettingsError
from memspool.events import FORGET, Kind, Origin, Sent, decode_origin, encode
from memspool.history.forget.choice import bare
from memspool.history.stored import Event, among
from memspool.journal import Transaction
from memspool.journal.queue.jobs import State
from memspool.journal.queue.streams import StreamPolicy
from memspool.journal.records.audiences import unscoped
from memspool.journal.records.erasures import IN_ANY_STATE
from memspool.journal.schema import EVENTS, JOBS, STREAMS
from memspool.providers.registry import load_provider, provider_class

_CALLS: dict[str, Any] = {
    Kind.TURN: "sync_turns",
    Kind.END: "session_end",
    Kind.PRE_COMPRESS: "pre_compress",
    Kind.MIRROR: "mirror",
    Kind.TOOL: "write_tool",
}
_JOBS = select(
    *JOBS.c["stream_id", "state", "in_flight", "in_doubt", "batch", "steps", "ref", "retracts"],
    *EVENTS.c["uid", "kind", "subject", "origin"],
    *STREAMS.c["provider", "name"],
    func.length(EVENTS.c.payload).label("chars"),
    case((EVENTS.c.kind == Kind.TOOL, EVENTS.c.payload)).label("tool_use"),
).select_from(JOBS.join(EVENTS).join(STREAMS))


class Place(NamedTuple):
    """Where writes went, and as whose. `origin` is `bare`, and encoded."""

    provider: str
    stream: str
    origin: str


Writes = dict[Place, list[Sent]]


@dataclass(frozen=True)
class Recipient:
    """A provider that has been sent something, whether or not it is still the active one."""

    cannot_forget: str | None
    rereads_turns: bool = True
    policy: StreamPolicy = field(default_factory=StreamPolicy)
    is_shared_for: Callable[[Origin], bool] = lambda _: True


def recipient(profile: Profile, name: str) -> Recipient:
    """Describe a provider, whatever state its settings are in."""
    try:
        kind = provider_class(name)
    except SettingsError as error:
        return Recipient(str(error))
    try:
        provider = load_provider(profile, name)
    except SettingsError:  # a worker holds the erasure, and says which setting to fix
        return Recipient(kind.cannot_forget, kind.rereads_turns)
    policy = StreamPolicy(provider.one_stream)
    return Recipient(provider.cannot_forget, provider.rereads_turns, policy, provider.is_shared_for)


def held_already(events: Sequence[Event], recipient_of: Callable[[str], Recipient]) -> Writes:
    """Find where indexed turns are by other means, such as Hermes's adapter. They have no write."""
    places: Writes = {}
    for event in events:
        if event.kind is Kind.TURN and (holder := event.indexed_for or NO_PROVIDER) != NO_PROVIDER:
            stream = recipient_of(holder).policy.name_for(Kind.TURN, event.origin)
            places[Place(holder, stream, encode(bare(unscoped(event.origin))))] = []
    return places


def of_events(tx: Transaction, ids: Sequence[int]) -> Writes:
    """Find the writes that carried these events and may have arrived. A batch counts whole."""
    rows = tx.execute(_JOBS.where(among(JOBS.c.event_id, ids)).order_by(JOBS.c.id)).all()
    keys_by_stream = defaultdict(set)
    for row in rows:
        if row.kind == Kind.TURN and row.batch:
            keys_by_stream[row.stream_id].add(row.batch)
    batches = defaultdict(list)
    for stream_id, keys in keys_by_stream.items():
        batched = _JOBS.where(IN_ANY_STATE, JOBS.c.stream_id == stream_id, JOBS.c.batch.in_(keys))
        for row in tx.execute(batched.order_by(JOBS.c.position)):
            batches[stream_id, row.batch].append(row)
    writes: Writes = defaultdict(list)
    for members in [*([row] for row in rows if row.kind != Kind.TURN), *batches.values()]:
        first = members[0]
        if write := _write(members):
            origin = encode(bare(decode_origin(first.origin)))
            writes[Place(first.provider, first.name, origin)].append(write)
    return writes


def _write(members: Sequence[Row[*tuple[Any, ...]]]) -> Sent | None:
    """Describe the call that carried these jobs, or return None if there is nothing to delete."""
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
