"""Erases the sessions that the user has deleted in Hermes, which tells no plugin of it.

A list of the sessions last seen in `state.db` is kept in the home, as that file belongs to one home
while a journal may serve many. A session that has left the file was deleted, unless the whole file
was replaced or Hermes may have pruned the session for its age. An erasure cannot be undone, so a
doubtful case is kept.
"""

import json
import logging
import math
import sqlite3
import time
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

from memspool.config.editing import write_atomically
from memspool.config.profile import state_dir
from memspool.history.forget import forget
from memspool.history.importing.state_db import connect
from memspool.ingest.runtime import Runtime

log = logging.getLogger(__name__)

_YOUNGEST_PRUNED_SECONDS = 86400

_SUMMARY = "SELECT COUNT(*), TOTAL(started_at) FROM sessions"
_ALL = "SELECT id FROM sessions"
_WITH_MESSAGES = """
    SELECT id, source, started_at FROM sessions s
    WHERE source != 'cron' AND EXISTS (SELECT 1 FROM messages WHERE session_id = s.id)
"""
_OLDEST_PRUNABLE = """
    SELECT source, MIN(started_at) FROM sessions
    WHERE ended_at <= ? AND NOT archived GROUP BY source
"""
_MESSAGES_EVER = "SELECT COALESCE(MAX(seq), 0) FROM sqlite_sequence WHERE name = 'messages'"
_DATE_UP_TO = "SELECT timestamp FROM messages WHERE id <= ? ORDER BY id DESC LIMIT 1"

_summaries: dict[Path, tuple[object, set[str]]] = {}
"""For each home, the result of `_SUMMARY` at this process's last look, and the sessions listed."""


@dataclass(frozen=True)
class _Listing:
    """What `state.db` held at one moment."""

    at: float
    messages_ever: int
    """The highest id that a message has had. It never falls, whatever is deleted."""
    sessions: dict[str, tuple[str, float]]
    """The source and the start of each session, by its id."""


def erase_deleted(runtime: Runtime, including: str | None = None) -> None:
    """Erase what has been deleted since the last call. It is cheap if no session came or went.

    `including` names a session that has just got messages, and so has to be on the list.
    """
    home = runtime.profile.home
    path, list_file = home / "state.db", state_dir(home) / "hermes-sessions.json"
    if not path.exists():
        return
    try:
        with closing(connect(path, timeout=1)) as state:
            state.execute("BEGIN")
            summary = state.execute(_SUMMARY).fetchone()
            last_summary, listed = _summaries.get(home, (None, set()))
            if summary == last_summary and (including is None or including in listed):
                return
            before, now = _read(list_file), _list(state)
            deleted = _deleted(state, before) if before else []
    except sqlite3.Error as error:
        log.warning("Sessions deleted in Hermes are kept, as %s cannot be read: %s", path, error)
        return
    for session in deleted:
        forget(runtime, session=session, quick=True)
    if before is None or before.sessions.keys() != now.sessions.keys():
        write_atomically(list_file, json.dumps(asdict(now)))
    _summaries[home] = summary, set(now.sessions)


def _list(state: sqlite3.Connection) -> _Listing:
    sessions = {name: (source, start) for name, source, start in state.execute(_WITH_MESSAGES)}
    return _Listing(time.time(), state.execute(_MESSAGES_EVER).fetchone()[0], sessions)


def _read(path: Path) -> _Listing | None:
    try:
        return _Listing(**json.loads(path.read_bytes()))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError):
        log.warning("Starting a new list of Hermes's sessions, as %s is damaged", path)
        return None


def _deleted(state: sqlite3.Connection, before: _Listing) -> list[str]:
    gone = before.sessions.keys() - {name for (name,) in state.execute(_ALL)}
    if not gone or _was_replaced(state, before):
        return []
    # Pruning takes every ended session up to some age, so it leaves no older one behind.
    oldest = dict(state.execute(_OLDEST_PRUNABLE, [before.at]).fetchall())
    doubtful = {
        name: start
        for name, (source, start) in before.sessions.items()
        if name in gone and start <= oldest.get(source, math.inf)
    }
    if any(time.time() - start > _YOUNGEST_PRUNED_SECONDS for start in doubtful.values()):
        gone -= doubtful.keys()
    return sorted(gone)


def _was_replaced(state: sqlite3.Connection, before: _Listing) -> bool:
    """Say whether this is a new file or an earlier copy, which hands out the same ids again."""
    [ever] = state.execute(_MESSAGES_EVER).fetchone()
    [dated] = state.execute(_DATE_UP_TO, [before.messages_ever]).fetchone() or [0]
    return bool(ever < before.messages_ever or dated > before.at)
