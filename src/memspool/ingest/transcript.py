"""Finds a turn in a transcript, and works out which messages of a transcript are new.

The journal keeps a digest of each message it has seen, in order. A transcript is aligned with that
sequence rather than looked up in a set, so words that were really said twice count twice.
"""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, takewhile

from memspool.errors import EventTooLarge, InvalidInput
from memspool.events import Message, Turn
from memspool.ingest.cleaning import Cleaner, without_summary
from memspool.ingest.messages import ChatMessage, joined, read, read_side
from memspool.ingest.messages.reasoning import without_reasoning
from memspool.text.sequences import common_items, overlap, shared_start

# A digest starts with the part that its message plays.
_ASKS, _WORKS, _REPLIES = "u", "t", "r"
_EXCHANGES_SEARCHED = 8


def digest(message: Message) -> str:
    """Digest a message. Tool traffic goes by its ids, since compression shortens its text."""
    identity = message.tool_call_id or " ".join(c.id + c.name for c in message.tool_calls)
    text = f"{message.role} {identity or message.text.strip()}"
    part = _ASKS if message.role == "user" else _REPLIES if message.is_reply else _WORKS
    return part + hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def asks(digest: str) -> bool:
    """Say whether a digest is of a user's message."""
    return digest.startswith(_ASKS)


def ends_in_reply(digests: Sequence[str]) -> bool:
    """Say whether the last digest is of the assistant's answer."""
    return digests[-1].startswith(_REPLIES)


@dataclass(frozen=True)
class Alignment:
    """How a transcript lines up with the messages seen."""

    new: list[int]
    """Indexes into the transcript."""
    merged: list[str | int]
    """Both sequences as one: a digest for a known message, an index for a new one."""

    def exchanges(self, messages: Sequence[Message]) -> Iterator[list[int]]:
        """Group the new messages by the user's message that they follow."""
        group: list[int] = []
        for index in self.new:
            if group and any(m.role == "user" for m in messages[group[-1] + 1 : index + 1]):
                yield group
                group = []
            group.append(index)
        if group:
            yield group


def align(seen: list[str], digests: list[str]) -> Alignment:
    """Find the messages of a transcript that are not among those seen, in linear time."""
    # Usually one continues the other. The exchanges that both start with need no closer look.
    same = shared_start(seen, digests)
    known = next((i for i in range(same - 1, 0, -1) if asks(digests[i])), 0)
    merged: list[str | int] = [*seen[:known]]
    seen, digests = seen[known:], digests[known:]
    matches = _matches(seen, digests)
    prose = _prose(seen, digests, matches)
    new: list[int] = []
    unplaced: list[int] = []
    consumed = 0
    in_new_exchange = False
    for index, each in enumerate(digests):
        if each[0] == _ASKS:
            in_new_exchange = index not in matches or _other_reply(seen, digests, matches, index)
        # A "Done." that answers a new message is new, however often it was said before.
        if in_new_exchange or (index not in matches and index not in prose):
            unplaced.append(known + index)
        elif index in matches:
            merged += [*seen[consumed : matches[index]], *unplaced, each]
            new += unplaced
            consumed, unplaced = matches[index] + 1, []
    return Alignment([*new, *unplaced], [*merged, *seen[consumed:], *unplaced])


def _other_reply(seen: list[str], digests: list[str], matches: dict[int, int], index: int) -> bool:
    """Say whether the same question got another answer, and so was asked again."""
    before, now = _last_of_exchange(seen, matches[index]), _last_of_exchange(digests, index)
    answered = seen[before].startswith(_REPLIES) and digests[now].startswith(_REPLIES)
    return answered and now not in matches and seen[before] not in digests[index : now + 1]


def _prose(seen: list[str], digests: list[str], matches: dict[int, int]) -> set[int]:
    """Find what came with known tool calls, in a transcript that was stripped of tool traffic."""
    found = set()
    for index, position in matches.items():
        if digests[index][0] == _REPLIES and position > 0 and seen[position - 1][0] == _WORKS:
            while (index := index - 1) >= 0 and digests[index][0] == _REPLIES:
                if index in matches:
                    break
                found.add(index)
    return found


def _last_of_exchange(digests: list[str], index: int) -> int:
    while index + 1 < len(digests) and not digests[index + 1].startswith(_ASKS):
        index += 1
    return index


def _matches(seen: list[str], digests: list[str]) -> dict[int, int]:
    """Map positions in `digests` to positions in `seen`, both rising."""
    same = shared_start(seen, digests)
    old, given = seen[same:], digests[same:]
    # Reversed, because of equal matches the first is taken, and agents keep the latest.
    pairs = common_items(old[::-1], given[::-1])
    matches = {i: i for i in range(same)}
    matches |= {len(digests) - 1 - b: len(seen) - 1 - a for a, b in pairs}
    # Compression keeps the latest messages. If the rest of the transcript starts with those, what
    # follows them is new, however like it is to something that was dropped.
    if len(seen) - 1 not in matches.values() and (kept := overlap(old, given)):
        return dict(enumerate([*range(same), *range(len(seen) - kept, len(seen))]))
    return matches


