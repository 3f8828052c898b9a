"""Reads Claude Code's session files, and Hermes's traces, which have the same form.

Each line names its parent, so the lines form a tree. A rewind forks it at a prompt. Parallel tool
calls and hooks fork it too, but within a turn. So a line is kept if its turn's prompt is.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from memspool.errors import InvalidInput
from memspool.history.importing.fields import (
    Chat,
    Item,
    Said,
    fields_of,
    flag_in,
    list_in,
    tag_in,
    text_in,
)
from memspool.history.importing.formats import reading
from memspool.history.importing.formats.reading import SCAFFOLDING, Records

_ROLES = ("user", "assistant")
_HERMES = "hermes-agent"
# Claude Code puts these before the user's words.
_CONTEXT = re.compile(r"(?:\s*<(system-reminder|ide_\w+)>.*?</\1>)+\s*", re.DOTALL)
_REMINDER = "<system-reminder>", "</system-reminder>"
# It writes these in the user's name.
_NOT_TYPED = re.compile(
    r"\s*(?:<(?:(?:local-)?command-\w+|bash-\w+|task-notification|teammate-message"
    r"|user-prompt-submit-hook)\b|\[Request interrupted by user|Stop hook feedback:"
    r"|Caveat: The messages below were generated|This session is being continued from a previous)"
)
_COMMAND = re.compile(r"<command-(?:name|args)>(.*?)(?:</command-|\Z)", re.DOTALL)
_MARKERS = {"<task-notification": "[a background task reported]", "<bash-": "[a shell command]"}


def recognises(fields: dict[str, Any]) -> bool:
    """Say whether a record is a line of a session's file."""
    if "role" in fields or "type" not in fields:
        return False
    has_own_key = not {"parentuuid", "leafuuid", "issnapshotupdate"}.isdisjoint(fields)
    is_entry = "subtype" in fields or isinstance(fields.get("message"), dict)
    return has_own_key or (is_entry and "sessionid" in fields)


def read(records: Records) -> Iterator[Item]:
    """Yield each session's turns, from its first prompt to its newest."""
    log = _Log()
    yield from reading.with_calls_joined(reading.read_twice(records, log.survey, log.read))
    for name, session in log.sessions.items():
        if session.about:
            yield Chat(name, f"session {name}", {**session.about, "title": session.title})


@dataclass
class _Session:
    """What has been seen of one session so far."""

    last_line: str | None = None
    last_message: str | None = None
    has_links: bool = True
    title: str = ""
    about: dict[str, Any] = field(default_factory=dict)
    cue: str = ""
    """Stands for the user's words if the assistant answers something that the user did not type."""


