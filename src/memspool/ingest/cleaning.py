"""Cleans everything that an agent hands over."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any

from memspool.errors import EventTooLarge, InvalidInput
from memspool.events import Message, Payload, ToolCall, Turn, encode
from memspool.ingest.messages import read_side
from memspool.ingest.messages.parts import IMAGES, OTHER_MEDIA, REASONING, call_of
from memspool.ingest.messages.reasoning import without_reasoning
from memspool.ingest.messages.values import check_depth
from memspool.text.redact import REDACTED, is_credential, redact
from memspool.text.safe import storable

_IMAGE = "[image]"

_INJECTED_TAG = re.compile(
    r"<(/?)\s{0,9}(memory-context|supermemory-context|supermemory-containers)\s{0,9}>", re.I
)
# Base64, perhaps wrapped into lines or escaped for JSON. A short last line has to be padded.
_BASE64 = r"(?:[A-Za-z0-9+/=]++|\\/|(?:\r?\n|\\n)(?=[A-Za-z0-9+/]{60}|[A-Za-z0-9+/]{2,59}=))++"
_DATA_URL = re.compile(
    r"data:(\w{1,20})\\?/[\w.+-]{1,60}(?:;[\w=.-]{1,40}){0,3};base64," + _BASE64, re.ASCII
)
# How PNG, JPEG, GIF and WebP files begin in base64.
_IMAGE_STARTS = ("iVBORw0KGgo", "/9j/", "R0lGOD", "UklGR")
_BARE_IMAGE = re.compile(
    rf"(?:(?<![\w+/])|(?<=\\n))(?:{'|'.join(_IMAGE_STARTS)})(?=[A-Za-z0-9+/]{{50}}){_BASE64}"
)

# Hermes's markers around a compression summary, which it may merge into a real message.
_SUMMARY_STARTS = ("[CONTEXT COMPACTION", "[CONTEXT SUMMARY]:")
_MERGED_START = "[PRIOR CONTEXT"
_MERGED_END = "[END OF PRIOR CONTEXT"
_SUMMARY_END = re.compile(r"--- END OF CONTEXT SUMMARY[^\n]{0,200}?---")


@dataclass(frozen=True)
class Cleaner:
    """Turns raw messages into storable ones: no images, recalled context or credentials."""

    limit: int
    secrets: tuple[str, ...] = ()
    ends_only: int | None = None
    """Keep no more of a text than this many characters at each end."""

    def text(self, text: str) -> str:
        """Clean a text. Ordinary text comes back unchanged."""
        text = _without_injected_blocks(_without_images(text))
        if (end := self.ends_only) and len(text) > 2 * end:
            return f"{self.text(text[:end])}\n{self.text(text[-end:])}"
        self._check_size(len(text))  # before redaction, which takes a while on a huge text
        return redact(storable(text), self.secrets)

    def content(self, content: object) -> str:
        """Return the clean words of a text, parts or a message. Of a dialogue, return its last."""
        if content is None or isinstance(content, str):
            return self.text(content or "")
        said = (each for each in read_side(content, "user") if each["role"] != "tool")
        runs = [list(run) for _, run in groupby(said, key=itemgetter("role"))] or [[]]
        return "\n\n".join(filter(None, (self._joined(each.get("content")) for each in runs[-1])))

    def value(self, value: object, depth: int = 0) -> Any:
        """Turn a structure, such as a tool's arguments, into clean JSON values."""
        check_depth(depth)
        if value is None or isinstance(value, bool | int | float):
            return value
        if isinstance(value, Mapping):
            if _type_of(value) in IMAGES and {"data", "source"} & value.keys():
                return _IMAGE
            return {
                self.text(str(name)): REDACTED
                if isinstance(item, str) and is_credential(str(name), item)
                else self.value(item, depth + 1)
                for name, item in value.items()
            }
        if isinstance(value, list | tuple | set | frozenset):
            return [self.value(item, depth + 1) for item in value]
        return f"[{len(value)} bytes]" if isinstance(value, bytes) else self.text(str(value))

    def message(self, raw: object) -> Message | None:
        """Clean a dict in OpenAI's Chat format, or return None if it is not conversation."""
        role = role_of(raw)
        if role not in ("user", "assistant", "tool"):
            return None
        assert isinstance(raw, Mapping)
        text = self._joined(raw.get("content"))
        if role == "assistant":
            text = without_reasoning(text)
        if role != "tool":
            text = without_summary(text, flagged=bool(raw.get("_compressed_summary")))
        calls = raw.get("tool_calls") or ()
        if not isinstance(calls, list | tuple):
            raise InvalidInput("a message's tool_calls must be a list")
        if not text.strip() and not calls and role != "tool":
            return None
        return Message(
            role,  # type: ignore[arg-type]
            text,
            name=self._label(raw.get("name")) or None,
            tool_calls=tuple(map(self._tool_call, calls)),
            tool_call_id=self._label(raw.get("tool_call_id")) or None,
        )

    def check(self, payload: Payload) -> None:
        """Raise `EventTooLarge` if a payload is over the limit."""
        if not (isinstance(payload, Turn) and _is_surely_within(payload, self.limit)):
            self._check_size(size_of(payload))

    def _joined(self, content: object, depth: int = 0) -> str:
        """Turn the `content` of a message in OpenAI's Chat format into clean text."""
        if content is None or isinstance(content, str):
            return self.text(content or "")
        if not isinstance(content, list | tuple):
            return self._part(content, depth)
        check_depth(depth)
        images = sum(_type_of(part) in IMAGES for part in content)
        texts = (self._part(p, depth + 1) for p in content if _type_of(p) not in IMAGES)
        marker = f"[{images} image{'s' * (images > 1)}]" if images else ""
        return " ".join(filter(None, (marker, *texts)))

    def _part(self, part: object, depth: int) -> str:
        kind = _type_of(part)
        if isinstance(part, str | list | tuple):
            return self._joined(part, depth)
        if kind in REASONING:
            return ""
        if kind in OTHER_MEDIA or kind in IMAGES:
            return f"[{kind.removeprefix('input_').removesuffix('_url')}]"
        if isinstance(part, Mapping) and kind.endswith("text") and "text" in part:
            return self._joined(part["text"], depth + 1)
        return self._json(part, depth)

    def _tool_call(self, call: object) -> ToolCall:
        id, name, given = call_of(call)
        arguments = self.text(given) if isinstance(given, str) else self._json(given or {}, 0)
        return ToolCall(self._label(id), self._label(name), arguments)

    def _json(self, value: object, depth: int) -> str:
        return json.dumps(self.value(value, depth), ensure_ascii=False)

    def _label(self, value: object) -> str:
        return self.text(str(value)) if isinstance(value, str | int) else ""

    def _check_size(self, size: int) -> None:
        if size > self.limit:
            raise EventTooLarge(
                f"this event has at least {size:,} bytes after cleaning, and max_event_bytes is "
                f"{self.limit:,}; it was not stored"
            )


