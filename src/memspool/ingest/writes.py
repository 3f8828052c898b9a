"""Defines each write that an agent can make, and how it is applied to the journal.

A write is a value, so that it can wait in the inbox, or in the spool while the journal is out of
reach. Those outlive an upgrade: never rename a class or a field, and give a new field a default.
"""

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, NamedTuple

from pydantic import PlainSerializer, PlainValidator

from memspool.config.settings import Settings
from memspool.events import Kind, Message, Mirror, Origin, SessionEnd, ToolUse, Turn
from memspool.ingest.cleaning import size_of
from memspool.ingest.transcript import align, ends_in_reply
from memspool.journal.db.database import Lock
from memspool.journal.records import entries, memory_files, sessions, tombstones, transcripts, undo
from memspool.journal.records.events import Appender
from memspool.journal.records.sessions import LoadedSessions, SessionWriter, UnconfirmedTurn

# So that a long transcript never keeps other writers waiting.
_TURNS_PER_COMMIT = 100
_CHARS_PER_COMMIT = 200_000
_UNCONFIRMED_KEPT = 200
_MESSAGES_THAT_CAN_WAIT = 200
# Each commit aligns the whole transcript anew, since another writer may have added to the chat. To
# keep the total linear, it then goes on storing for at least this many times as long.
_STORING_PER_ALIGNING = 3

Lazy = Annotated[
    Callable[[], list[str] | None],
    PlainSerializer(lambda get: get()),
    PlainValidator(lambda value: lambda: value),
]
"""A list that is computed only if it is needed, or if the write is spooled."""


def no_transcript() -> None:
    """Stand for the digests of a conversation that the agent has not given."""


Finish = Literal["checkpoint", "interval", "ended"]


@dataclass(frozen=True)
class Limits:
    """The writer's settings that applying a write depends on, as a worker's may differ."""

    session_idle_seconds: float
    commit_turns: int
    max_event_bytes: int

    @classmethod
    def of(cls, settings: Settings) -> "Limits":
        """Take them from a profile's settings."""
        return cls(settings.session_idle_seconds, settings.commit_turns, settings.max_event_bytes)


class Applied(NamedTuple):
    """The result of applying a write, which needs a further transaction unless `whole`."""

    whole: bool = True
    job: int | None = None
    same_as: int | None = None
    """The id of the event that it only repeats."""


@dataclass(frozen=True)
class Write(ABC):
    """Something that an agent has handed over, checked and cleaned."""

    origin: Origin
    lock: ClassVar[Lock] = "records"

    @property
    def can_wait(self) -> bool:
        """Whether it may wait in the inbox: it cannot be refused, and needs no long transaction."""
        return False

    @property
    def kind(self) -> Kind:
        """The kind of event that it most likely becomes."""
        return Kind.TURN

    @abstractmethod
    def apply(self, appender: Appender, limits: Limits, loaded: LoadedSessions | None) -> Applied:
        """Make the change within the appender's transaction."""


@dataclass(frozen=True)
class InSession(Write):
    """A write to a conversation."""

    parents: list[str]
    """The sessions that this one branched from, nearest first."""

    @property
    def can_wait(self) -> bool:
        return True

    @property
    def caller_key(self) -> str | None:
        """The key that makes it count once."""
        return None

    def _session(
        self, appender: Appender, limits: Limits, loaded: LoadedSessions | None
    ) -> SessionWriter:
        session = SessionWriter(appender, self.origin, limits, loaded)
        session.inherit(self.parents)
        return session