class _Log:
    """One file, which may hold several sessions."""

    def __init__(self) -> None:
        self.sessions: dict[str, _Session] = {}
        self._parents: dict[str, str | None] = {}
        self._prompt_of: dict[str | None, str | None] = {}
        self._read: set[str] = set()

    def survey(self, line: dict[str, Any]) -> None:
        """Add a line to the tree."""
        session, id = self._session_of(line), text_in(line, "uuid")
        session.title = text_in(line, "customtitle") or session.title or text_in(line, "aititle")
        if not id or id in self._parents or flag_in(line, "issidechain"):
            return
        kind, parent = tag_in(line, "type"), text_in(line, "parentuuid", "logicalparentuuid")
        if kind == "assistant" and not parent:
            session.has_links = False
        starts_again = not parent and session.has_links and _is_prompt(line)
        # Real files lack a line here and there, which must not cut off all that came before.
        linked = parent if parent in self._parents else None if starts_again else session.last_line
        self._parents[id] = linked
        self._prompt_of[id] = id if _is_prompt(line) else self._prompt_of.get(linked)
        session.last_line = id
        if kind in _ROLES:
            session.last_message = id

    def read(self, place: str, line: dict[str, Any]) -> Iterator[Item]:
        """Yield what a line says, once the whole tree is known."""
        id, message = text_in(line, "uuid"), _message_in(line)
        if message is None:
            yield reading.of_type("records", tag_in(line, "type"))
        elif flag_in(line, "issidechain"):
            yield reading.of_subagent(is_prompt=_is_prompt(line))
        elif (prompt := self._prompt_of.get(id)) and prompt not in self._kept:
            yield reading.abandoned(is_prompt=prompt == id)
        elif _is_scaffolding(line):
            yield SCAFFOLDING
        elif not id or id not in self._read:  # a resumed session may repeat its lines
            self._read.add(id)
            by_hermes = line.get("version") == _HERMES
            for item in self._said(place, line, message):
                yield item._replace(by_hermes=by_hermes) if isinstance(item, Said) else item

    @cached_property
    def _kept(self) -> set[str]:
        leaves = (session.last_message for session in self.sessions.values())
        return {id for leaf in leaves for id in reading.branch_to(leaf, self._parents)}

    def _session_of(self, line: dict[str, Any]) -> _Session:
        return self.sessions.setdefault(_session_id(line), _Session())

    def _said(self, place: str, line: dict[str, Any], message: dict[str, Any]) -> Iterator[Item]:
        if "content" not in message:
            raise InvalidInput("the message has no content")
        name, session, at = _session_id(line), self._session_of(line), line.get("timestamp")
        session.about = session.about or {
            "session_id": name,
            "platform": "cli" if line.get("version") == _HERMES else "claude-code",
            "cwd": text_in(line, "cwd"),
            "ended_at": at,  # a trace is dated when it is written, which makes it no live chat
        }
        role = "assistant" if tag_in(line, "type") == "assistant" else "user"
        parts, cue, session.cue = list_in(message, "content"), session.cue, ""
        if role == "assistant" and cue:
            yield from reading.said(name, place, {"role": "user", "content": cue}, at)
        if role == "user":
            texts = [text for text in map(_text_of, parts) if text is not None]
            session.cue = next(filter(None, map(_cue_in, texts)), "")
            yield from (SCAFFOLDING for text in texts if _typed(text) != text)
            parts = list(filter(None, map(_typed_part, parts)))
        yield from reading.said(name, place, {"role": role, "content": parts}, at)


def _session_id(line: dict[str, Any]) -> str:
    """Return the session in which a line was said. A fork begins with copies of another's."""
    return text_in(fields_of(line.get("forkedfrom")), "sessionid") or text_in(line, "sessionid")


def _message_in(line: dict[str, Any]) -> dict[str, Any] | None:
    """Return a line's message. What the user types while the agent works is an attachment."""
    if tag_in(line, "type") in _ROLES:
        return fields_of(line.get("message"))
    attached = fields_of(line.get("attachment"))
    is_typed = (attached.get("type"), attached.get("commandmode")) == ("queued_command", "prompt")
    return {"content": attached.get("prompt")} if is_typed else None


def _is_prompt(line: dict[str, Any]) -> bool:
    if tag_in(line, "type") != "user" or _is_scaffolding(line):
        return False
    parts = list_in(fields_of(line.get("message")), "content")
    return all(tag_in(fields_of(part), "type") != "tool_result" for part in parts)


def _is_scaffolding(line: dict[str, Any]) -> bool:
    is_flagged = any(flag_in(line, f) for f in ("ismeta", "iscompactsummary", "isapierrormessage"))
    return is_flagged or fields_of(line.get("message")).get("model") == "<synthetic>"


def _text_of(part: object) -> str | None:
    if isinstance(part, str):
        return part
    return text_in(fields_of(part), "text") if tag_in(fields_of(part), "type") == "text" else None


def _typed_part(part: object) -> object:
    text = _text_of(part)
    if text == "[image omitted]":  # Hermes's placeholder
        return {"type": "image"}
    return part if text is None else _typed(text)


def _typed(text: str) -> str:
    """Return the words that the user typed, which may be none."""
    if context := _CONTEXT.match(text):
        text = text[context.end() :]
    if text.rstrip().endswith(_REMINDER[1]) and f"\n{_REMINDER[0]}" in text:
        text = text.partition(f"\n{_REMINDER[0]}")[0].rstrip()
    return "" if _NOT_TYPED.match(text) else text


def _cue_in(text: str) -> str:
    """Return a slash command as it was typed, or a marker for what else may start a turn."""
    text = text.lstrip()
    if text.startswith("<command-"):
        return " ".join(_COMMAND.findall(text)).strip()
    return next((marker for start, marker in _MARKERS.items() if text.startswith(start)), "")
