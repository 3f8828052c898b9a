"""Reads the conversations of Claude.ai's data export.

Older exports have each message as one `text`. Newer ones add `content` blocks, and list the
messages of all branches, each with its parent.
"""

import re
import uuid
from collections.abc import Iterator
from typing import Any

from memspool.errors import InvalidInput
from memspool.history.importing.fields import (
    Chat,
    Item,
    fields_of,
    list_in,
    name_in,
    tag_in,
    text_in,
    time_in,
)
from memspool.history.importing.formats import reading
from memspool.history.importing.formats.reading import ATTACHMENT, THOUGHTS, Records

_ROLES = {"human": "user", "assistant": "assistant"}
_THINKING = re.compile(r"<antThinking>.*?(?:</antThinking>|\Z)\s*", re.DOTALL | re.IGNORECASE)
# A document's text stays, without the tags around it. The other stands in for a tool's block.
_MARKUP = re.compile(
    r"</?antArtifact\b[^<>]*>|```\nThis block is not supported on your current device yet.\n```",
    re.IGNORECASE,
)


def recognises(fields: dict[str, Any]) -> bool:
    """Say whether a record is one of Claude.ai's conversations."""
    messages = fields.get("chat_messages")
    if not isinstance(messages, list):
        return False
    return any("sender" in fields_of(each) for each in messages) if messages else "uuid" in fields


def read(records: Records) -> Iterator[Item]:
    """Yield the current branch of each conversation, or else its newest."""
    return reading.read_each(records, _conversation)


def _conversation(place: str, fields: dict[str, Any]) -> Iterator[Item]:
    if not isinstance(listed := fields.get("chat_messages"), list):
        raise InvalidInput("not a conversation of Claude.ai's, as it has no chat_messages")
    chat, name = uuid.uuid4().hex, name_in(fields, "uuid")
    place = f"conversation {name}" if name else place
    numbered = enumerate(map(fields_of, listed))
    messages = {name_in(each, "uuid") or f"#{number}": each for number, each in numbered}
    current = name_in(fields, "current_leaf_message_uuid")
    parents = _parents(messages)
    for id in reading.kept_branch(current, parents, lambda id: time_in(messages[id], "created_at")):
        yield from _message(chat, place, messages.pop(id))
    for message in messages.values():
        yield reading.abandoned(is_prompt=_role(message) == "user")
    about = {"title": fields.get("name"), "started_at": fields.get("created_at")}
    yield Chat(chat, place, {"session_id": name, "platform": "claude.ai", **about})


def _parents(messages: dict[str, dict[str, Any]]) -> dict[str, str | None]:
    """Link each message to its parent. One whose parent is lost follows the one before it."""
    named = {id: name_in(each, "parent_message_uuid") for id, each in messages.items()}
    root = next(iter(named.values()), None)  # an edited first message has the same parent
    replies = (id for id, message in messages.items() if _role(message) == "assistant")
    has_links = any(named.values()) and all(named[id] != root for id in replies)
    parents, before = {}, None
    for id, parent in named.items():
        parents[id] = parent if has_links and (parent in messages or parent == root) else before
        before = id
    return parents


def _role(message: dict[str, Any]) -> str | None:
    return _ROLES.get(tag_in(message, "sender"))


def _message(chat: str, place: str, message: dict[str, Any]) -> Iterator[Item]:
    if (role := _role(message)) is None:
        yield reading.of_type("authors", tag_in(message, "sender"))
        return
    parts: list[Any] = []
    for block in list_in(message, "content") or [text_in(message, "text")]:
        fields = fields_of(block)
        if not isinstance(block, str) and tag_in(fields, "type") not in ("text", "voice_note"):
            parts.append(block)
            continue
        text = block if isinstance(block, str) else text_in(fields, "text")
        if role == "assistant":
            text, thoughts = _THINKING.subn("", text)
            text = _MARKUP.sub("", text)
            yield from [THOUGHTS] * thoughts
        parts += filter(None, [text.strip()])
    attached = list_in(message, "attachments") + list_in(message, "files")
    yield from [ATTACHMENT] * len(attached)
    parts = parts or [{"type": "file"}] * bool(attached)
    yield from reading.said(
        chat, place, {"role": role, "content": parts}, message.get("created_at")
    )
