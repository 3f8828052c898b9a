"""Defines what a provider's package supplies.

A `Provider` holds the settings and the description, and agents load it too. An `Adapter` makes the
requests, and exists only in workers. Adapters are synchronous, start no threads, are called from
several threads at once, and end each call with a receipt or an error from `outcomes`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from memspool.config.profile import Profile
from memspool.config.sources import HomeFiles
from memspool.events import Forget, Mirror, Origin, PreCompress, SessionEnd, ToolUse, Turn
from memspool.providers.outcomes import NOTHING_TO_SEND, Receipt
from memspool.providers.tools import Tool

P = TypeVar("P", covariant=True)
Answers = Mapping[str, str]

_NO_WAY = "its adapter has no way to delete"


class Guarantee(StrEnum):
    """What an adapter promises about a write that is sent again after a lost reply."""

    IDEMPOTENT = "idempotent"
    """A resend under the same key changes nothing, so it may follow at once."""
    READ_BACK = "read-back"
    """After a lost reply the worker waits `settle_seconds`, then the adapter looks first."""
    AT_LEAST_ONCE = "at-least-once"
    """A write whose reply was lost is sent again, and may take effect twice."""


class Steps(Protocol):
    """The finished steps of a write. They survive retries and the death of the worker."""

    def get(self, name: str) -> Any:
        """Return the value recorded under this name, or None."""

    def record(self, name: str, value: Any) -> None:
        """Keep a JSON value. Raises, and so stops the write, if the worker lost its lease."""


def once(steps: Steps, name: str, find: Callable[[], Any]) -> Any:
    """Call `find` on the first attempt only, before the write can change its answer."""
    if steps.get(name) is None:
        steps.record(name, find())
    return steps.get(name)


class Notes(Protocol):
    """What an adapter keeps between calls. All workers share it, and it outlives them."""

    def count(self, name: str) -> int:
        """Add one to a counter and return it. One left alone for 30 days starts again."""

    def cached(self, name: str) -> Any:
        """Return the last value from `refresh`, or None if a memory was removed or replaced."""

    def refresh(self, name: str, fetch: Callable[[], Any]) -> Any:
        """Call `fetch`, and cache and return its JSON value."""


@dataclass(frozen=True, kw_only=True)
class Job(Generic[P]):
    """One write for an adapter to deliver, with what earlier attempts recorded."""

    key: str
    """A UUID, the same on every attempt."""
    origin: Origin
    created_at: float
    payload: P
    steps: Steps
    in_doubt: bool = False
    """An earlier attempt may have taken effect."""
    batch_key: str = ""
    """For a turn: names its batch on every attempt, even after a member was discarded."""
    subject: str | None = None
    """Names the entry that a mirror write changes, through all its versions."""
    ref: str | None = None
    """The receipt's `ref` from the last write to the same subject."""
    history: Callable[[], list[Turn]] = list
    """For an end or a compression: the session's turns since the previous event of its kind."""
    recent: Callable[[], list[Turn]] = list
    """The last of those: the turns that neither an end nor a compression has followed before."""


@dataclass(frozen=True)
class Memory:
    """One piece of text that a provider recalled."""

    text: str
    ref: str | None = None
    standing: bool = False
    """True of a profile or summary, which bears on every message."""
    updated_at: float | None = None
    """When the provider stored or last changed it, in seconds since the epoch, if it says so."""


class Adapter(ABC):
    """Delivers writes to a provider and reads from it.

    A session's turns all reach `sync_turns`, once each, before its compression or its end.
    """

    notes: Notes
    """Set by the worker once `connect` has returned."""

    @abstractmethod
    def sync_turns(self, jobs: Sequence[Job[Turn]]) -> Receipt:
        """Store turns that share an origin. A rejected batch comes back one turn at a time."""

    def pre_compress(self, job: Job[PreCompress]) -> Receipt:
        """Tell the provider that the agent is about to compress the session's context."""
        return NOTHING_TO_SEND

    def session_end(self, job: Job[SessionEnd]) -> Receipt:
        """Tell the provider that the session has ended."""
        return NOTHING_TO_SEND

    @abstractmethod
    def mirror(self, job: Job[Mirror]) -> Receipt:
        """Copy a change to an entry of the agent's own memory files to the provider."""

    @abstractmethod
    def write_tool(self, job: Job[ToolUse]) -> Receipt:
        """Run a tool that changes memory. The model's mistakes are an `error` in the result."""

    @abstractmethod
    def read_tool(self, use: ToolUse, origin: Origin) -> dict[str, Any]:
        """Run a tool that only reads, and return its answer."""

    @abstractmethod
    def recall(self, query: str, origin: Origin) -> list[Memory]:
        """Return the memories that bear on `query`, best first."""

    def recall_in_stages(
        self, query: str, origin: Origin, so_far: Callable[[list[Memory]], None]
    ) -> list[Memory]:
        """Recall, passing early results to `so_far`. They are used until the slow part returns."""
        return self.recall(query, origin)

    def list_memories(self, origin: Origin, limit: int) -> list[Memory]:
        """List what `recall` could return for this origin. Called only if `Provider.lists` is true.

        Return `limit` of them, the newest if there is a choice, or all if there are fewer. Each has
        the text and `ref` that `recall` gives it, and none is standing. Workers keep a copy, which
        is searched for each message with no wait for the provider.
        """
        raise NotImplementedError

    def forget(self, job: Job[Forget]) -> Mapping[str, str]:
        """Delete what earlier writes stored. Called only if `Provider.cannot_forget` is None.

        Returns why, by `Sent.key`, for each write of which something stays. The key "" is for
        what belongs to no one write. A reason is a fixed clause, and holds none of the user's text.
        What is not there counts as deleted, as the call may be repeated. It raises as a write does.

        Delete a write whole or not at all. If it also held turns that are not forgotten, those are
        sent again under a new `batch_key`, and an end or a compression is repeated.
        `job.origin` has no title, author, `user_name` or `chat_name`.
        """
        return dict.fromkeys((write.key for write in job.payload.writes), _NO_WAY)

    def check(self, origin: Origin) -> None:
        """Raise unless the provider can be used with these settings. It must store nothing."""
        self.recall("connection check", origin)

    @abstractmethod
    def close(self) -> None:
        """Release the adapter's connections and files."""


