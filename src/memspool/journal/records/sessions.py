"""Sessions: their turns, what the journal has seen of their transcripts, and their ends."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from memspool.config.settings import Settings
from memspool.errors import UnreadableEvent
from memspool.events import Kind, Origin, PreCompress, SessionEnd, Turn, decode_origin, encode
from memspool.journal.db.database import Row, Transaction
from memspool.journal.records import tombstones, transcripts
from memspool.journal.records.events import Appender
from memspool.journal.search.passages import Passage

log = logging.getLogger(__name__)

_UNREADABLE_RETRY_SECONDS = 3600
# Some hosts report a session's end before its last turn. Such a turn should not wait for the whole
# idle limit to get an end of its own.
_REOPENED_IDLE_SECONDS = 10

_COLUMNS = "id, provider, origin, turns, uncommitted, ended, ahead"
_OF_USER = "profile = :profile AND user_id = :user AND name = :name"


@dataclass(frozen=True)
class UnconfirmedTurn:
    """A turn taken from a transcript, whose own `sync_turn` may be yet to come."""

    event_id: int
    digests: list[str]
    author: str | None


class SessionWriter:
    """One session, locked for the length of the appender's transaction."""

    def __init__(self, appender: Appender, origin: Origin, settings: Settings) -> None:
        self._appender = appender
        self._tx = tx = appender.tx
        self._origin = origin = tombstones.cleared(tx, appender.profile, origin)
        self._settings = settings
        self._chat = tx, appender.profile, origin.session_id
        row = ensure(tx, appender.profile, appender.provider, origin)
        self._id: int = row.id
        self._uncommitted: int = row.uncommitted
        self._ended = bool(row.ended)
        self.ahead = _ahead(row.ahead)
        if row.provider != appender.provider and row.uncommitted:
            _close(appender, row, SessionEnd("ended"))  # the former provider is owed its end
            self._uncommitted = 0

    def has_key(self, key: str) -> bool:
        sql = "SELECT 1 FROM events WHERE session_id = :id AND caller_key = :key"
        known = self._tx.value(sql, id=self._id, key=key)
        return bool(known) or tombstones.has_key(
            self._tx, self._appender.profile, self._origin, key
        )

    def is_forgotten(self, turn: Turn) -> bool:
        return tombstones.has_just_lost(self._tx, self._appender.profile, self._origin, turn)

    def assign_key(self, event_id: int, key: str | None) -> None:
        self._tx.run("UPDATE events SET caller_key = :key WHERE id = :id", id=event_id, key=key)

    def add_turn(
        self, turn: Turn, excerpts: Sequence[Passage], author: str | None, key: str | None = None
    ) -> int:
        origin = replace(self._origin, author=author) if author else self._origin
        appended = self._appender.append(
            origin, turn, session_id=self._id, key=key, excerpts=excerpts
        )
        self._uncommitted += 1
        idle = self._settings.session_idle_seconds
        self._tx.run(
            "UPDATE sessions SET turns = turns + 1, uncommitted = :uncommitted, origin = :origin, "
            "provider = :provider, close_at = :now + :idle WHERE id = :id",
            id=self._id,
            uncommitted=self._uncommitted,
            origin=encode(self._origin),
            provider=self._appender.provider,
            idle=min(idle, _REOPENED_IDLE_SECONDS) if self._ended else idle,
        )
        if self._uncommitted >= self._settings.commit_turns:
            self.end(SessionEnd("interval"))
        return appended.event_id

    def add_checkpoint(self) -> None:
        """Mark a compression, if there has been a turn since the last."""
        latest = self._tx.value(
            "SELECT kind FROM events WHERE session_id = :id AND kind <> 'session_end' "
            "ORDER BY id DESC LIMIT 1",
            id=self._id,
        )
        if latest == Kind.TURN:
            self._appender.append(self._origin, PreCompress(), session_id=self._id)
        self._leave_context()

    def end(self, end: SessionEnd) -> None:
        """Commit the turns since the last end. With none, there is nothing to send."""
        if self._uncommitted:
            self._appender.append(self._origin, end, session_id=self._id)
        self._uncommitted = 0
        self._ended = end.reason == "ended"
        _mark_closed(self._tx, self._id, ended=self._ended)
        if self._ended:
            self._leave_context()

    def _leave_context(self) -> None:
        """From here on, recall may show the session its own earlier turns."""
        self._tx.run(
            "UPDATE sessions SET context_from = "
            "(SELECT COALESCE(MAX(id), 0) FROM events WHERE session_id = :id) WHERE id = :id",
            id=self._id,
        )

    def set_ahead(self, ahead: list[UnconfirmedTurn]) -> None:
        if ahead != self.ahead:
            self.ahead = ahead
            sql = "UPDATE sessions SET ahead = :ahead WHERE id = :id"
            self._tx.run(sql, id=self._id, ahead=json.dumps(ahead, default=vars))

    def seen(self) -> list[str]:
        return transcripts.whole(*self._chat)

    def inherit(self, parents: Sequence[str]) -> None:
        """A branch starts with a transcript journaled under another name, perhaps in mid-turn."""
        tx, profile = self._tx, self._appender.profile
        if transcripts.version(*self._chat):
            return
        for name in parents:
            if digests := transcripts.whole(tx, profile, name):
                self.extend_seen(digests)
                sql = f"SELECT ahead FROM sessions WHERE {_OF_USER}"
                ahead = tx.value(sql, profile=profile, user=self._origin.user, name=name)
                self.set_ahead(_ahead(ahead)[-1:])
                return

    def extend_seen(self, digests: Sequence[str]) -> None:
        transcripts.insert(*self._chat, digests)

    def replace_seen(self, digests: Sequence[str]) -> None:
        transcripts.replace(*self._chat, digests)


