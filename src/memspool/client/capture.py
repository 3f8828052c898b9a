"""Makes writes of a session's turns and transcripts, with a digest for each message."""

from collections.abc import Sequence
from dataclasses import dataclass

from memspool.errors import EventTooLarge
from memspool.events import Message, Origin, Turn
from memspool.ingest.cleaning import Cleaner, without_summary
from memspool.ingest.runtime import Runtime
from memspool.ingest.transcript import digest, exchange_of
from memspool.ingest.writes import Finish, NewTurn, Transcript
from memspool.journal.search import passages


@dataclass(frozen=True)
class Capture:
    runtime: Runtime
    origin: Origin
    parents: list[str]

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
        author = author and cleaner.text(author)
        author = author or (messages[0].name if messages[0].role == "user" else None)
        turn = Turn(tuple(messages))
        cleaner.check(turn)
        self.runtime.write(
            NewTurn(
                self.origin,
                self.parents,
                turn,
                passages.of_turn(turn, author),
                digests,
                author,
                key,
                lambda: list(map(digest, _clean(cleaner, transcript)[0])),
            )
        )

    def transcript(self, given: Sequence[object], finish: Finish) -> None:
        """Journal what is new as turns, then `finish`. A message too large is raised last."""
        messages, refused = _clean(self.runtime.cleaner, given)
        digests = list(map(digest, messages))
        self.runtime.write(Transcript(self.origin, self.parents, messages, digests, finish))
        if refused:
            raise refused


def _clean(cleaner: Cleaner, given: Sequence[object]) -> tuple[list[Message], EventTooLarge | None]:
    messages, refused = [], None
    for index, raw in enumerate(given):
        try:
            if message := cleaner.message(raw):
                cleaner.check(Turn((message,)))
                messages.append(message)
        except EventTooLarge as error:
            refused = EventTooLarge(f"messages[{index}]: {error}; the other messages were")
    return messages, refused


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