@dataclass(frozen=True, kw_only=True)
class About:
    """A few words for each column of the table that `memspool providers` prints."""

    storage: str
    cost: str
    needs: str


@dataclass(frozen=True, kw_only=True)
class Question:
    """One setting that `memspool setup` asks for."""

    key: str
    """The question's name in `memspool setup --set KEY=VALUE`."""
    prompt: str
    default: str | None = field(default=None, repr=False)
    """The present value, if there is one. That of a secret is never shown."""
    choices: Sequence[str] = ()
    secret: bool = False
    required: bool = False
    when: Callable[[Answers], bool] = lambda _: True
    """Whether to ask it, given the earlier answers."""


def yes_or_no(key: str, prompt: str, present: bool) -> Question:
    """Build a question whose answer is `true` or `false`."""
    return Question(key=key, prompt=prompt, default=str(present).lower(), choices=("true", "false"))


class Provider(ABC):
    """Describes a provider: the class holds the defaults, and an instance applies the settings."""

    name: str
    about: About
    guarantee: Guarantee
    tools: Sequence[Tool[Any]]
    system_prompt: str

    local = False
    """The store is on this machine's disk, and one worker owns it."""
    batch_turns = 1
    batch_chars = 1_000_000
    """The most turns and text that one call of `sync_turns` takes. One turn alone may be longer."""
    gather_turns = 1
    """A session's turns wait until there are this many, another event follows, or 15 minutes."""
    one_stream = False
    """All of the profile's writes go one at a time, in order."""
    captures = True
    """False if the user has opted out: no turn or mirror write is journaled. Tools still work."""
    recalls = True
    """False if the user has opted out: `prefetch` returns nothing. Tools still work."""
    lists = False
    """The adapter has `list_memories`, and a search of that list can stand in for its `recall`."""
    cannot_forget: str | None = _NO_WAY
    """Why `memspool forget` can delete nothing there. None if the adapter has `forget`, in which
    case its refs and steps must hold no conversation text."""
    cannot_isolate: str | None = "its adapter does not declare that it keeps users apart"
    """Why named users share their memories there. None if the adapter keeps what it is sent under
    an `isolated` origin from every other user, in recall and in each tool."""
    shared_by_default = False
    """Stock Hermes keeps all of a profile's users in one store, and so does the adapter for an
    origin that is not `isolated`."""
    rereads_turns = True
    """False if its adapter never calls `Job.history` or `Job.recent`."""
    secrets: Sequence[str] = ()
    """The provider's keys, to be kept out of what is stored."""

    @abstractmethod
    def __init__(self, profile: Profile) -> None:
        """Read the settings, and nothing else. A wrong one raises `SettingsError`."""

    @abstractmethod
    def connect(self) -> Adapter:
        """Make the adapter without waiting. Raises `Misconfigured` if a setting is missing."""

    def store(self) -> tuple[str | Path, str] | None:
        """Return where the memories are, without any key, and the setting that chooses the place.

        `memspool doctor` takes two profiles with equal places to share their memories.
        """
        return None

    def is_shared_for(self, origin: Origin) -> bool:
        """Say whether what this origin writes goes to a store that all users share."""
        return bool(self.cannot_isolate or (self.shared_by_default and not origin.isolated))

    @classmethod
    def settings_files(cls, profile: Profile) -> Sequence[Path]:
        """List the provider's files, present or not, to watch beside `config.yaml` and `.env`."""
        return ()

    @classmethod
    def questions(cls, profile: Profile) -> Sequence[Question]:
        """List what `memspool setup` asks, in order."""
        return ()

    @classmethod
    def save(cls, profile: Profile, answers: Answers) -> Sequence[Path]:
        """Write the answers where the settings are read, and return the files that changed.

        `answers` has each question that applied and has a value, less the secrets left as they are.
        A secret that is to be removed is empty.
        """
        return ()


class _Setup(Protocol):
    def questions(self, files: HomeFiles) -> list[Question]: ...

    def save(self, files: HomeFiles, answers: Answers) -> list[Path]: ...


class BuiltIn(Provider):
    """The base of Memspool's own providers, each of which has a module `setup.py`."""

    setup: _Setup
    file: str | None = None
    """The name of the provider's settings file in the home, if it has one."""

    @classmethod
    def settings_files(cls, profile: Profile) -> Sequence[Path]:
        return [profile.files.outer / cls.file] if cls.file else []

    @classmethod
    def questions(cls, profile: Profile) -> Sequence[Question]:
        return cls.setup.questions(profile.files)

    @classmethod
    def save(cls, profile: Profile, answers: Answers) -> Sequence[Path]:
        return cls.setup.save(profile.files, answers)