def _is_surely_within(turn: Turn, limit: int) -> bool:
    """Say, without encoding it, whether a plain turn is small. A letter takes 6 bytes at most."""
    plain = not any(each.tool_calls or each.name or each.tool_call_id for each in turn.messages)
    return plain and sum(6 * len(each.text) + 100 for each in turn.messages) <= limit


def size_of(payload: Payload) -> int:
    """Return a payload's size as stored, in bytes."""
    return len(encode(payload).encode())


def role_of(raw: object) -> str:
    """Return the role of a dict in OpenAI's Chat format."""
    if not isinstance(raw, Mapping) or not isinstance(raw.get("role"), str):
        raise InvalidInput("each message must be a dict with a role")
    role: str = raw["role"].strip().lower()
    return "tool" if role == "function" else role


def without_summary(text: str, *, flagged: bool = False) -> str:
    """Remove the summary that Hermes puts into a message when it compresses its context."""
    start = text.lstrip()
    if start.startswith(_MERGED_START) and _MERGED_END in start:
        return start.partition(_MERGED_END)[0].partition("]")[2].strip()
    if flagged or start.startswith(_SUMMARY_STARTS):
        end = _SUMMARY_END.search(text)
        return text[end.end() :].strip() if end else ""
    return text


def _type_of(part: object) -> str:
    kind = part.get("type") if isinstance(part, Mapping) else None
    return kind if isinstance(kind, str) else ""


def _without_images(text: str) -> str:
    if ";base64," in text:
        text = _DATA_URL.sub(lambda m: _IMAGE if m[1].lower() == "image" else "[file]", text)
    if any(start in text for start in _IMAGE_STARTS):
        text = _BARE_IMAGE.sub(_IMAGE, text)
    return text


def _without_injected_blocks(text: str) -> str:
    """Remove recalled context. A tag that is left open is someone talking about the tag."""
    kept = []
    position = 0
    opened: dict[str, int] = {}
    for tag in _INJECTED_TAG.finditer(text):
        name = tag[2].lower()
        if not tag[1]:
            opened[name] = tag.start()
        elif opened.get(name, -1) >= position:
            kept.append(text[position : opened.pop(name)])
            position = tag.end()
    if not kept:
        return text
    pieces = (kept[0].rstrip(), *(piece.strip() for piece in kept[1:]), text[position:].lstrip())
    return "\n\n".join(filter(None, pieces))
