"""Reads the conversations of ChatGPT's data export.

Each is a tree of messages under `mapping`, in which an edit or a regenerated reply is a sibling.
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
    first_of,
    flag_in,
    list_in,
    name_in,
    tag_in,
    text_in,
    time_in,
)
from memspool.history.importing.formats import reading
from memspool.history.importing.formats.reading import ATTACHMENT, SCAFFOLDING, THOUGHTS, Records

_REASONING = ("thoughts", "reasoning_recap")
_REASONING_TOOL = "a8km123"  # the o1 models' summaries of their reasoning stand as its output
_INSTRUCTIONS = ("user_editable_context", "model_editable_context")
_SPOKEN = ("text", "multimodal_text", "code")
# ChatGPT draws a widget, such as a citation, where a reply has these private-use characters.
_WIDGET = re.compile("\ue200([^\ue200\ue201]*)\ue201|[\ue200-\ue206]|【[\\d:]+†[^【】]*】")
_ENTITY = re.compile(r'\w*entity\ue202\["[^"]*",\s*"((?:[^"\\]|\\.)*)"')
_LINK = re.compile("(?:url|link_title|video)\ue202([^\ue202]*)\ue202")


def recognises(fields: dict[str, Any]) -> bool:
    """Say whether a record is one of ChatGPT's conversations."""
    return any("message" in fields_of(node) for node in fields_of(fields.get("mapping")).values())


def read(records: Records) -> Iterator[Item]:
    """Yield the branch of each conversation that ChatGPT showed last."""
    return reading.read_each(records, _conversation)


def _conversation(place: str, fields: dict[str, Any]) -> Iterator[Item]:
    if not isinstance(mapping := fields.get("mapping"), dict):
        raise InvalidInput("not a conversation of ChatGPT's, as it has no mapping")
    chat, name = uuid.uuid4().hex, name_in(fields, "conversation_id", "id")
    place = f"conversation {name}" if name else place
    nodes = {id: fields_of(node) for id, node in mapping.items()}
    parents = {id: name_in(node, "parent") for id, node in nodes.items()}
    messages = {id: fields_of(node.get("message")) for id, node in nodes.items()}
    current = name_in(fields, "current_node")
    kept = reading.kept_branch(current, parents, lambda id: time_in(messages[id], "create_time"))
    call = None
    for id in kept:
        message = messages.pop(id)
        call = id if _is_call(message) else call
        if message:
            yield from _message(chat, place, message, call)
    for message in filter(None, messages.values()):
        yield reading.abandoned(is_prompt=_author(message, "role") == "user")
    about = {"title": fields.get("title"), "started_at": fields.get("create_time")}
    yield Chat(chat, place, {"session_id": name, "platform": "chatgpt", **about})


def _message(chat: str, place: str, message: dict[str, Any], call: str | None) -> Iterator[Item]:
    """Read one message. `call` is the id of the latest tool call, which may be this message."""
    content, metadata = fields_of(message.get("content")), fields_of(message.get("metadata"))
    role, kind = _author(message, "role"), tag_in(content, "content_type")
    is_hidden = flag_in(metadata, "is_visually_hidden_from_conversation")
    if _is_reasoning(message, kind):
        yield THOUGHTS
    elif role == "system" or is_hidden or kind in _INSTRUCTIONS:
        yield SCAFFOLDING
    elif role not in ("user", "assistant", "tool"):
        yield reading.of_type("authors", role)
    elif kind not in _SPOKEN and (role != "tool" or not first_of(content, "text", "result")):
        yield reading.of_type("messages", kind)
    else:
        parts = [_part(part, role) for part in list_in(content, "parts")]
        parts = parts or [text_in(content, "text", "result")]
        attached = list_in(metadata, "attachments")
        yield from [ATTACHMENT] * (parts.count(None) + len(attached))
        parts = list(filter(None, parts)) or [{"type": "file"}] * bool(attached)
        shaped: dict[str, Any] = {"role": role, "content": parts}
        if role == "tool":
            shaped |= {"name": _author(message, "name"), "tool_call_id": call}
        elif _is_call(message):
            arguments = "\n".join(part for part in parts if isinstance(part, str))
            function = {"name": message["recipient"], "arguments": arguments}
            shaped |= {"content": "", "tool_calls": [{"id": call, "function": function}]}
        yield from reading.said(chat, place, shaped, first_of(message, "create_time"))


def _part(part: object, role: str) -> str | dict[str, str] | None:
    """Return a part as the APIs would have it, or None for a recording."""
    if isinstance(part, str):
        return part if role == "user" else _WIDGET.sub(_shown, part)
    fields = fields_of(part)
    kind = tag_in(fields, "content_type")
    if kind == "audio_transcription":
        return text_in(fields, "text")
    if kind == "image_asset_pointer":
        return {"type": "image"}
    return None if kind.endswith("asset_pointer") else {"type": kind}


def _shown(widget: re.Match[str]) -> str:
    """Return the words that a widget adds to its sentence: a name, a link's title, or none."""
    words = _ENTITY.match(widget[1] or "") or _LINK.match(widget[1] or "")
    return words[1].replace('\\"', '"') if words else ""


def _author(message: dict[str, Any], field: str) -> str:
    return tag_in(fields_of(message.get("author")), field)


def _is_call(message: dict[str, Any]) -> bool:
    is_addressed = tag_in(message, "recipient") not in ("", "all")
    return is_addressed and _author(message, "role") == "assistant"


def _is_reasoning(message: dict[str, Any], kind: str) -> bool:
    is_analysis = tag_in(message, "channel") == "analysis" and not _is_call(message)
    is_own = is_analysis and _author(message, "role") == "assistant"
    return kind in _REASONING or is_own or _author(message, "name") == _REASONING_TOOL