def clean_all(
    cleaner: Cleaner, transcript: Sequence[object]
) -> tuple[list[Message], EventTooLarge | None]:
    """Clean a whole transcript. A message that is too large is left out, and its error returned."""
    given: list[ChatMessage] = []
    messages, refused = [], None
    for index, raw in enumerate(transcript):
        try:
            given += ({**each, "_index": index} for each in read(raw))
        except EventTooLarge as error:
            refused = _too_large(index, error)
        except InvalidInput as error:
            raise InvalidInput(f"messages[{index}]: {error}") from None
    for each in joined(given):
        try:
            if message := cleaner.message(each):
                cleaner.check(Turn((message,)))
                messages.append(message)
        except EventTooLarge as error:
            refused = _too_large(each["_index"], error)
    return messages, refused


def _too_large(index: int, error: EventTooLarge) -> EventTooLarge:
    return EventTooLarge(f"messages[{index}]: {error}; the other messages were")


def digests_of(cleaner: Cleaner, transcript: Sequence[object]) -> list[str]:
    """Digest the messages of a transcript that could have been stored."""
    digests: list[str] = []
    for raw in transcript:
        with suppress(InvalidInput):  # the call that brought it has said so
            digests += map(digest, clean_all(cleaner, [raw])[0])
    return digests


def turn_of(
    cleaner: Cleaner, user: object, assistant: object, transcript: Sequence[object]
) -> tuple[list[Message], list[str]]:
    """Build a turn from its two sides and the transcript's tool calls, and digest its messages.

    The words are the caller's, but a digest is of the transcript's own form of them, if it has one.
    """
    question = without_summary(cleaner.content(user))
    work, answer = _work_and_answer(cleaner, assistant)
    between = exchange_of(cleaner, transcript, question, answer) if transcript else []
    asked = between.pop(0) if between and between[0].role == "user" else None
    replied = between.pop() if answer.strip() and between and between[-1].is_reply else None
    if work:
        known = set(map(digest, between))
        between += [message for message in work if digest(message) not in known]
    pairs = [(message, message) for message in between]
    if question.strip():
        said = Message("user", question, name=asked.name if asked else None)
        pairs.insert(0, (said, asked or said))
    if answer.strip():
        said = Message("assistant", answer)
        pairs.append((said, replied or said))
    if not (isinstance(user, str) or asked):
        pairs[:0] = [(message, message) for message in _tool_results(cleaner, user)]
    return [said for said, _ in pairs], [digest(original) for _, original in pairs]


def _tool_results(cleaner: Cleaner, user: object) -> list[Message]:
    """Return the results that come in the user's name, as Anthropic's and Gemini's do."""
    given = read_side(user, "user")
    if any(each["role"] == "assistant" for each in given):
        return []  # they are of earlier turns
    return _cleaned(cleaner, [each for each in given if each["role"] == "tool"])


def _work_and_answer(cleaner: Cleaner, assistant: object) -> tuple[list[Message], str]:
    """Split the assistant's side, which may be a whole response, into tool traffic and a reply."""
    if assistant is None or isinstance(assistant, str):
        return [], without_summary(without_reasoning(cleaner.text(assistant or "")))
    backwards = reversed(read_side(assistant, "assistant"))
    # A framework's list of a run's messages has the user's too, which the other side gives.
    work = _cleaned(cleaner, list(takewhile(lambda each: each["role"] != "user", backwards)))[::-1]
    return (work[:-1], work[-1].text) if work and work[-1].is_reply else (work, "")


def exchange_of(
    cleaner: Cleaner, transcript: Sequence[object], user: str, assistant: str
) -> list[Message]:
    """Find this turn's messages in the transcript, at a cost that does not grow with it.

    The turn is usually last, but a host that reports turns from a queue may be some way ahead.
    """
    user, assistant = user.strip(), assistant.strip()
    best: list[ChatMessage] = []
    best_score = 0
    answered: list[ChatMessage] = []
    for exchange in islice(_exchanges_from_last(transcript), _EXCHANGES_SEARCHED):
        if exchange[-1]["role"] == "tool":  # the user spoke up while the tools were running
            exchange += answered
        asked = _text(cleaner, exchange[0]) if exchange[0]["role"] == "user" else user
        same_reply = _text(cleaner, exchange[-1]) == assistant
        # A host may wrap the user's words or reword the reply. "Done." alone identifies nothing.
        alike = bool(asked and user) and (user in asked or asked in user)
        score = 2 * (asked == user) + (same_reply and alike)
        if score > best_score:
            best, best_score = exchange, score
        if asked == user and same_reply:
            break
        answered = exchange if same_reply and not score else []
    return _cleaned(cleaner, best)


def _exchanges_from_last(transcript: Sequence[object]) -> Iterator[list[ChatMessage]]:
    """Yield each message of the user's with what follows it, and read no further than is asked."""
    backwards: list[ChatMessage] = []
    for raw in reversed(transcript):
        for message in reversed(read(raw)):
            backwards.append(message)
            if message["role"] == "user":
                yield joined(reversed(backwards))
                backwards = []
    if backwards:
        yield joined(reversed(backwards))


def _cleaned(cleaner: Cleaner, given: Sequence[ChatMessage]) -> list[Message]:
    return [message for each in given if (message := cleaner.message(each))]


def _text(cleaner: Cleaner, raw: ChatMessage) -> str:
    try:
        message = cleaner.message(raw)
    except EventTooLarge:
        return ""  # it cannot be a side of this turn, both of which were within the limit
    return message.text.strip() if message else ""
