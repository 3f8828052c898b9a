"""The events that an agent hands over, and the versioned JSON in which the journal keeps them."""

import base64
import dataclasses
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cache
from typing import Any, ClassVar, Literal, NoReturn, TypeVar, cast, get_args, get_origin

from memspool.errors import UnreadableEvent

T = TypeVar("T")

PAYLOAD_VERSION = 1
IMPORTED = "imported"
"""The label that marks the origin of an imported event."""

Action = Literal["add", "replace", "remove"]
Target = Literal["memory", "user"]


class Kind(StrEnum):
    """The kind of an event, as the journal stores it."""

    TURN = "sync_turn"
    END = "session_end"
    PRE_COMPRESS = "pre_compress"
    MIRROR = "mirror_write"
    TOOL = "call_tool"
    RECALL = "refresh_recall"

    @property
    def task(self) -> str:
        """The name of the Celery task that handles this kind."""
        return f"memspool.{self.value}"

    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        raise _unknown("the kind", value)

    @classmethod
    def of_task_for(cls, stored: str | None) -> "Kind":
        """Return the kind whose task takes a stored kind. An unknown one goes to be reported."""
        try:
            return cls(str(stored))
        except UnreadableEvent:
            return cls.TOOL


@dataclass(frozen=True, kw_only=True)
class Origin:
    """Who spoke, and where. The client records it; a worker never consults its own process."""

    session_id: str
    user_id: str | None = None
    platform: str = "cli"
    author: str | None = None
    title: str | None = None
    cwd: str | None = None
    repository: str | None = None
    labels: dict[str, str] | None = None
    """What else the host said of the chat, under its own names, such as `chat_id`."""
    isolated: bool | None = None
    """The provider must keep these memories from everyone but `user_id`, even in a store that all
    of a profile's users otherwise share. None for the profile's owner, and in events that were
    stored before Memspool kept users apart."""
    gateway: bool | None = None
    """It came through a Hermes gateway, where `user_id` is unique only on its platform."""
    unscoped_at: tuple[str, ...] = ()
    """The providers that were sent this event before `isolated` and `gateway` were recorded."""

    @property
    def user(self) -> str:
        """The user as the journal keys it: the empty string stands for the profile's owner.

        Hermes's API server names no user, and lets its callers keep apart by a session key.
        """
        key = self.labels and self.labels.get("gateway_session_key")
        return self.user_id or (f"key:{key}" if key else "")

    @property
    def bound_platform(self) -> str:
        """The platform to which the words are bound, or "" if they follow their user anywhere."""
        return self.platform if self.user_id and self.platform != "cli" else ""

    @property
    def recall_platform(self) -> str:
        """The platform to which this asker's recall is limited, or "" if there is no limit."""
        return self.bound_platform if self.gateway else ""

    @property
    def group(self) -> str | None:
        """The name of the group chat. A chat of unknown kind counts as private, and has none."""
        labels = self.labels or {}
        if labels.get("chat_type", "").lower() in ("", "dm", "direct", "private", "webhook"):
            return None
        chat = labels.get("chat_id") or labels.get("gateway_session_key") or self.session_id
        return f"{self.platform}:group:{chat}"


@dataclass(frozen=True)
class ToolCall:
    """The assistant's call of a tool within a turn."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class Message:
    """One message of a turn."""

    role: Literal["user", "assistant", "tool"]
    text: str
    name: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None

    @property
    def is_reply(self) -> bool:
        """Whether this is the assistant's answer, as opposed to a call of tools."""
        return self.role == "assistant" and not self.tool_calls


@dataclass(frozen=True)
class Turn:
    """A user's message and what followed it. A turn that was cut short lacks one side."""

    kind: ClassVar = Kind.TURN
    messages: tuple[Message, ...]

    @property
    def dialogue(self) -> list[Message]:
        """What the user and the assistant said, without the tool traffic."""
        return [m for m in self.messages if m.role != "tool" and m.text.strip()]

    def by(self, author: str | None) -> "Turn":
        """Return the turn with its author, if known, as the name on the user's messages."""
        if not author:
            return self
        return Turn(
            tuple(replace(m, name=author) if m.role == "user" else m for m in self.messages)
        )


@dataclass(frozen=True)
class SessionEnd:
    """A request to commit the session. Its turns are all earlier in the same stream."""

    kind: ClassVar = Kind.END
    reason: Literal["ended", "idle", "interval"] = "ended"


@dataclass(frozen=True)
class PreCompress:
    """Notice that the agent will drop context. Its turns are all earlier in the same stream."""

    kind: ClassVar = Kind.PRE_COMPRESS


@dataclass(frozen=True)
class Mirror:
    """A change to one entry of MEMORY.md or USER.md."""

    kind: ClassVar = Kind.MIRROR
    action: Action
    target: Target
    text: str
    previous: str = ""
    """The entry's whole former text or, if the journal never saw the entry, the fragment given."""


