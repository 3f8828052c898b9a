"""Holds a file's conversations, cleaned, until it is known which of their messages are new."""

import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import replace
from enum import StrEnum
from typing import Any, NamedTuple

from memspool.errors import InvalidInput
from memspool.events import Message, Origin, Turn, decode_origin, decode_turn, encode
from memspool.history.importing import fields
from memspool.history.importing.fields import Broken, Chat, Item, LeftOut, Said
from memspool.history.importing.hermes_messages import conversation
from memspool.history.importing.run import Run
from memspool.ingest.arguments import is_background
from memspool.ingest.cleaning import role_of, without_summary
from memspool.ingest.transcript import digest

SCHEMA = """
    CREATE TABLE chats (id INTEGER PRIMARY KEY, key UNIQUE, name, parent, origin, started, ended,
        skipped, by_hermes, compacted, done);
    CREATE INDEX chats_by_name ON chats (name);
    CREATE TABLE messages (id INTEGER PRIMARY KEY, chat INTEGER, state, digest, at, user, body);
    CREATE INDEX messages_by_chat ON messages (chat, id);
    CREATE INDEX cuts_by_chat ON messages (chat) WHERE state = 'cut';
"""
_TIMES = ("timestamp", "created_at", "create_time", "time", "date", "ts")


class State(StrEnum):
    """What a staged message has turned out to be."""

    SAID = "said"
    UNDONE = "undone"
    COPY = "copy"  # of an earlier message of its own chat
    INHERITED = "inherited"  # a copy of a message of the chat's parent
    CUT = "cut"  # no message, but the place of a compression


class Staged(NamedTuple):
    """A staged message. `message` decodes its `body`."""

    id: int
    state: State
    digest: str
    at: float | None
    user: str | None
    body: str

    @property
    def message(self) -> Message:
        return decode_turn(self.body).messages[0]


class StagedChat(NamedTuple):
    """A staged conversation."""

    id: int
    origin: Origin
    parent: str | None
    started: float | None
    ended: bool
    skipped: bool
    by_hermes: bool


