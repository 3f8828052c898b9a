"""Reads the conversations in Hermes's `state.db`, of any release. It is never written to."""

import json
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from memspool.errors import InvalidInput
from memspool.history.importing.fields import Broken, Chat, Item, Said

_JSON = "\0json:"
_IMAGE = re.compile(r"^\[screenshot\]$\n?", re.MULTILINE)
_PAGE = 200


def connect(path: Path, timeout: float) -> sqlite3.Connection:
    """Open the database to read, even in a read-only folder, where SQLite can make no WAL."""
    at_rest = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
    uri = f"{path.absolute().as_uri()}?{'immutable=1' if at_rest else 'mode=ro'}"
    return sqlite3.connect(uri, uri=True, timeout=timeout)


def decoded(content: Any) -> Any:
    """Return a message's content, decoded if Hermes stored it as JSON."""
    is_json = isinstance(content, str) and content.startswith(_JSON)
    return json.loads(content.removeprefix(_JSON)) if is_json else content


def as_text(row: dict[str, Any]) -> dict[str, Any]:
    """Decode a row that was read as bytes, so that a bad row does not end the whole query."""
    try:
        return {name: v.decode() if isinstance(v, bytes) else v for name, v in row.items()}
    except UnicodeDecodeError:
        raise InvalidInput("it is not UTF-8 text") from None


def items_in(path: Path) -> Iterator[Item]:
    """Yield the sessions, then the messages, in pages so that no read keeps Hermes from writing."""
    try:
        with closing(connect(path, timeout=30)) as state:
            state.text_factory = bytes
            tables = {name for (name,) in state.execute("SELECT name FROM sqlite_master")}
            if not {b"sessions", b"messages"} <= tables:
                raise InvalidInput("this database is not Hermes's state.db")
            # A later message might belong to a session that was not there to be read.
            [last] = state.execute("SELECT COALESCE(MAX(rowid), 0) FROM messages").fetchone()
            for number, stored in _rows(state, "sessions"):
                try:
                    row = as_text(stored)
                except InvalidInput as error:  # without it, its messages would have no user
                    raise InvalidInput(f"row {number} of its sessions: {error}") from None
                yield Chat(str(row["id"]), f"session {row['id']}", row)
            for number, row in _rows(state, "messages"):
                if number > last:
                    break
                yield _said(row, f"message {number}")
    except sqlite3.Error as error:
        is_other = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB
        remedy = "; if it is JSON, give it a name that ends in .json" if is_other else ""
        raise InvalidInput(f"it cannot be read as Hermes's state.db ({error}){remedy}") from None


def _rows(state: sqlite3.Connection, table: str) -> Iterator[tuple[int, dict[str, Any]]]:
    number = -1
    sql = f"SELECT rowid, * FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT {_PAGE}"
    while rows := (cursor := state.execute(sql, [number])).fetchall():
        names = [column[0] for column in cursor.description[1:]]
        for number, *values in rows:
            yield number, dict(zip(names, values, strict=True))


def _said(row: dict[str, Any], place: str) -> Said | Broken:
    try:
        row = as_text(row)
        content, calls = decoded(row["content"]), json.loads(row.get("tool_calls") or "null")
    except InvalidInput as error:
        return Broken(place, str(error))
    except (ValueError, RecursionError):
        return Broken(place, "its content or its tool calls are not valid JSON")
    if isinstance(content, str) and row["role"] == "user":
        words, images = _IMAGE.subn("", content)
        if images:  # back to the parts that the plugin was given
            content = [words.rstrip("\n"), *[{"type": "image"}] * images]
    fields = {**row, "content": content, "tool_calls": calls}
    return Said(str(row["session_id"]), place, fields, by_hermes=True)