def ensure(tx: Transaction, profile: str, provider: str, origin: Origin) -> Row:
    """The session's row, which is made if it is new."""
    return tx.one(
        f"""
        INSERT INTO sessions (profile, user_id, name, provider, origin)
        VALUES (:profile, :user, :name, :provider, :origin)
        ON CONFLICT (profile, user_id, name) DO UPDATE SET turns = sessions.turns
        RETURNING {_COLUMNS}
        """,
        profile=profile,
        user=origin.user,
        name=origin.session_id,
        provider=provider,
        origin=encode(origin),
    )


def _ahead(stored: str | None) -> list[UnconfirmedTurn]:
    return [UnconfirmedTurn(**fields) for fields in json.loads(stored or "[]")]


def has_turns(tx: Transaction, profile: str, origin: Origin) -> bool:
    sql = f"SELECT turns FROM sessions WHERE {_OF_USER}"
    return bool(tx.value(sql, profile=profile, user=origin.user, name=origin.session_id))


def resume(tx: Transaction, profile: str, name: str) -> None:
    """An agent has the session's turns since its last compression before its eyes again."""
    tx.run(
        "UPDATE sessions SET ended = (ended AND close_at IS NOT NULL), context_from = "
        "(SELECT COALESCE(MAX(id), 0) FROM events WHERE session_id = sessions.id "
        "AND kind = 'pre_compress') WHERE profile = :profile AND name = :name",
        profile=profile,
        name=name,
    )


def expire_all(tx: Transaction, profile: str) -> None:
    """Make every open session idle."""
    sql = "UPDATE sessions SET close_at = :now WHERE profile = :profile AND close_at IS NOT NULL"
    tx.run(sql, profile=profile)


def next_close(tx: Transaction, profile: str) -> float | None:
    """When the first open session turns idle, or None if none is open."""
    sql = "SELECT MIN(close_at) FROM sessions WHERE close_at IS NOT NULL AND profile = :profile"
    when: float | None = tx.value(sql, profile=profile)
    return when


def reopen(tx: Transaction, session_id: int) -> None:
    """A turn is arriving late, and must be followed by an end like any other."""
    tx.run(
        "UPDATE sessions SET uncommitted = uncommitted + 1, ended = (ended OR close_at IS NULL), "
        "close_at = COALESCE(close_at, :now + :idle) WHERE id = :id",
        id=session_id,
        idle=_REOPENED_IDLE_SECONDS,
    )


def close_idle(appender: Appender, *, reopened_too: bool = False) -> None:
    rows = appender.tx.rows(
        f"""
        UPDATE sessions SET close_at = NULL
        WHERE profile = :profile AND close_at IS NOT NULL
            AND (close_at <= :now OR (ended AND :reopened_too))
        RETURNING {_COLUMNS}
        """,
        profile=appender.profile,
        reopened_too=reopened_too,
    )
    for row in rows:
        try:
            _close(appender, row, SessionEnd("idle"))
        except UnreadableEvent as error:  # it must not keep the other sessions from their ends
            log.error("Session %d cannot be ended yet, as %s", row.id, error)
            sql = "UPDATE sessions SET close_at = :now + :seconds WHERE id = :id"
            appender.tx.run(sql, id=row.id, seconds=_UNREADABLE_RETRY_SECONDS)


def _close(appender: Appender, row: Row, end: SessionEnd) -> None:
    """The end follows the session's last turn, whichever provider is active by now."""
    stream = appender.tx.value(
        """
        SELECT s.name FROM events e
        JOIN deliveries d ON d.event_id = e.id JOIN streams s ON s.id = d.stream_id
        WHERE e.session_id = :id AND s.provider = :provider ORDER BY e.id DESC LIMIT 1
        """,
        id=row.id,
        provider=row.provider,
    )
    to_its_provider = replace(appender, provider=row.provider)
    to_its_provider.append(decode_origin(row.origin), end, session_id=row.id, stream=stream)
    _mark_closed(appender.tx, row.id, ended=False)


def _mark_closed(tx: Transaction, session_id: int, *, ended: bool) -> None:
    sql = "UPDATE sessions SET uncommitted = 0, close_at = NULL, ended = :ended WHERE id = :id"
    tx.run(sql, id=session_id, ended=ended)


def turn_to(tx: Transaction, session_id: int, provider: str) -> None:
    """A closed session's next end is for this provider, whichever had its last turn."""
    sql = "UPDATE sessions SET provider = :provider WHERE id = :id AND uncommitted = 0"
    tx.run(sql, id=session_id, provider=provider)