class Stage:
    """One file's conversations, in a scratch database."""

    def __init__(self, run: Run, space: sqlite3.Connection) -> None:
        self.space = space
        self._run = run
        self._cleaner = run.runtime.cleaner

    def fill(self, items: Iterable[Item]) -> None:
        """Stage a reader's items, and report those that cannot be imported."""
        for number, item in enumerate(items, 1):
            self._run.progress("messages read", number)
            if isinstance(item, Broken | LeftOut):
                self._run.report(item)
                continue
            try:
                match item:
                    case Said():
                        self._add(item)
                    case Chat():
                        self._describe(item)
            except InvalidInput as error:
                cause = str(error)
                if isinstance(item, Chat):  # or its messages might go to the wrong user
                    self.set(self._row(item.chat)["id"], done=True)
                    cause += "; the conversation was not imported"
                self._run.report(Broken(item.place, cause))

    def chats(self) -> Iterator[StagedChat]:
        """Yield each chat once, oldest first, but a parent before its children."""
        for (id,) in self.space.execute("SELECT id FROM chats ORDER BY started, id"):
            line: list[StagedChat] = []
            sql = "UPDATE chats SET done = TRUE WHERE id = ? AND done IS NULL"
            chat = self._chat("id", id)
            while chat and self.space.execute(sql, [chat.id]).rowcount:
                line.append(chat)
                chat = self.parent_of(chat)
            yield from reversed(line)

    def parent_of(self, chat: StagedChat) -> StagedChat | None:
        """Return the chat that this one branches from, if the file has it."""
        return self._chat("name", chat.parent) if chat.parent else None

    def messages(self, chat: int, *states: State, after: int = 0) -> Iterator[Staged]:
        """Yield a chat's messages in these states, or in any. The caller may change them."""
        sql = f"SELECT {', '.join(Staged._fields)} FROM messages WHERE chat = ? AND id > ?"
        while rows := self.space.execute(f"{sql} ORDER BY id LIMIT 50", [chat, after]).fetchall():
            after = rows[-1]["id"]
            staged = (Staged(id, State(state), *rest) for id, state, *rest in rows)
            yield from (each for each in staged if not states or each.state in states)

    def mark(self, ids: Iterable[int], state: State) -> None:
        """Set the state of these messages."""
        sql = "UPDATE messages SET state = ? WHERE id = ?"
        self.space.executemany(sql, [(state.value, id) for id in ids])

    def rewrite(self, staged: Staged, message: Message) -> Staged:
        """Put another message in a staged one's place."""
        staged = staged._replace(digest=digest(message), body=encode(Turn((message,))))
        sql = "UPDATE messages SET digest = ?, body = ? WHERE id = ?"
        self.space.execute(sql, [staged.digest, staged.body, staged.id])
        return staged

    def set(self, chat: int, **columns: object) -> None:
        """Set columns of a chat."""
        changes = ", ".join(f"{name} = :{name}" for name in columns)
        self.space.execute(f"UPDATE chats SET {changes} WHERE id = :id", {"id": chat, **columns})

    def _chat(self, column: str, value: object) -> StagedChat | None:
        row = self.space.execute(f"SELECT * FROM chats WHERE {column} = ?", [value]).fetchone()
        if row is None:
            return None
        origin = decode_origin(row["origin"]) if row["origin"] else Origin(session_id="")
        flags = (bool(row[name]) for name in ("ended", "skipped", "by_hermes"))
        return StagedChat(row["id"], origin, row["parent"], row["started"], *flags)

    def _row(self, key: str) -> Any:
        found = self.space.execute("SELECT * FROM chats WHERE key = ?", [key]).fetchone()
        sql = "INSERT INTO chats (key) VALUES (?) RETURNING *"
        return found or self.space.execute(sql, [key]).fetchall()[0]

    def _describe(self, chat: Chat) -> None:
        row = self._row(chat.chat)
        if row["origin"]:
            return
        origin = fields.origin_in(chat.fields, self._cleaner)
        delegated = "_delegate_from" in fields.object_in(chat.fields, "model_config")
        self.set(
            row["id"],
            name=origin.session_id or None,
            parent=(origin.labels or {}).get("parent_session_id"),
            origin=encode(origin),
            started=fields.time_in(chat.fields, "started_at", "session_start", *_TIMES),
            ended=bool(chat.fields.get("ended_at")),
            skipped=delegated or is_background(origin, None),
        )
        self._join_namesake(row["id"], origin)

    def _join_namesake(self, chat: int, origin: Origin) -> None:
        """Add a second conversation under one id to the first, less what it repeats of that."""
        first = self._chat("name", origin.session_id)
        if first is None or first.id == chat:
            return
        pairs = zip(self.messages(first.id), self.messages(chat), strict=False)
        for earlier, later in pairs:
            if (earlier.digest, earlier.at) != (later.digest, later.at):
                break
            self.space.execute("DELETE FROM messages WHERE id = ?", [later.id])
        sql = "UPDATE messages SET chat = ?, user = COALESCE(user, ?) WHERE chat = ?"
        self.space.execute(sql, [first.id, origin.user_id, chat])

    def _add(self, said: Said) -> None:
        raw, row = said.fields, self._row(said.chat)
        if said.by_hermes:
            if not row["by_hermes"]:
                self.set(row["id"], by_hermes=True)
            if fields.flag_in(raw, "observed") or not (kept := conversation([raw])):
                return  # the agent only overheard it, or Hermes wrote it
            [raw] = kept
        at, user = fields.time_in(raw, *_TIMES), fields.user_in(raw)
        compacted = fields.flag_in(raw, "compacted")
        if compacted != bool(row["compacted"]) and (compacted or fields.flag_in(raw, "active")):
            self.set(row["id"], compacted=compacted)
        restarts = row["compacted"] and not compacted and fields.flag_in(raw, "active")
        sql = "INSERT INTO messages (chat, state, digest, at, user, body) VALUES (?, ?, ?, ?, ?, ?)"
        if restarts or _has_summary(raw):
            self.space.execute(sql, [row["id"], State.CUT.value, "", at, None, ""])
        if message := self._cleaner.message(raw):
            if message.role == "tool" and not message.name:
                message = replace(message, name=fields.name_in(raw, "tool_name"))
            turn = Turn((message,))
            self._cleaner.check(turn)
            state = State.SAID if compacted or fields.flag_in(raw, "active", True) else State.UNDONE
            values = [row["id"], state.value, digest(message), at, user, encode(turn)]
            self.space.execute(sql, values)


def _has_summary(raw: dict[str, Any]) -> bool:
    content = raw.get("content")
    if role_of(raw) not in ("user", "assistant") or not isinstance(content, str):
        return False
    return without_summary(content, flagged=bool(raw.get("_compressed_summary"))) != content
