"""Keeps each session: its turns, what has been seen of its transcript, and when it must end."""

import json
import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from sqlalchemy import bindparam, func, select, update

from memspool.errors import UnreadableEvent
from memspool.events import Kind, Origin, PreCompress, SessionEnd, Turn, decode_origin, encode
from memspool.journal.db.database import NOW, Transaction, upsert
from memspool.journal.records import tombstones, transcripts
from memspool.journal.records.events import Appender
from memspool.journal.schema import EVENTS, JOBS, SESSIONS, STREAMS
from memspool.journal.search import mentions
from memspool.journal.search.passages import Passage

log = logging.getLogger(__name__)

ERASED = 0
"""Stands for the id of a turn that was forgotten or pruned."""

_UNREADABLE_RETRY_SECONDS = 3600
# Some hosts report a session's end before its last turn. Such a turn should not wait for the whole
# idle limit to get an end of its own.
_REOPENED_IDLE_SECONDS = 10

_STORED = SESSIONS.c[
    "id", "provider", "origin", "turns", "uncommitted", "ended", "close_at", "ahead"
]
_OPEN = SESSIONS.c.close_at.is_not(None)

_CREATE = upsert(SESSIONS).inline().on_conflict_do_nothing()
_NAMED = (
    select(SESSIONS.c.user_id, SESSIONS.c.name, *_STORED)
    .filter_by(profile=bindparam("profile"))
    .where(SESSIONS.c.name.in_(bindparam("names", expanding=True)))
    .where(SESSIONS.c.user_id.in_(bindparam("users", expanding=True)))
)
_KEYED = select(EVENTS.c.session_id, EVENTS.c.caller_key, EVENTS.c.id).where(
    EVENTS.c.session_id.in_(bindparam("sessions", expanding=True)),
    EVENTS.c.caller_key.in_(bindparam("keys", expanding=True)),
)
_FIND = select(SESSIONS.c.turns, SESSIONS.c.ahead).filter_by(
    profile=bindparam("profile"), user_id=bindparam("user"), name=bindparam("name")
)
_OF_PROFILE = SESSIONS.c.profile == bindparam("profile")
_NEXT_CLOSE = select(func.min(SESSIONS.c.close_at)).where(_OF_PROFILE, _OPEN)
_LAST_EVENT = select(func.coalesce(func.max(EVENTS.c.id), 0)).filter_by(session_id=SESSIONS.c.id)
_UPDATE = update(SESSIONS).filter_by(id=bindparam("session"))
_SAVE = update(SESSIONS).filter_by(id=bindparam("session"))
# From then on, recall may show the session its own earlier turns.
_LEAVE_CONTEXT = _UPDATE.values(context_from=_LAST_EVENT.scalar_subquery())


@dataclass(frozen=True)
class UnconfirmedTurn:
    """A turn taken from a transcript, whose own `sync_turn` may be yet to come."""

    event_id: int
    digests: list[str]
    author: str | None


class CommitSettings(Protocol):
    """The settings that say when a session is committed."""

    @property
    def session_idle_seconds(self) -> float: ...

    @property
    def commit_turns(self) -> int: ...


@dataclass
class StoredSession:
    """A session's row. `journal/schema.py` explains the fields."""

    id: int
    provider: str
    origin: str
    turns: int
    uncommitted: int
    ended: bool
    close_at: float | None
    ahead: str | None

    def save(self, tx: Transaction) -> None:
        """Store it as it is now."""
        columns = vars(self).copy()
        columns["session"] = columns.pop("id")
        tx.execute_later(_SAVE, columns, self.id)


class LoadedSessions:
    """The sessions of a batch of writes, fetched together. Those that are new are created."""

    def __init__(self, appender: Appender, origins: Collection[Origin]) -> None:
        self._tx, self._profile = tx, profile = appender.tx, appender.profile
        first = {(origin.user, origin.session_id): origin for origin in [*origins][::-1]}
        for (user, name), origin in reversed(first.items()):
            stored = encode(appender.without_forgotten_title(origin))
            key = {"profile": profile, "user_id": user, "name": name}
            tx.execute_later(_CREATE, {**key, "provider": appender.provider, "origin": stored})
        users, names = (list(set(column)) for column in zip(*first, strict=True))
        rows = tx.execute(_NAMED, profile=profile, users=users, names=names)
        self._rows = {(user, name): StoredSession(*stored) for user, name, *stored in rows}
        self._keys: dict[tuple[int, str], int | None] = {}
        self._any_forgotten: bool | None = None

    def of(self, origin: Origin) -> StoredSession:
        """Return one of the sessions."""
        return self._rows[origin.user, origin.session_id]

    def look_up_keys(self, keys: Collection[tuple[Origin, str]]) -> None:
        """Find out which of these callers' keys have been used."""
        marks = {(self.of(origin).id, key): tombstones.of_key(origin, key) for origin, key in keys}
        if not marks:
            return
        sessions, names = (list(set(column)) for column in zip(*marks, strict=True))
        found = self._tx.execute(_KEYED, sessions=sessions, keys=names)
        stored = {(session, key): event_id for session, key, event_id in found}
        erased = tombstones.find(self._tx, self._profile, list(marks.values()))
        for key, mark in marks.items():
            self._keys[key] = stored.get(key, ERASED if mark in erased else None)

    def event_with_key(self, origin: Origin, key: str) -> int | None:
        """Return the id of the turn with this key, `ERASED` if it is gone, or else None."""
        if (self.of(origin).id, key) not in self._keys:
            self.look_up_keys([(origin, key)])
        return self._keys[self.of(origin).id, key]

    def note_key(self, origin: Origin, key: str | None, event_id: int) -> None:
        """Record that a turn now has this key."""
        if key is not None:
            self._keys[self.of(origin).id, key] = event_id

    def take_forgotten(self, origin: Origin) -> mentions.Forgotten:
        """Return the phrases that a session has had forgotten since its last turn."""
        if self._any_forgotten is None:
            self._any_forgotten = mentions.any_kept(self._tx, self._profile)
        if not self._any_forgotten:
            return mentions.Forgotten([])
        return mentions.take(self._tx, self._profile, origin)


