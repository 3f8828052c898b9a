"""Takes over the turns that Hermes's own RetainDB adapter has left unsent in its queue.

A row is journaled under a key of its own, and only then deleted, so a run may stop anywhere.
"""

import json
import logging
import sqlite3
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from memspool.config.profile import Profile
from memspool.errors import InvalidInput
from memspool.events import Kind, Message, Origin, SessionEnd, Turn
from memspool.history.importing import fields, state_db
from memspool.history.importing.fields import Chat
from memspool.history.importing.hermes_messages import conversation
from memspool.history.importing.state_db import as_text
from memspool.ingest import arguments
from memspool.ingest.cleaning import Cleaner
from memspool.ingest.messages import read
from memspool.ingest.runtime import Runtime
from memspool.ingest.transcript import digest
from memspool.journal.records import events, tombstones
from memspool.journal.records.events import Appender
from memspool.journal.records.sessions import SessionWriter
from memspool.journal.search import passages
from memspool.journal.search.passages import Passage
from memspool.providers.retaindb import RetainDB
from memspool.providers.retaindb.settings import ANONYMOUS, load_settings

log = logging.getLogger(__name__)

_KEY = "retaindb-queue:"
_QUEUE = "retaindb_queue.db"
_COLUMNS = ("id", "user_id", "session_id", "messages_json", "created_at")
_ROWS = f"SELECT {', '.join(_COLUMNS)} FROM pending WHERE id > ? ORDER BY id LIMIT ?"
_PAGE = 50
_TIMEOUT_SECONDS = 5
# A row is dated at its turn's end, and a transcript's copy perhaps at its start.
_SAME_TURN_BEFORE, _SAME_TURN_AFTER = 3600, 60


@dataclass(frozen=True)
class QueuedTurn:
    """A row of the queue, converted to what the plugin would have journaled."""

    row_id: int
    at: float
    origin: Origin
    turn: Turn
    excerpts: list[Passage]

    @property
    def key(self) -> str:
        """The turn's key, which includes its time because a new file numbers rows from 1 again."""
        return f"{_KEY}{self.row_id}:{self.at}"


def _read_row(values: Sequence[Any], cleaner: Cleaner, origins: dict[str, Origin]) -> QueuedTurn:
    row = as_text(dict(zip(_COLUMNS, values, strict=True)))
    row_id, user, session, messages, time = row.values()
    try:
        given, when = json.loads(messages), datetime.fromisoformat(time)
    except (TypeError, ValueError, RecursionError):
        raise InvalidInput("its messages or its time cannot be read") from None
    if not (isinstance(given, list) and all(isinstance(each, dict) for each in given)):
        raise InvalidInput("its messages are no list of messages")
    for message in given:
        read(message)  # a row with a message that `conversation` would leave out has to stay
    turn = Turn(tuple(filter(None, map(cleaner.message, conversation(given)))))
    cleaner.check(turn)
    name = arguments.name(session or "unnamed", "its session")
    user_id = None if user == ANONYMOUS else arguments.optional_name(user, "its user")
    origin = replace(origins.get(name) or Origin(session_id=name), user_id=user_id)
    at = when.replace(tzinfo=when.tzinfo or UTC).timestamp()
    return QueuedTurn(row_id, at, origin, turn, passages.of_turn(turn, None))


def _origins_in(state: Path, cleaner: Cleaner) -> dict[str, Origin]:
    """Read each session's platform and session key, which the queue's rows lack."""
    origins = {}
    try:
        for item in state_db.items_in(state) if state.exists() else ():
            if not isinstance(item, Chat):
                break
            origin = fields.origin_in(item.fields, cleaner)
            origins[origin.session_id] = origin
    except InvalidInput as error:
        log.warning("Going by the queue alone, as %s cannot be read: %s", state, error)
    return origins


