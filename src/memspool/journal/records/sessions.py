"""Keeps each session: its turns, what has been seen of its transcript, and when it must end."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from sqlalchemy import Row, bindparam, func, select, update

from memspool.config.settings import Settings
from memspool.errors import UnreadableEvent
from memspool.events import Kind, Origin, PreCompress, SessionEnd, Turn, decode_origin, encode
from memspool.journal.db.database import NOW, Transaction, upsert
from memspool.journal.records import tombstones, transcripts
from memspool.journal.records.events import Appender
from memspool.journal.schema import EVENTS, JOBS, SESSIONS, STREAMS
from memspool.journal.search import mentions, passages
from memspool.journal.search.passages import Passage

log = logging.getLogger(__name__)

_UNREADABLE_RETRY_SECONDS = 3600
# Some hosts report a session's end before its last turn. Such a turn should not wait for the whole
# idle limit to get an end of its own.
_REOPENED_IDLE_SECONDS = 10

_Stored = Row[int, str, str, int, bool, str | None]
_STORED = SESSIONS.c["id", "provider", "origin", "uncommitted", "ended", "ahead"]
_OPEN = SESSIONS.c.close_at.is_not(None)

_ENSURE = (
    upsert(SESSIONS)
    .on_conflict_do_update(
        index_elements=["profile", "user_id", "name"], set_={"turns": SESSIONS.c.turns}
    )
    .returning(*_STORED)
)
_FIND = select(SESSIONS.c.turns, SESSIONS.c.ahead).filter_by(
    profile=bindparam("profile"), user_id=bindparam("user"), name=bindparam("name")
)
_OF_PROFILE = SESSIONS.c.profile == bindparam("profile")
_NEXT_CLOSE = select(func.min(SESSIONS.c.close_at)).where(_OF_PROFILE, _OPEN)
_HAS_KEY = select(EVENTS.c.id).filter_by(session_id=bindparam("id"), caller_key=bindparam("key"))
_LAST_EVENT = select(func.coalesce(func.max(EVENTS.c.id), 0)).filter_by(session_id=SESSIONS.c.id)
_UPDATE = update(SESSIONS).filter_by(id=bindparam("session"))
_COUNT_TURN = _UPDATE.values(turns=SESSIONS.c.turns + 1)
_CLOSE = _UPDATE.values(uncommitted=0, close_at=None)
# From then on, recall may show the session its own earlier turns.
_LEAVE_CONTEXT = _UPDATE.values(context_from=_LAST_EVENT.scalar_subquery())


@dataclass(frozen=True)
class UnconfirmedTurn:
    """A turn taken from a transcript, whose own `sync_turn` may be yet to come."""

    event_id: int
    digests: list[str]
    author: str | None


class SessionWriter:
    """Adds turns, checkpoints and ends to one session, within the appender's transaction."""

    def __init__(self, appender: Appender, origin: Origin, settings: Settings) -> None:
        self._appender, self._settings = appender, settings
        self._tx, self._profile = tx, profile = appender.tx, appender.profile
        self._origin = origin = tombstones.cleared(tx, profile, origin)
        self._chat = tx, profile, origin.session_id
        row = ensure(tx, profile, appender.provider, origin)
        self._id, provider, _, self._uncommitted, self._ended, ahead = row
        self.ahead = _unconfirmed(ahead)
        if provider != appender.provider and self._uncommitted:
            _close(appender, row, SessionEnd("ended"))  # the former provider is owed its end
            self._uncommitted = 0

    @cached_property
    def _forgotten(self) -> mentions.Forgotten:
        return mentions.take(self._tx, self._profile, self._origin)

    def add_turn(
        self, turn: Turn, excerpts: Sequence[Passage], author: str | None, key: str | None = None
    ) -> int:
        """Append a turn, restart the session's idle time, and return the event's id."""
        if (kept := self._forgotten.removed_from(turn)) is not turn:
            turn, excerpts = kept, passages.of_turn(kept, author)
        origin = replace(self._origin, author=author) if author else self._origin
        added = self._appender.append(origin, turn, session_id=self._id, key=key, excerpts=excerpts)
        self._uncommitted += 1
        idle = self._settings.session_idle_seconds
        self._tx.execute(
            _COUNT_TURN,
            session=self._id,
            uncommitted=self._uncommitted,
            origin=encode(self._origin),
            provider=self._appender.provider,
            close_at=self._tx.now + (min(idle, _REOPENED_IDLE_SECONDS) if self._ended else idle),
        )
        if self._uncommitted >= self._settings.commit_turns:
            self.end(SessionEnd("interval"))
        return added.event_id

    def add_checkpoint(self) -> None:
        """Mark a compression, if there has been a turn since the last."""
        kinds = select(EVENTS.c.kind).filter_by(session_id=self._id).order_by(EVENTS.c.id.desc())
        if self._tx.execute(kinds.where(EVENTS.c.kind != Kind.END).limit(1)).scalar() == Kind.TURN:
            self._appender.append(self._origin, PreCompress(), session_id=self._id)
        self._tx.execute(_LEAVE_CONTEXT, session=self._id)

    def end(self, end: SessionEnd) -> None:
        """Commit the turns since the last end. With none, there is nothing to send."""
        if self._uncommitted:
            self._appender.append(self._origin, end, session_id=self._id)
        self._uncommitted, self._ended = 0, end.reason == "ended"
        self._tx.execute(_CLOSE, session=self._id, ended=self._ended)
        if self._ended:
            self._tx.execute(_LEAVE_CONTEXT, session=self._id)

    def has_key(self, key: str) -> bool:
        """Say whether a turn with this key is stored, or was forgotten or pruned."""
        stored = self._tx.execute(_HAS_KEY, id=self._id, key=key).scalar()
        return bool(stored) or tombstones.has_key(self._tx, self._profile, self._origin, key)

    def assign_key(self, event_id: int, key: str | None) -> None:
        """Give the caller's key to a turn that a transcript brought first."""
        self._tx.execute(update(EVENTS).filter_by(id=event_id), caller_key=key)

    def set_ahead(self, ahead: list[UnconfirmedTurn]) -> None:
        """Replace the list of turns that await their `sync_turn`."""
        if ahead != self.ahead:
            self.ahead = ahead
            self._tx.execute(_UPDATE, session=self._id, ahead=json.dumps(ahead, default=vars))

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


