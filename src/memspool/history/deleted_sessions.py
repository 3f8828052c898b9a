"""Erases the sessions that the user has deleted in Hermes, which tells no plugin of it.

A list of the sessions last seen in `state.db` is kept in the home, as that file belongs to one home
while a journal may serve many. A session that has left the file was deleted, unless the whole file
was replaced or Hermes pruned the session for its age. Pruning leaves no trace, so it is told by
which sessions went. An erasure cannot be undone, so a doubtful case is kept, and the user is told.
"""

import json
import logging
import math
import sqlite3
import time
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from memspool.config.editing import write_atomically
from memspool.config.profile import Profile, state_dir
from memspool.history.forget import forget
from memspool.history.importing.state_db import connect
from memspool.ingest.runtime import Runtime

log = logging.getLogger(__name__)

_DAY = 86400
# From these ages on, sessions may have been pruned. The less their going looks like a prune, the
# older they have to be.
_SEVERAL_OLDEST_DAYS = 1
_SINGLE_OLDEST_DAYS = 7
_FILTERED_DAYS = 30
_DEFAULT_RETENTION_DAYS = 90
_MOST_NAMED = 5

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


@dataclass(frozen=True)
class _Gone:
    """A session that has left `state.db`."""

    days_old: float
    was_oldest: bool
    """No older session of its source is left that a prune by age alone would have taken too."""


def erase_deleted(runtime: Runtime, including: str | None = None) -> str | None:
    """Erase what has been deleted since the last call. It is cheap if no session came or went.

    `including` names a session that has just got messages, and so has to be on the list.
    If doubtful sessions were kept, this logs a notice for the user, and returns it.
    """
    home = runtime.profile.home
    path, list_file = home / "state.db", state_dir(home) / "hermes-sessions.json"
    if not path.exists():
        return None
    try:
        with closing(connect(path, timeout=1)) as state:
            state.execute("BEGIN")
            summary = state.execute(_SUMMARY).fetchone()
            last_summary, listed = _summaries.get(home, (None, set()))
            if summary == last_summary and (including is None or including in listed):
                return None
            before, now = _read(list_file), _list(state)
            gone = _gone(state, before, _retention_days(runtime.profile)) if before else {}
    except sqlite3.Error as error:
        log.warning("Sessions deleted in Hermes are kept, as %s cannot be read: %s", path, error)
        return None
    doubtful = _perhaps_pruned(gone)
    for session in sorted(gone.keys() - doubtful):
        forget(runtime, session=session, quick=True)
    if before is None or before.sessions != now.sessions:
        write_atomically(list_file, json.dumps(asdict(now)))
    _summaries[home] = summary, set(now.sessions)
    if not doubtful:
        return None
    log.warning("%s", notice := _notice(sorted(doubtful)))
    return notice


def _list(state: sqlite3.Connection) -> _Listing:
    sessions = {name: (source, start) for name, source, start in state.execute(_WITH_MESSAGES)}
    return _Listing(time.time(), state.execute(_MESSAGES_EVER).fetchone()[0], sessions)


def _read(path: Path) -> _Listing | None:
    try:
        stored = _Listing(**json.loads(path.read_bytes()))
        sessions = {name: (source, start) for name, (source, start) in stored.sessions.items()}
        return replace(stored, sessions=sessions)
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, AttributeError):
        log.warning("Starting a new list of Hermes's sessions, as %s is damaged", path)
        return None


def _gone(state: sqlite3.Connection, before: _Listing, retention_days: float) -> dict[str, _Gone]:
    """Find the sessions that have left the file, but for those that Hermes prunes by itself."""
    names = before.sessions.keys() - {name for (name,) in state.execute(_ALL)}
    if not names or _was_replaced(state, before):
        return {}
    oldest_left = dict(state.execute(_OLDEST_PRUNABLE, [before.at]).fetchall())
    gone = {}
    for name in names:
        source, start = before.sessions[name]
        session = _Gone((time.time() - start) / _DAY, start <= oldest_left.get(source, math.inf))
        if not (session.was_oldest and session.days_old > retention_days):
            gone[name] = session
    return gone


def _retention_days(profile: Profile) -> float:
    """Return the age at which Hermes prunes sessions by itself, which by default it never does."""
    settings = profile.files.config.get("sessions")
    if isinstance(settings, dict) and settings.get("auto_prune"):
        with suppress(TypeError, ValueError):  # Hermes then prunes nothing
            return int(settings.get("retention_days", _DEFAULT_RETENTION_DAYS))
    return math.inf


def _perhaps_pruned(gone: dict[str, _Gone]) -> set[str]:
    """Pick the sessions that `hermes sessions prune` may have taken for their age."""
    oldest = {name for name, session in gone.items() if session.was_oldest}
    least_days = _SEVERAL_OLDEST_DAYS if len(oldest) > 1 else _SINGLE_OLDEST_DAYS
    by_age = oldest if any(gone[name].days_old > least_days for name in oldest) else set()
    # With a filter, a prune leaves older sessions behind. If it takes just one, it is a deletion.
    old = {name for name, session in gone.items() if session.days_old > _FILTERED_DAYS}
    return by_age | old if len(old) > 1 else by_age


def _notice(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return (
        "Sessions that Hermes may have pruned for their age are still remembered: "
        f"{', '.join(names[:_MOST_NAMED])}{more}. If you deleted one, run "
        "`memspool forget --session ID`."
    )


def _was_replaced(state: sqlite3.Connection, before: _Listing) -> bool:
    """Say whether this is a new file or an earlier copy, which hands out the same ids again."""
    [ever] = state.execute(_MESSAGES_EVER).fetchone()
    [dated] = state.execute(_DATE_UP_TO, [before.messages_ever]).fetchone() or [0]
    return bool(ever < before.messages_ever or dated > before.at)