@dataclass(frozen=True)
class NewTurn(InSession):
    """A finished turn, from `sync_turn`. It counts once, even if a transcript brought it first."""

    turn: Turn
    digests: list[str]
    author: str | None
    key: str | None
    transcript: Lazy
    """The digests of the whole conversation, if the agent gave it."""

    @property
    def caller_key(self) -> str | None:
        return self.key

    def apply(self, appender: Appender, limits: Limits, loaded: LoadedSessions | None) -> Applied:
        session = self._session(appender, limits, loaded)
        if self.key is not None and (stored := session.event_with_key(self.key)) is not None:
            return Applied(same_as=stored)
        turn, digests = self.turn, self.digests
        if earlier := self._take_unconfirmed(session):
            rest = _not_among(digests, earlier.digests)
            if not rest:
                session.assign_key(earlier.event_id, self.key)
                return Applied(same_as=earlier.event_id)
            turn, digests = Turn(tuple(turn.messages[i] for i in rest)), [digests[i] for i in rest]
        session.add_turn(turn, None, self.author, self.key)
        session.extend_seen(digests)
        return Applied()

    def _take_unconfirmed(self, session: SessionWriter) -> UnconfirmedTurn | None:
        """Find this turn among those that a transcript brought before their `sync_turn` came."""
        for position, earlier in enumerate(session.ahead):
            same_end = not ends_in_reply(earlier.digests) or earlier.digests[-1] == self.digests[-1]
            same_author = not self.author or earlier.author in (None, self.author)
            if earlier.digests[0] == self.digests[0] and same_end and same_author:
                if self._said_again(session):
                    break
                session.set_ahead(session.ahead[:position] + session.ahead[position + 1 :])
                return earlier
        session.set_ahead([])
        return None

    def _said_again(self, session: SessionWriter) -> bool:
        digests = self.transcript() or []
        new = align(session.seen(), digests).new if digests else []
        return any(digests[index] == self.digests[0] for index in new)


@dataclass(frozen=True)
class Transcript(InSession):
    """A whole conversation, whose new messages become turns. Applying it twice does no harm."""

    messages: list[Message]
    digests: list[str]
    finish: Finish

    @property
    def can_wait(self) -> bool:
        return len(self.messages) <= _MESSAGES_THAT_CAN_WAIT

    @property
    def kind(self) -> Kind:
        return Kind.PRE_COMPRESS if self.finish == "checkpoint" else Kind.END

    def apply(self, appender: Appender, limits: Limits, loaded: LoadedSessions | None) -> Applied:
        session = self._session(appender, limits, loaded)
        if self.messages and not self._add_some(appender, session, limits.max_event_bytes):
            return Applied(whole=False)
        if self.finish == "checkpoint":
            session.add_checkpoint()
        else:
            session.end(SessionEnd(self.finish))
        return Applied()

    def _add_some(self, appender: Appender, session: SessionWriter, limit: int) -> bool:
        """Store one commit's share of the new messages, and return whether none is left."""
        tx, profile, messages, digests = appender.tx, appender.profile, self.messages, self.digests
        began = time.monotonic()
        alignment = align(session.seen(), digests)
        if not alignment.new:
            return True
        aligned = time.monotonic()
        store_until = aligned + _STORING_PER_ALIGNING * (aligned - began)
        added: set[int] = set()
        ahead = list(session.ahead)
        room = _CHARS_PER_COMMIT
        for count, exchange in enumerate(alignment.exchanges(messages)):
            if (room <= 0 or count >= _TURNS_PER_COMMIT) and time.monotonic() >= store_until:
                break
            room -= sum(len(messages[i].text) for i in exchange)
            first = messages[exchange[0]]
            author = first.name if first.role == "user" else None
            turns = list(within_limit([messages[i] for i in exchange], limit))
            added.update(exchange)
            if any(tombstones.has_just_lost(tx, profile, self.origin, turn) for turn in turns):
                continue
            for turn in turns:
                event_id = session.add_turn(turn, None, author)
            new = [digests[i] for i in exchange]
            if first.role == "user":
                ahead.append(UnconfirmedTurn(event_id, new, author))
            elif ahead and not ends_in_reply(ahead[-1].digests):  # a turn caught half-way goes on
                ahead[-1] = UnconfirmedTurn(event_id, ahead[-1].digests + new, ahead[-1].author)
        session.set_ahead(ahead[-_UNCONFIRMED_KEPT:])
        merged = (m for m in alignment.merged if isinstance(m, str) or m in added)
        seen = [m if isinstance(m, str) else digests[m] for m in merged]
        transcripts.replace(tx, profile, self.origin.session_id, seen)
        return len(added) == len(alignment.new)


@dataclass(frozen=True)
class Aside(InSession):
    """A turn that is in no transcript, such as a subagent's result."""

    turn: Turn
    key: str

    def apply(self, appender: Appender, limits: Limits, loaded: LoadedSessions | None) -> Applied:
        session = self._session(appender, limits, loaded)
        if not session.has_key(self.key):
            session.add_turn(self.turn, None, None, self.key)
        return Applied()