def ensure(tx: Transaction, profile: str, provider: str, origin: Origin) -> _Stored:
    """Return the session's row, whose first column is its `id`. Create it if it is new."""
    key = {"profile": profile, "user_id": origin.user, "name": origin.session_id}
    return tx.execute(_ENSURE, **key, provider=provider, origin=encode(origin)).one()


def has_turns(tx: Transaction, profile: str, origin: Origin) -> bool:
    """Say whether this user's session has recorded a turn."""
    found = tx.execute(_FIND, profile=profile, user=origin.user, name=origin.session_id)
    return bool(found.scalar())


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


def close_idle(appender: Appender, *, reopened_too: bool = False) -> None:
    """End each idle session and, with `reopened_too`, each that a late turn has reopened."""
    tx, due = appender.tx, (SESSIONS.c.close_at <= NOW) | (SESSIONS.c.ended & reopened_too)
    closing = update(SESSIONS).filter_by(profile=appender.profile).where(_OPEN, due)
    for row in tx.execute(closing.returning(*_STORED), close_at=None).all():
        try:
            _close(appender, row, SessionEnd("idle"))
        except UnreadableEvent as error:  # it must not keep the other sessions from their ends
            log.error("Session %d cannot be ended yet, as %s", row.id, error)
            tx.execute(_UPDATE, session=row.id, close_at=tx.now + _UNREADABLE_RETRY_SECONDS)


def _close(appender: Appender, row: _Stored, end: SessionEnd) -> None:
    """Queue an end behind the session's last turn, whichever provider is active by now."""
    used = select(STREAMS.c.name).join_from(EVENTS, JOBS).join(STREAMS)
    used = used.where(EVENTS.c.session_id == row.id, STREAMS.c.provider == row.provider)
    stream = appender.tx.execute(used.order_by(EVENTS.c.id.desc()).limit(1)).scalar()
    to_its_provider = replace(appender, provider=row.provider)
    to_its_provider.append(decode_origin(row.origin), end, session_id=row.id, stream=stream)
    appender.tx.execute(_CLOSE, session=row.id, ended=False)


def _unconfirmed(stored: str | None) -> list[UnconfirmedTurn]:
    return [UnconfirmedTurn(**fields) for fields in json.loads(stored)] if stored else []
