"""Reads from Hermes's `state.db` what its hooks do not report. It never writes there."""

import logging
import math
import sqlite3
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from memspool.history.importing.state_db import connect, decoded

log = logging.getLogger(__name__)

_MOST_PARENTS = 50

_PARENTS = """
    WITH RECURSIVE line(id, depth) AS (
        SELECT parent_session_id, 1 FROM sessions WHERE id = :id
        UNION ALL SELECT parent_session_id, depth + 1 FROM sessions JOIN line USING (id)
        WHERE depth < :most)
    SELECT id FROM line WHERE id IS NOT NULL ORDER BY depth
"""
_ASKED = """
    SELECT content FROM messages
    WHERE session_id = ? AND role = 'user' AND active = 1 AND timestamp < ? ORDER BY id
"""
_UNDONE = """
    SELECT id, content, (SELECT MIN(timestamp) FROM messages later WHERE later.session_id = :id
        AND later.role = 'user' AND later.id > m.id AND later.content = m.content),
        (SELECT MAX(timestamp) FROM messages kept WHERE kept.session_id = :id AND kept.active = 1
        AND kept.role = 'user' AND kept.id < m.id AND kept.content = m.content)
    FROM messages m
    WHERE session_id = :id AND role = 'user' AND active = 0 AND compacted = 0 ORDER BY id DESC
"""


@dataclass(frozen=True)
class Undone:
    """A user's message that `/undo` took back."""

    name: str
    content: Any
    before: float
    """When the same words were said again. A turn journaled since then is not this one."""
    after: float
    """When they were said before, in a turn that stands. A turn imported with that date is it."""


@dataclass(frozen=True)
class Record:
    """What `state.db` holds about one session."""

    has_messages: bool = False
    parents: list[str] = field(default_factory=list)
    """The sessions that it was branched or compressed from, nearest first."""
    undone: list[Undone] = field(default_factory=list)
    """Newest first."""


def asked_before(home: Path, session_id: str, moment: float) -> list[Any]:
    """Return the user's messages from before that time that are still in the session's context."""
    path = home / "state.db"
    if not path.exists():
        return []
    try:
        with closing(connect(path, timeout=1)) as state:
            return [decoded(text) for (text,) in state.execute(_ASKED, [session_id, moment])]
    except (sqlite3.Error, ValueError) as error:
        log.warning("Going by the hooks alone, as %s cannot be read: %s", path, error)
        return []


def record_of(home: Path, session_id: str) -> Record:
    """Read a session's record, which is empty if `state.db` is missing or unreadable."""
    path = home / "state.db"
    if not path.exists():
        return Record()
    values = {"id": session_id, "most": _MOST_PARENTS}
    try:
        with closing(connect(path, timeout=1)) as state:
            some = state.execute("SELECT 1 FROM messages WHERE session_id = :id LIMIT 1", values)
            return Record(
                has_messages=some.fetchone() is not None,
                parents=[parent for (parent,) in state.execute(_PARENTS, values)],
                undone=[
                    Undone(f"{session_id}:{row_id}", decoded(content), again or math.inf, kept or 0)
                    for row_id, content, again, kept in state.execute(_UNDONE, values)
                ],
            )
    except (sqlite3.Error, ValueError) as error:
        log.warning("Going by the hooks alone, as %s cannot be read: %s", path, error)
        return Record()