class SessionWriter:
    """Adds turns, checkpoints and ends to one session, within the appender's transaction."""

    def __init__(
        self,
        appender: Appender,
        origin: Origin,
        limits: CommitSettings,
        loaded: LoadedSessions | None = None,
    ) -> None:
        self._appender, self._limits = appender, limits
        self._tx, self._profile = tx, profile = appender.tx, appender.profile
        self._origin = origin = appender.without_forgotten_title(origin)
        self._chat = tx, profile, origin.session_id
        self._loaded = loaded or LoadedSessions(appender, [origin])
        self._row = row = self._loaded.of(origin)
        self._forgotten: mentions.Forgotten | None = None
        self.ahead = _unconfirmed(row.ahead)
        if row.provider != appender.provider and row.uncommitted:
            _close(appender, row, SessionEnd("ended"))  # the former provider is owed its end

    def add_turn(
        self,
        turn: Turn,
        excerpts: Sequence[Passage] | None,
        author: str | None,
        key: str | None = None,
    ) -> int:
        """Append a turn, restart the session's idle time, and return the event's id.

        With None for `excerpts`, it is indexed later.
        """
        self._forgotten = self._forgotten or self._loaded.take_forgotten(self._origin)
        if (kept := self._forgotten.removed_from(turn)) is not turn:
            turn, excerpts = kept, None
        row, idle = self._row, self._limits.session_idle_seconds
        origin = replace(self._origin, author=author) if author else self._origin
        added = self._appender.append(origin, turn, session_id=row.id, key=key, excerpts=excerpts)
        self._loaded.note_key(self._origin, key, added.event_id)
        row.turns += 1
        row.uncommitted += 1
        row.origin, row.provider = _updated(row.origin, self._origin), self._appender.provider
        idle = min(idle, _REOPENED_IDLE_SECONDS) if row.ended else idle
        row.close_at = self._appender.waiting_since + idle
        row.save(self._tx)
        if row.uncommitted >= self._limits.commit_turns:
            self.end(SessionEnd("interval"))
        return added.event_id

    def add_checkpoint(self) -> None:
        """Mark a compression, if there has been a turn since the last."""
        session_id = self._row.id
        kinds = select(EVENTS.c.kind).filter_by(session_id=session_id).order_by(EVENTS.c.id.desc())
        if self._tx.execute(kinds.where(EVENTS.c.kind != Kind.END).limit(1)).scalar() == Kind.TURN:
            self._appender.append(self._origin, PreCompress(), session_id=session_id)
        self._tx.execute(_LEAVE_CONTEXT, session=session_id)

    def end(self, end: SessionEnd) -> None:
        """Commit the turns since the last end. With none, there is nothing to send."""
        row = self._row
        if row.uncommitted:
            self._appender.append(self._origin, end, session_id=row.id)
        row.uncommitted, row.close_at, row.ended = 0, None, end.reason == "ended"
        row.save(self._tx)
        if row.ended:
            self._tx.execute(_LEAVE_CONTEXT, session=row.id)

    def event_with_key(self, key: str) -> int | None:
        """Return the id of the turn with this key, `ERASED` if it is gone, or else None."""
        return self._loaded.event_with_key(self._origin, key)

    def has_key(self, key: str) -> bool:
        """Say whether a turn with this key is stored, or was forgotten or pruned."""
        return self.event_with_key(key) is not None

    def assign_key(self, event_id: int, key: str | None) -> None:
        """Give the caller's key to a turn that a transcript brought first."""
        self._tx.execute(update(EVENTS).filter_by(id=event_id), caller_key=key)
        self._loaded.note_key(self._origin, key, event_id)

    def set_ahead(self, ahead: list[UnconfirmedTurn]) -> None:
        """Replace the list of turns that await their `sync_turn`."""
        if ahead != self.ahead:
            self.ahead, self._row.ahead = ahead, json.dumps(ahead, default=vars) if ahead else None
            self._row.save(self._tx)

    def seen(self) -> list[str]:
        """Return the digest of each message of this chat that the journal has seen."""
        return transcripts.whole(*self._chat)

    def extend_seen(self, digests: Sequence[str]) -> None:
        """Add to the digests of the messages seen."""
        transcripts.insert(*self._chat, digests)

    def inherit(self, parents: Sequence[str]) -> None:
        """Start a new branch with its nearest parent's transcript, which may stop in mid-turn."""
        if not parents or transcripts.version(*self._chat):
            return
        for name in parents:
            if digests := transcripts.whole(self._tx, self._profile, name):
                self.extend_seen(digests)
                parent = {"profile": self._profile, "user": self._origin.user, "name": name}
                _, ahead = self._tx.execute(_FIND, **parent).first() or (0, None)
                self.set_ahead(_unconfirmed(ahead)[-1:])
                return