def take_over(home: Path) -> list[str]:
    """Move the queue's rows to the journal, and return a report. Rows that fail stay behind."""
    path = home / _QUEUE
    if not path.exists():
        return []
    taken: list[int] = []
    refused = Counter[str]()
    try:
        with closing(sqlite3.connect(path, timeout=_TIMEOUT_SECONDS)) as queue:
            queue.text_factory = bytes
            if not (waiting := _count(queue)):
                return []
            if Profile.load(home).settings.provider != RetainDB.name:
                return [f"Turns left in {path}, as RetainDB is not the provider: {waiting}."]
            with closing(Runtime(home)) as runtime:
                _move(queue, runtime, taken, refused)
        trouble = []
    except sqlite3.Error as error:
        trouble = [f"{path} could not be taken over ({error}); fix that and install again."]
    done = [f"Unsent turns taken over from {path}: {len(taken)}."] if taken else []
    return [*done, *(f"Rows left in {path}: {n} ({why})." for why, n in refused.items()), *trouble]


def unused_answer(profile: Profile) -> list[str]:
    """Return a note for the user if Hermes's set-up was given a project that it never used."""
    if profile.settings.provider != RetainDB.name:
        return []
    settings = load_settings(profile.files)
    note = (
        f"Hermes ignored memory.retaindb.project, so the memories are in {settings.project!r}, and "
        "new ones join them. To change that, run `memspool setup retaindb`."
    )
    return [note] if settings.unused_project else []


def _count(queue: sqlite3.Connection) -> int:
    if not queue.execute("SELECT 1 FROM sqlite_master WHERE name = 'pending'").fetchone():
        return 0
    return int(queue.execute("SELECT COUNT(*) FROM pending").fetchone()[0])


def _move(
    queue: sqlite3.Connection, runtime: Runtime, taken: list[int], refused: Counter[str]
) -> None:
    queue.execute("PRAGMA secure_delete = ON")  # the rows hold what the cleaner takes out
    origins = _origins_in(runtime.profile.home / "state.db", runtime.cleaner)
    last = 0
    matched: set[int] = set()
    while True:
        with queue:
            queue.execute("BEGIN IMMEDIATE")  # nothing is journaled that could not be deleted
            if not (page := queue.execute(_ROWS, [last, _PAGE]).fetchall()):
                return
            last, rows = page[-1][0], []
            for values in page:
                try:
                    rows.append(_read_row(values, runtime.cleaner, origins))
                except InvalidInput as error:
                    refused[str(error)] += 1
            _journal(runtime, [row for row in rows if row.turn.messages], matched)
            queue.executemany("DELETE FROM pending WHERE id = ?", [[row.row_id] for row in rows])
        taken += [row.row_id for row in rows]


def _journal(runtime: Runtime, rows: Sequence[QueuedTurn], matched: set[int]) -> None:
    settings = runtime.profile.settings
    with runtime.appending() as live:
        latest: dict[tuple[str, str], QueuedTurn] = {}
        for row in rows:
            appender = replace(live, at=row.at, background=True)
            erased = tombstones.has(live.tx, live.profile, row.origin, row.turn, at=row.at)
            if erased or _send_copy(appender, row, matched):
                continue
            session = SessionWriter(appender, row.origin, settings)
            session.add_turn(row.turn, row.excerpts, None, row.key)
            session.extend_seen([digest(message) for message in row.turn.messages])
            latest[row.origin.session_id, row.origin.user] = row
        for row in latest.values():
            appender = replace(live, at=row.at, background=True)
            SessionWriter(appender, row.origin, settings).end(SessionEnd())


def _send_copy(appender: Appender, row: QueuedTurn, matched: set[int]) -> bool:
    """Send the copy of this turn from an earlier run or an import. Return whether there is one."""
    span = row.at - _SAME_TURN_BEFORE, row.at + _SAME_TURN_AFTER
    near = events.turns_between(
        appender.tx, appender.profile, appender.provider, row.origin.session_id, *span
    )
    if any(kept.key == row.key for kept in near):
        return True
    copies = [
        kept
        for kept in near
        if kept.event_id not in matched
        and not (kept.key or "").startswith(_KEY)
        and _sides(kept.turn.dialogue) == _sides(row.turn.dialogue)
    ]
    if not copies:
        return False
    copy = min(copies, key=lambda kept: abs(kept.created_at - row.at))
    matched.add(copy.event_id)
    if not copy.queued:
        appender.send(copy.event_id, Kind.TURN, copy.origin)
    return True


def _sides(dialogue: Sequence[Message]) -> list[str]:
    """Digest the user's words and the last reply, which is all that Hermes queues."""
    return [digest(message) for message in (*dialogue[:1], *dialogue[-1:])]
