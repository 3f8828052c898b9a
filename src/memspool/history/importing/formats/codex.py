"""Reads the session files of Codex, which it calls rollouts.

A line is an envelope around an item of OpenAI's Responses API, an event of the user interface, or
the session's header. The events repeat the messages. The oldest files have no envelopes.
"""

import re
from collections.abc import Iterator
from typing import Any

from memspool.history.importing.fields import Chat, Item, fields_of, list_in, tag_in, text_in
from memspool.history.importing.formats import reading
from memspool.history.importing.formats.reading import SCAFFOLDING, THOUGHTS, Records
from memspool.ingest.messages.parts import known_part

_ENVELOPES = ("session_meta", "response_item", "event_msg", "turn_context")
_TOOL_TRAFFIC = ("_call", "_output")
# Codex writes these in the user's name. Most are one element, such as <environment_context>.
_INJECTED = re.compile(
    r"\s*(?:<(?:[a-z]+_\w+|skill|subagents|INSTRUCTIONS)\b.*</\w+>\s*\Z|</?image\b[^<>]*>\s*\Z"
    r"|# AGENTS\.md instructions|Warning: (?:apply_patch was|The maximum number of unified exec)"
    r"|Another language model started to solve|You were originally given instructions from a user)",
    re.DOTALL,
)
_COUNT = re.compile(r"[1-9][0-9]{0,9}")
_EDITOR = "# Context from my IDE setup", "# Files mentioned by the user"
_REQUEST = "## My request for Codex:"


def recognises(fields: dict[str, Any]) -> bool:
    """Say whether a record is a line of a rollout."""
    if tag_in(fields, "type") in _ENVELOPES and isinstance(fields.get("payload"), dict):
        return True
    return fields == {"record_type": "state"} or (_is_old_header(fields) and len(fields) > 2)


def read(records: Records) -> Iterator[Item]:
    """Yield a session's turns, less those that the user rolled back."""
    rollout = _Rollout()
    return reading.with_calls_joined(reading.read_twice(records, rollout.survey, rollout.read))


class _Rollout:
    """One file. Its lines are numbered, so that the second reading can find them again."""

    def __init__(self) -> None:
        self._surveyed = self._read = 0
        self._typed: set[int] = set()  # the hashes of what the events say that the user typed
        self._turn_starts: list[int] = []
        self._undone: set[int] = set()
        self._name = ""
        self._ancestors: set[str] = set()
        self._is_subagent = False

    def survey(self, line: dict[str, Any]) -> None:
        """Note what the user typed, and which lines were rolled back."""
        self._surveyed += 1
        envelope, kind, item = _opened(line)
        if envelope == "response_item" and self._is_prompt(item):
            self._turn_starts.append(self._surveyed)
        elif kind == "user_message":
            self._typed.add(hash(text_in(item, "message")))
        elif kind == "item_completed":
            done = fields_of(item.get("item"))
            if tag_in(done, "type") == "usermessage":
                self._typed.update(hash(_text_of(part)) for part in list_in(done, "content"))
        elif kind == "thread_rolled_back" and (turns := _COUNT.match(str(item.get("num_turns")))):
            undone = self._turn_starts[-int(turns[0]) :]
            self._undone.update(range(min(undone, default=self._surveyed), self._surveyed))
            del self._turn_starts[-int(turns[0]) :]

    def read(self, place: str, line: dict[str, Any]) -> Iterator[Item]:
        """Yield what a line says, once the whole file has been surveyed."""
        self._read += 1
        envelope, kind, item = _opened(line)
        role = tag_in(item, "role")
        if envelope == "session_meta":
            yield from self._header(place, item)
        elif envelope != "response_item":
            yield reading.of_type("records", envelope)
        elif kind == "reasoning":
            yield THOUGHTS
        elif kind != "message" and not kind.endswith(_TOOL_TRAFFIC):
            yield reading.of_type("records", kind)
        elif self._is_subagent:
            yield reading.of_subagent(is_prompt=self._is_prompt(item))
        elif self._read in self._undone:
            yield reading.abandoned(is_prompt=self._is_prompt(item))
        elif kind != "message":
            yield from self._tool_traffic(place, item | {"type": kind}, line.get("timestamp"))
        elif role in ("user", "assistant"):
            given = list_in(item, "content")
            parts = list(map(self._typed_part, given)) if role == "user" else given
            yield from (SCAFFOLDING for old, new in zip(given, parts, strict=True) if old != new)
            message = {"role": role, "content": list(filter(None, parts))}
            yield from reading.said(self._name, place, message, line.get("timestamp"))
        else:
            yield (
                SCAFFOLDING if role in ("system", "developer") else reading.of_type("authors", role)
            )

    def _header(self, place: str, header: dict[str, Any]) -> Iterator[Item]:
        """Begin a session, unless this is the header that a fork has copied from its parent."""
        name, parent = text_in(header, "id"), text_in(header, "forked_from_id")
        is_copy = name in self._ancestors
        self._ancestors.update(filter(None, [parent]))
        if not is_copy:
            self._name, self._is_subagent = name, "subagent" in fields_of(header.get("source"))
            about = {"cwd": text_in(header, "cwd"), "started_at": header.get("timestamp")}
            ids = {"session_id": name, "parent_session_id": parent}
            yield Chat(name, place, {**ids, "platform": "codex", **about})

    def _tool_traffic(self, place: str, item: dict[str, Any], at: object) -> Iterator[Item]:
        if known_part(item) is None:
            yield reading.of_type("records", item["type"])
        else:
            yield from reading.said(self._name, place, item, at)

    def _is_prompt(self, item: dict[str, Any]) -> bool:
        parts = list_in(item, "content")
        return tag_in(item, "role") == "user" and any(map(self._typed_part, parts))

    def _typed_part(self, part: object) -> object:
        """Return a part of the user's message less what Codex added, which may be all of it."""
        text = _text_of(part)
        if text.lstrip().startswith(_EDITOR) and _REQUEST in text:
            return text.rpartition(_REQUEST)[2].strip()
        return "" if _INJECTED.match(text) and hash(text) not in self._typed else part


def _opened(line: dict[str, Any]) -> tuple[str, str, dict[str, Any]]:
    """Return a line's type, and the type and fields of what it holds."""
    kind = tag_in(line, "type")
    if "payload" in line:
        item = fields_of(line["payload"])
        return kind, "message" if "role" in item else tag_in(item, "type"), item
    if _is_old_header(line):
        return "session_meta", "", line
    return "response_item" if kind else tag_in(line, "record_type"), kind, line


def _is_old_header(fields: dict[str, Any]) -> bool:
    return {"id", "timestamp"} <= fields.keys() <= {"id", "timestamp", "instructions", "git", "cwd"}


def _text_of(part: object) -> str:
    return part if isinstance(part, str) else text_in(fields_of(part), "text")