def ensure(tx: Transaction, profile: str, provider: str, origin: Origin) -> StoredSession:
    """Return a session, and create it if it is new."""
    return LoadedSessions(Appender(tx, profile, provider), [origin]).of(origin)


def resume(tx: Transaction, profile: str, name: str) -> None:
    """Note that an agent has the turns since the last compression in its context again."""
    compressed = _LAST_EVENT.filter_by(kind=Kind.PRE_COMPRESS).scalar_subquery()
    resumed = update(SESSIONS).filter_by(profile=profile, name=name)
    tx.execute(resumed.values(ended=SESSIONS.c.ended & _OPEN, context_from=compressed))


def reopen(tx: Transaction, session_id: int) -> None:
    """Open a session for a turn that arrives late, and must be followed by an end."""
    reopened = _UPDATE.values(
        uncommitted=SESSIONS.c.uncommitted + 1,
        ended=SESSIONS.c.ended | ~_OPEN,
        close_at=func.coalesce(SESSIONS.c.close_at, NOW + _REOPENED_IDLE_SECONDS),
    )
    tx.execute(reopened, session=session_id)


def turn_to(tx: Transaction, session_id: int, provider: str) -> None:
    """Direct a closed session's next end to this provider, whichever had its last turn."""
    tx.execute(_UPDATE.filter_by(uncommitted=0), session=session_id, provider=provider)


def expire_all(tx: Transaction, profile: str) -> None:
    """Make every open session idle."""
    tx.execute(update(SESSIONS).filter_by(profile=profile).where(_OPEN), close_at=tx.now)


def next_close(tx: Transaction, profile: str) -> float | None:
    """Return when the first open session turns idle, or None if none is open."""
    return tx.execute(_NEXT_CLOSE, profile=profile).scalar()


def close_idle(appender: Appender, *, reopened_too: bool = False, limit: int | None = None) -> None:
    """End idle sessions and, with `reopened_too`, those that a late turn has reopened."""
    tx, due = appender.tx, (SESSIONS.c.close_at <= NOW) | (SESSIONS.c.ended & reopened_too)
    closing = select(*_STORED).where(_OF_PROFILE, _OPEN, due).limit(limit)
    for row in [StoredSession(*each) for each in tx.execute(closing, profile=appender.profile)]:
        try:
            _close(appender, row, SessionEnd("idle"))
        except UnreadableEvent as error:  # it must not keep the other sessions from their ends
            log.error("Session %d cannot be ended yet, as %s", row.id, error)
            tx.execute(_UPDATE, session=row.id, close_at=tx.now + _UNREADABLE_RETRY_SECONDS)


def _close(appender: Appender, row: StoredSession, end: SessionEnd) -> None:
    """Queue an end behind the session's last turn, whichever provider is active by now."""
    used = select(STREAMS.c.name).join_from(EVENTS, JOBS).join(STREAMS)
    used = used.where(EVENTS.c.session_id == row.id, STREAMS.c.provider == row.provider)
    stream = appender.tx.execute(used.order_by(EVENTS.c.id.desc()).limit(1)).scalar()
    to_its_provider = replace(appender, provider=row.provider)
    to_its_provider.append(decode_origin(row.origin), end, session_id=row.id, stream=stream)
    row.uncommitted, row.close_at, row.ended = 0, None, False
    row.save(appender.tx)


def _updated(stored: str, origin: Origin) -> str:
    """Encode a session's latest origin. A turn that names no title leaves the title as it was."""
    encoded = encode(origin)
    if origin.title or encoded == stored:
        return encoded
    return encode(replace(origin, title=decode_origin(stored).title))


def _unconfirmed(stored: str | None) -> list[UnconfirmedTurn]:
    return [UnconfirmedTurn(**fields) for fields in json.loads(stored)] if stored else []
