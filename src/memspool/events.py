"""What an agent hands over, and the versioned JSON in which the journal keeps it."""

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, ClassVar, Literal

PAYLOAD_VERSION = 1

Action = Literal["add", "replace", "remove"]
Target = Literal["memory", "user"]


class Kind(StrEnum):
    TURN = "sync_turn"
    END = "session_end"
    PRE_COMPRESS = "pre_compress"
    MIRROR = "mirror_write"
    TOOL = "call_tool"
    RECALL = "refresh_recall"

    @property
    def task(self) -> str:
        return f"memspool.{self.value}"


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

    @property
    def user(self) -> str:
        """The user as the journal keys it: the empty string stands for the profile's owner.

        Hermes's API server names no user, and lets its callers keep apart by a session key.
        """
        key = self.labels and self.labels.get("gateway_session_key")
        return self.user_id or (f"key:{key}" if key else "")


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class Message:
    role: Literal["user", "assistant", "tool"]
    text: str
    name: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None

    @property
    def is_reply(self) -> bool:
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
        """The turn with its author, if known, as the name on the user's messages."""
        if not author:
            return self
        return Turn(
            tuple(replace(m, name=author) if m.role == "user" else m for m in self.messages)
        )


@dataclass(frozen=True)
class SessionEnd:
    """Time to commit the session. Its turns are all earlier in the same stream."""

    kind: ClassVar = Kind.END
    reason: Literal["ended", "idle", "interval"] = "ended"


@dataclass(frozen=True)
class PreCompress:
    """The agent is about to drop context. Its turns are all earlier in the same stream."""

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
    kind: ClassVar = Kind.RECALL
    query: str


Payload = Turn | SessionEnd | PreCompress | Mirror | ToolUse | Recall

_FLAT_PAYLOADS: dict[Kind, type[Payload]] = {
    cls.kind: cls for cls in (SessionEnd, PreCompress, Mirror, ToolUse, Recall)
}


def encode(value: Payload | Origin) -> str:
    return json.dumps(
        {"v": PAYLOAD_VERSION, **_fields(value)},
        default=_fields,
        ensure_ascii=False,
        separators=(",", ":"),
    )


def decode_origin(data: str) -> Origin:
    return Origin(**_load(data))


def decode_turn(data: str) -> Turn:
    return Turn(tuple(_message(**message) for message in _load(data)["messages"]))


def decode(kind: Kind, data: str) -> Payload:
    return decode_turn(data) if kind is Kind.TURN else _FLAT_PAYLOADS[kind](**_load(data))


def _fields(value: object) -> dict[str, Any]:
    return {name: item for name, item in vars(value).items() if item not in (None, ())}


def _load(data: str) -> dict[str, Any]:
    fields: dict[str, Any] = json.loads(data)
    del fields["v"]
    return fields


def _message(tool_calls: tuple[dict[str, str], ...] = (), **fields: Any) -> Message:
    return Message(tool_calls=tuple(ToolCall(**call) for call in tool_calls), **fields)