@dataclass(frozen=True)
class Asked:
    """A user's message that the host has taken back."""

    name: str
    words: str
    before: float
    after: float = 0

    def started(self, exchange: undo.Exchange) -> bool:
        """Say whether this message started the exchange, perhaps after an interrupted one."""
        asked = exchange.asked
        same = asked.split() == self.words.split() or asked.endswith(f"\n\n{self.words}")
        return same and not exchange.undone and self.after < exchange.created_at < self.before


@dataclass(frozen=True)
class Undo(Write):
    """A request to take back turns."""

    lock: ClassVar[Lock] = "profile"  # so that no worker begins to send one meanwhile

    parents: list[str]
    undone: list[Asked] | None
    """The messages to take back, or None for the last turn."""

    def apply(self, appender: Appender, limits: Limits, loaded: LoadedSessions | None) -> Applied:
        tx, profile, chats = appender.tx, appender.profile, [self.origin.session_id, *self.parents]
        exchanges = undo.latest(tx, profile, chats)
        if self.undone is None:
            if last := next((exchange for exchange in exchanges if not exchange.undone), None):
                undo.take_back(tx, profile, last, "last")
            return Applied()
        done = undo.names(tx, profile, chats)
        for each in (each for each in self.undone if each.name not in done):
            if exchange := next(filter(each.started, exchanges), None):
                undo.take_back(tx, profile, exchange, each.name)
        return Applied()


@dataclass(frozen=True)
class Resumption(Write):
    """Notice that an agent has resumed a session."""

    def apply(self, appender: Appender, limits: Limits, loaded: LoadedSessions | None) -> Applied:
        sessions.resume(appender.tx, appender.profile, self.origin.session_id)
        return Applied()


@dataclass(frozen=True)
class EntryChange(Write):
    """A change to a memory entry, from `Session.mirror`."""

    change: Mirror

    @property
    def can_wait(self) -> bool:
        return self.change.action == "add"  # the others are refused if they name several entries

    @property
    def kind(self) -> Kind:
        return Kind.MIRROR

    def apply(self, appender: Appender, limits: Limits, loaded: LoadedSessions | None) -> Applied:
        change = self.change
        entries.mirror(
            appender, self.origin, change.action, change.target, change.text, change.previous
        )
        return Applied()


@dataclass(frozen=True)
class FileChange(Write):
    """A change to MEMORY.md or USER.md that the host has made itself."""

    change: Mirror
    file_entries: Lazy

    def apply(self, appender: Appender, limits: Limits, loaded: LoadedSessions | None) -> Applied:
        memory_files.report(appender, self.origin, self.change, self.file_entries())
        return Applied()


@dataclass(frozen=True)
class ToolWrite(Write):
    """A call of a provider's tool that changes its memories."""

    use: ToolUse
    remembers: str
    ref: str | None
    retracts: bool

    def apply(self, appender: Appender, limits: Limits, loaded: LoadedSessions | None) -> Applied:
        appended = entries.tool_write(
            appender, self.origin, self.use, self.remembers, self.ref, retracts=self.retracts
        )
        return Applied(job=appended.delivery_id)


BY_NAME: dict[str, type[Write]] = {
    kind.__name__: kind
    for kind in (NewTurn, Transcript, Aside, Undo, Resumption, EntryChange, FileChange, ToolWrite)
}


def _not_among(digests: list[str], stored: list[str]) -> list[int]:
    """Return the indexes of new digests. Repeats count, as some models reuse a tool call id."""
    left = Counter(stored)
    rest = []
    for index, each in enumerate(digests):
        left[each] -= 1
        if left[each] < 0:
            rest.append(index)
    return rest


def within_limit(messages: list[Message], limit: int) -> Iterator[Turn]:
    """Group messages into turns of at most `limit` bytes."""
    part: list[Message] = []
    size = 0
    for message in messages:
        own = size_of(Turn((message,)))
        if part and size + own > limit:
            yield Turn(tuple(part))
            part, size = [], 0
        part.append(message)
        size += own
    yield Turn(tuple(part))
