"""Replays conversations, in the order in which they began.

They share one stream, as a provider that draws facts from them lets the later word stand.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from memspool.config.profile import Profile
from memspool.events import Kind, Origin, SessionEnd, decode_origin
from memspool.history.importing.run import Progress
from memspool.history.pacing import EVENTS_PER_COMMIT, short_write
from memspool.history.scratch import scratch
from memspool.journal import Database, replays
from memspool.journal.queue.streams import StreamPolicy
from memspool.journal.records import audiences
from memspool.journal.records.events import Appender

STREAM = StreamPolicy(one_stream=True).name_for(Kind.TURN, Origin(session_id=""), background=True)

_SCHEMA = "CREATE TABLE sessions (id, name, began);"


def replay_turns(
    database: Database, profile: Profile, progress: Progress, *, dry_run: bool
) -> Counter[str]:
    provider, isolate_users = profile.settings.provider, profile.settings.isolate_users
    counts: Counter[str] = Counter()
    for chat in _chats(database, profile.name):
        with database.read() as tx:
            lacks = replays.turns_lacking(tx, provider, chat)
            interrupted = any(replays.unended(tx, provider, STREAM, each) for each in chat)
        counts.update(sessions=bool(lacks.turns), turns=lacks.turns, characters=lacks.characters)
        after = 0 if (lacks.turns or interrupted) and not dry_run else None
        while after is not None:
            with short_write(database) as tx:
                after = _send_some(Appender(tx, profile.name, provider), chat, after, isolate_users)
        progress("turns counted" if dry_run else "turns queued", counts["turns"])
    return counts


def _chats(database: Database, profile: str) -> Iterator[list[int]]:
    """A chat has a session for each user who spoke in it."""
    with scratch(_SCHEMA) as space:
        after = 0
        while True:
            with database.read() as tx:
                page = replays.sessions(tx, profile, after)
            if not page:
                break
            space.executemany("INSERT INTO sessions VALUES (?, ?, ?)", map(tuple, page))
            after = page[-1].id
        for (ids,) in space.execute(
            "SELECT GROUP_CONCAT(id) FROM sessions WHERE began IS NOT NULL "
            "GROUP BY name ORDER BY MIN(began), MIN(id)"
        ):
            yield sorted(map(int, ids.split(",")))


def _send_some(
    appender: Appender, chat: list[int], after: int, isolate_users: bool | None
) -> int | None:
    """Returns where to go on, or None once each of the chat's sessions has its end."""
    tx, provider = appender.tx, appender.provider
    events = replays.lacking(tx, provider, chat, after, EVENTS_PER_COMMIT)
    for event in events:
        kind = Kind(event.kind)
        if kind is Kind.TURN or replays.unended(tx, provider, STREAM, event.session_id, event.id):
            stored = decode_origin(event.origin)
            origin = audiences.scope_stored(tx, event.id, stored, provider, isolate_users)
            appender.send(event.id, kind, origin, stream=STREAM)
    if len(events) == EVENTS_PER_COMMIT:
        return int(events[-1].id)
    for session in chat:
        if turn := replays.unended(tx, provider, STREAM, session):
            appender.at = turn.created_at
            origin = replace(decode_origin(turn.origin), author=None)
            appender.append(origin, SessionEnd(), session_id=session, stream=STREAM)
    return None
