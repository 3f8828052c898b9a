"""Brings a provider's entries and facts up to date, with one mirror write for each that differs."""

import sqlite3
from collections import Counter
from dataclasses import replace
from itertools import islice

from memspool.config.profile import Profile
from memspool.events import Action, Kind, Mirror, decode, decode_origin
from memspool.history.pacing import EVENTS_PER_COMMIT, short_write
from memspool.history.scratch import scratch
from memspool.history.switch.ledger import ENTRY, SCHEMA, Ledger
from memspool.history.switch.turns import STREAM
from memspool.journal import Database, replays
from memspool.journal.queue.streams import StreamPolicy
from memspool.journal.records import audiences, job_actions
from memspool.journal.records.events import Appender, Retraction


def replay_memories(
    database: Database, profile: Profile, style: StreamPolicy, *, dry_run: bool
) -> Counter[str]:
    provider, isolate_users = profile.settings.provider, profile.settings.isolate_users
    with scratch(SCHEMA) as space:
        ledger = Ledger(space, provider)
        ledger.read(database, profile.name)
        counts = Counter(left_behind=ledger.tools.left_behind)
        differing = ledger.differing()
        while page := list(islice(differing, EVENTS_PER_COMMIT)):
            counts.update("entries" if _is_entry(memory) else "facts" for memory in page)
            counts["characters"] += sum(len(memory["text"]) for memory in page)
            if not dry_run:
                with short_write(database) as tx:
                    for memory in page:
                        appender = Appender(tx, profile.name, provider, style)
                        _send(appender, memory, ledger.seen_up_to, isolate_users)
    return counts


def _send(
    appender: Appender, memory: sqlite3.Row, seen_up_to: int, isolate_users: bool | None
) -> None:
    tx, subject, text, held = appender.tx, memory["subject"], memory["text"], memory["held"]
    last = replays.still_last(
        tx, appender.profile, appender.provider, subject, memory["event"], seen_up_to
    )
    if last is None or last.sent:  # an agent, a forget or another replay got there first
        return
    action: Action = "add" if not held else "replace" if text else "remove"
    change, stored = Mirror(action, memory["target"], text, held), decode_origin(last.origin)
    origin = audiences.scope_stored(tx, memory["event"], stored, appender.provider, isolate_users)
    retracts = Retraction(text=held) if held else None
    # A live change to an entry must find this write ahead of it. None can overtake a fact, since
    # a tool can name that only once it has arrived.
    stream = memory["stream"] or (None if _is_entry(memory) else STREAM)
    if memory["held_by"]:
        replays.give_subject(tx, memory["held_by"], subject)
    if decode(Kind(last.kind), last.payload) == change:
        appender.send(memory["event"], Kind.MIRROR, origin, retracts, stream)
    else:
        origin = replace(origin, unscoped_at=())
        appender.at = last.created_at
        key = job_actions.RESTATED + appender.provider
        appender.append(origin, change, key=key, subject=subject, retracts=retracts, stream=stream)


def _is_entry(memory: sqlite3.Row) -> bool:
    return bool(memory["subject"].startswith(ENTRY))