@dataclass(frozen=True)
class ToolUse:
    """The agent's use of one of the provider's tools."""

    kind: ClassVar = Kind.TOOL
    name: str
    arguments: dict[str, Any]
    file_name: str | None = None
    """For an upload, the name of the file or directory that the agent read. Never a path."""
    file_base64: str | None = field(default=None, repr=False)
    zipped: bool | None = None
    """The upload is a directory, packed as a zip archive."""

    @property
    def file_bytes(self) -> bytes:
        """The content of the upload."""
        return base64.b64decode(self.file_base64 or "")


CHECK = ToolUse("memspool.check", {})
"""Asks a worker whether it can use the provider. No provider's tool can have this name."""


FORGET = "memspool.forget"
"""The name under which a `Forget` is journaled as a tool's write. No provider's tool has it."""


@dataclass(frozen=True, kw_only=True)
class Sent:
    """One earlier call of an adapter, known by its ids alone."""

    call: Literal["sync_turns", "pre_compress", "session_end", "mirror", "write_tool"]
    key: str
    """Its `Job.key` or, for turns, their `Job.batch_key`."""
    keys: Sequence[str] = ()
    """For turns: the `Job.key` of each."""
    ref: str | None = None
    """Its receipt's `ref` or, failing that, the memory that a tool rewrote or removed."""
    subject: str | None = None
    tool: str | None = None
    chars: int = 0
    """Its text was no longer than this, which bounds the number of its parts."""
    in_doubt: bool = False
    """It was cancelled without a receipt, so all, some or none of it may have arrived."""
    steps: dict[str, Any] = field(default_factory=dict)
    """What it had recorded when it was cancelled, such as an operation that may still run."""


@dataclass(frozen=True)
class Forget:
    """Writes to take back, all of the job's session and user."""

    writes: tuple[Sent, ...]
    whole_session: bool = False
    """All of the session is forgotten, whoever stored it. `writes` may then be empty."""


@dataclass(frozen=True)
class Recall:
    """A request for the provider's memories that match a query."""

    kind: ClassVar = Kind.RECALL
    query: str


Payload = Turn | SessionEnd | PreCompress | Mirror | ToolUse | Recall

_FLAT_PAYLOADS: dict[Kind, type[Payload]] = {
    cls.kind: cls for cls in (SessionEnd, PreCompress, Mirror, ToolUse, Recall)
}


def encode(value: Payload | Origin) -> str:
    """Return the JSON in which the journal stores a payload or an origin."""
    return _ENCODER.encode({"v": PAYLOAD_VERSION, **_fields(value)})


def decode_origin(data: str) -> Origin:
    """Read a stored origin."""
    with _reading("origin"):
        fields = _load(data)
        return _build(Origin, {**fields, "unscoped_at": tuple(fields.get("unscoped_at", ()))})


def decode_turn(data: str) -> Turn:
    """Read a stored turn."""
    with _reading("payload"):
        fields = _load(data)
        return _build(Turn, {**fields, "messages": tuple(map(_message, fields["messages"]))})


def decode(kind: Kind, data: str) -> Payload:
    """Read a stored payload. Every decoder raises `UnreadableEvent` on what it does not know."""
    if kind is Kind.TURN:
        return decode_turn(data)
    with _reading("payload"):
        return _build(_FLAT_PAYLOADS[kind], _load(data))


def _fields(value: object) -> dict[str, Any]:
    return {name: item for name, item in vars(value).items() if item not in (None, ())}


_ENCODER = json.JSONEncoder(default=_fields, ensure_ascii=False, separators=(",", ":"))


def _load(data: str) -> dict[str, Any]:
    fields: dict[str, Any] = json.loads(data)
    if (version := fields.pop("v")) != PAYLOAD_VERSION:
        raise _unknown("the version", version)
    return fields


def _message(fields: dict[str, Any]) -> Message:
    calls = tuple(_build(ToolCall, call) for call in fields.get("tool_calls", ()))
    return _build(Message, {**fields, "tool_calls": calls})


def _build(cls: type[T], fields: dict[str, Any]) -> T:
    known = _choices_by_field(cast(type, cls))
    for name, value in fields.items():
        if name not in known:
            raise _unknown("the field", name)
        if known[name] and value not in known[name]:
            raise _unknown(f"the {name}", value)
    return cls(**fields)


@cache
def _choices_by_field(cls: type[Any]) -> dict[str, tuple[str, ...]]:
    """Return each field of a dataclass, with its possible values if it is a `Literal`."""
    types = {each.name: each.type for each in dataclasses.fields(cls)}
    return {name: get_args(t) if get_origin(t) is Literal else () for name, t in types.items()}


@contextmanager
def _reading(part: str) -> Iterator[None]:
    try:
        yield
    except UnreadableEvent:
        raise
    except (ValueError, TypeError, KeyError, AttributeError):  # their messages may quote the text
        raise UnreadableEvent(
            f"a stored event's {part} is damaged, or was written by a newer version of Memspool; "
            "upgrade Memspool, or restore a backup"
        ) from None


def _unknown(what: str, name: object) -> UnreadableEvent:
    """Make the error for an unknown name. One that might be a user's text is not shown."""
    shown = f"{what} {name!r}" if re.fullmatch(r"[a-z0-9_.]{1,40}", str(name)) else "something"
    return UnreadableEvent(
        f"a stored event has {shown}, which this version of Memspool does not know; "
        "upgrade Memspool"
    )
