"""The shapes of what the client's calls return. At run time each is a plain `dict`."""

from typing import Any, Literal, TypedDict

WriteState = Literal["pending", "delivered", "dead", "discarded", "skipped", "unknown"]
"""How far a write has come. "skipped" means that the session records nothing, and "unknown" that
the journal does not have the write: it is not committed yet, or was rolled back or erased."""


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


class IndexStatus(TypedDict):
    """How far the history is indexed for recall."""

    model: str | None
    multilingual: bool | None
    """False if only English messages are recalled by meaning. None until the model is loaded."""
    passages: int
    """The number of excerpts that a model should embed."""
    embedded: int
    outdated: int
    """The number of an earlier release's excerpts that wait to be split anew."""
    words_only: str | None
    """Why recall is by words alone, or None if the model is at work."""


class JournalFigures(TypedDict):
    """The part of `Status` that is read from the journal. It has Nones if that is out of reach."""

    pending: int | None
    delivered: int | None
    dead: int | None
    oldest_pending_seconds: float | None
    paused: bool | None
    last_error: str | None
    workers: list[Worker]
    index: IndexStatus | None


class Status(JournalFigures):
    """What `Client.status` returns, and `memspool status --json` prints."""

    healthy: bool
    profile: str
    provider: str
    spooled: int
    transport: Literal["redis", "in-process"] | None
    problems: list[Problem]


class NotDeleted(TypedDict):
    """A reason why a provider keeps something, and the number of writes that it covers."""

    reason: str
    writes: int


class ProviderErasure(TypedDict):
    """What has become of the forgotten writes at one provider."""

    provider: str
    writes: int
    pending_jobs: list[int]
    waiting_for: str | None
    not_deleted: list[NotDeleted]


class RemainingCopy(TypedDict):
    """A place that may still hold forgotten text."""

    place: str
    note: str


class ForgetReport(TypedDict):
    """What `Client.forget` has erased or, in a dry run, would erase."""

    erased: bool
    turns: int
    entries: int
    tool_calls: int
    titles: int
    """The number of sessions that lose their title or a person's name."""
    cancelled: int
    sessions: list[str]
    excerpts: list[str]
    providers: list[ProviderErasure]
    remains: list[RemainingCopy]


class PruneReport(TypedDict):
    """What `Client.prune` has dropped or, in a dry run, would drop."""

    pruned: bool
    turns: int
    events: int
    kept: int
    freed_bytes: int | None


class SwitchReport(TypedDict):
    """The change that `Client.switch` has made, and the amounts that it has queued for replay."""

    provider: str
    former: str | None
    sessions: int
    turns: int
    entries: int
    facts: int
    characters: int
    notes: list[str]


class ImportProblem(TypedDict):
    """A line or a file that could not be imported."""

    file: str
    place: str
    cause: str


class HistoryCounts(TypedDict):
    """How much history was imported or exported."""

    sessions: int
    turns: int
    entries: int


class ImportReport(HistoryCounts):
    """What `Client.import_history` returns. `docs/importing.md` explains each count."""

    known: int
    skipped: int
    forgotten: int
    queued: int
    broken: int
    problems: list[ImportProblem]
    left_out: dict[str, int]
    """What was not imported, counted by kind, such as "reasoning"."""
    skipped_files: list[str]


class ExportReport(HistoryCounts):
    """What `Client.export_history` returns, with the jobs that are unfinished."""

    pending: int
    dead: int


class SearchResult(TypedDict):
    """An excerpt or a memory that `Session.search` has found."""

    id: str
    text: str
    score: float
    """Higher is better. It compares the results of one search, and no others."""
    source: Literal["conversation", "note", "provider"]
    speaker: str | None
    """In a conversation: "User", "Assistant", or the author's name."""
    session_id: str | None
    created_at: float | None
    """Seconds since the epoch. None for a memory that the provider gives no time."""


class SessionSummary(TypedDict):
    """A conversation that `Client.sessions` lists, with the times of its first and last turns."""

    id: str
    title: str | None
    platform: str
    project: str | None
    """The path of the repository in which the agent ran."""
    turns: int
    created_at: float
    updated_at: float


class StoredMemory(TypedDict):
    """A memory that `Client.memories` lists."""

    id: str
    text: str
    source: Literal["memory", "user", "provider"]
    """A mirrored entry of MEMORY.md or of USER.md, or one of the provider's own memories."""
    updated_at: float | None
