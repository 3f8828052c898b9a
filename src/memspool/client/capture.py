"""Journals a session's turns, each message once, whichever call brings it and in whatever order."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from memspool.client.cleaning import Cleaner, size_of, without_summary
from memspool.client.runtime import Runtime
from memspool.client.transcript import align, digest, ends_in_reply, exchange_of
from memspool.errors import EventTooLarge
from memspool.events import Message, Origin, Turn
from memspool.journal import passages
from memspool.journal.sessions import Ahead, SessionWriter

# So that a long transcript never keeps other writers waiting.
_TURNS_PER_COMMIT = 100
_CHARS_PER_COMMIT = 200_000
_AHEAD_KEPT = 200


@dataclass(frozen=True)
class _Transcript:
    messages: list[Message]
    digests: list[str]
    refused: EventTooLarge | None


@dataclass(frozen=True)
class Capture:
    runtime: Runtime
    origin: Origin
    parents: Sequence[str] = ()
    """The sessions that this one branched from, nearest first."""

    def turn(
        self,
        user: object,
        assistant: object,
        transcript: Sequence[object],
        key: str | None,
        author: str | None,
    ) -> None:
        cleaner = self.runtime.cleaner
        sides = (without_summary(cleaner.content(side)) for side in (user, assistant))
        messages, digests = _assemble(cleaner, transcript, *sides)
        if not messages:
            return
        author = author or (messages[0].name if messages[0].role == "user" else None)
        turn = Turn(tuple(messages))
        cleaner.check(turn)
        excerpts = passages.of_turn(turn, author)
        with self.session() as session:
            if key is not None and session.has_key(key):
                return
            earlier = self._take_ahead(session, digests, author, transcript)
            if earlier:
                rest = _not_among(digests, earlier.digests)
                if not rest:
                    session.assign_key(earlier.event_id, key)
                    return
                turn, digests = Turn(tuple(messages[i] for i in rest)), [digests[i] for i in rest]
                excerpts = passages.of_turn(turn, author)
            session.add_turn(turn, excerpts, author, key)
            session.extend_seen(digests)

    def transcript(self, given: Sequence[object], finish: Callable[[SessionWriter], None]) -> None:
        """Journal what is new as turns, then call `finish`. A message too large is raised last."""
        transcript = self._clean(given)
        while True:
            with self.session() as session:
                if not transcript.messages or self._add_some(session, transcript):
                    finish(session)
                    break
            time.sleep(0.005)  # the write lock has no queue; let others have it
        if transcript.refused:
            raise transcript.refused

    @contextmanager
    def session(self) -> Iterator[SessionWriter]:
        with self.runtime.appending() as appender:
            session = SessionWriter(appender, self.origin, self.runtime.profile.settings)
            if self.parents:
                session.inherit(self.parents)
            yield session

    def _clean(self, given: Sequence[object]) -> _Transcript:
        cleaner = self.runtime.cleaner
        messages, refused = [], None
        for index, raw in enumerate(given):
            try:
                if message := cleaner.message(raw):
                    cleaner.check(Turn((message,)))
                    messages.append(message)
            except EventTooLarge as error:
                refused = EventTooLarge(f"messages[{index}]: {error}; the other messages were")
        return _Transcript(messages, [digest(message) for message in messages], refused)

    def _add_some(self, session: SessionWriter, transcript: _Transcript) -> bool:
        """True once nothing new is left."""
        messages, digests = transcript.messages, transcript.digests
        alignment = align(session.seen(), digests)
        exchanges = alignment.exchanges(messages)
        if not exchanges:
            return True
        added: set[int] = set()
        ahead = list(session.ahead)
        room = _CHARS_PER_COMMIT
        for exchange in exchanges[:_TURNS_PER_COMMIT]:
            if room <= 0:
                break
            room -= sum(len(messages[i].text) for i in exchange)
            first = messages[exchange[0]]
            author = first.name if first.role == "user" else None
            for turn in _within_limit([messages[i] for i in exchange], self.runtime.cleaner.limit):
                event_id = session.add_turn(turn, passages.of_turn(turn, author), author)
            added.update(exchange)
            new = [digests[i] for i in exchange]
            if first.role == "user":
                ahead.append(Ahead(event_id, new, author))
            elif ahead and not ends_in_reply(ahead[-1].digests):  # a turn caught half-way goes on
                ahead[-1] = Ahead(event_id, ahead[-1].digests + new, ahead[-1].author)
        session.set_ahead(ahead[-_AHEAD_KEPT:])
        merged = (m for m in alignment.merged if isinstance(m, str) or m in added)
        session.replace_seen([m if isinstance(m, str) else digests[m] for m in merged])
        return len(added) == len(alignment.new)

    def _take_ahead(
        self,
        session: SessionWriter,
        digests: list[str],
        author: str | None,
        given: Sequence[object],
    ) -> Ahead | None:
        """Find this turn among those that a transcript brought before their `sync_turn` came."""
        for position, earlier in enumerate(session.ahead):
            same_end = not ends_in_reply(earlier.digests) or earlier.digests[-1] == digests[-1]
            same_author = not author or earlier.author in (None, author)
            if earlier.digests[0] == digests[0] and same_end and same_author:
                if given and self._said_again(session, given, digests[0]):
                    break
                session.set_ahead(session.ahead[:position] + session.ahead[position + 1 :])
                return earlier
        session.set_ahead([])
        return None

    def _said_again(self, session: SessionWriter, given: Sequence[object], opening: str) -> bool:
        transcript = self._clean(given)
        alignment = align(session.seen(), transcript.digests)
        return any(transcript.digests[index] == opening for index in alignment.new)


def _assemble(
    cleaner: Cleaner, transcript: Sequence[object], user: str, assistant: str
) -> tuple[list[Message], list[str]]:
    """The turn in the caller's words, with the transcript's tool traffic and under its digests."""
    between = exchange_of(cleaner, transcript, user, assistant)
    asked = between.pop(0) if between and between[0].role == "user" else None
    replied = between.pop() if assistant.strip() and between and between[-1].is_reply else None
    pairs = [(message, message) for message in between]
    if user.strip():
        said = Message("user", user, name=asked.name if asked else None)
        pairs.insert(0, (said, asked or said))
    if assistant.strip():
        said = Message("assistant", assistant)
        pairs.append((said, replied or said))
    return [said for said, _ in pairs], [digest(original) for _, original in pairs]


def _not_among(digests: list[str], stored: list[str]) -> list[int]:
    """Counted, as some models give every tool call the same id."""
    left = Counter(stored)
    rest = []
    for index, each in enumerate(digests):
        left[each] -= 1
        if left[each] < 0:
            rest.append(index)
    return rest


def _within_limit(messages: list[Message], limit: int) -> Iterator[Turn]:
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
