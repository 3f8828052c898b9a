"""The shapes of what the client's calls return. At run time each is a plain `dict`."""

from typing import Any, Literal, TypedDict


class ToolSchema(TypedDict):
    """A provider's tool, as an OpenAI function schema."""

    name: str
    description: str
    parameters: dict[str, Any]


class Problem(TypedDict):
    """Something that keeps memory from flowing, and what to do about it."""

    cause: str
    cure: str


class Worker(TypedDict):
    """A worker that has shown a sign of life in the last few seconds."""

    pid: int
    host: str


class JournalFigures(TypedDict):
    """The part of `Status` that is read from the journal. It has Nones if that is out of reach."""

    pending: int | None
    delivered: int | None
    dead: int | None
    oldest_pending_seconds: float | None
    paused: bool | None
    last_error: str | None
    workers: list[Worker]


class Status(JournalFigures):
    """What `Client.status` returns, and `memspool status --json` prints."""

    healthy: bool
    profile: str
    provider: str
    spooled: int
    transport: Literal["redis", "in-process"] | None
    problems: list[Problem]
