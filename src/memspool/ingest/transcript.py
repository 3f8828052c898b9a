"""Works out which messages of a transcript are new.

The journal keeps a digest of each message it has seen, in order. A transcript is aligned with that
sequence rather than looked up in a set, so words that were really said twice count twice.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from memspool.errors import EventTooLarge
from memspool.events import Message
from memspool.ingest.cleaning import Cleaner, role_of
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


def exchange_of(
    cleaner: Cleaner, transcript: Sequence[object], user: str, assistant: str
) -> list[Message]:
    """Find this turn's messages in the transcript, at a cost that does not grow with it.

    The turn is usually last, but a host that reports turns from a queue may be some way ahead.
    """
    user, assistant = user.strip(), assistant.strip()
    best: tuple[int, int, int] | None = None
    end = len(transcript)
    for _ in range(_EXCHANGES_SEARCHED):
        if end == 0:
            break
        start = next((i for i in range(end - 1, 0, -1) if role_of(transcript[i]) == "user"), 0)
        asked = _text(cleaner, transcript[start]) if role_of(transcript[start]) == "user" else user
        same_reply = _text(cleaner, transcript[end - 1]) == assistant
        # A host may wrap the user's words or reword the reply. "Done." alone identifies nothing.
        alike = bool(asked and user) and (user in asked or asked in user)
        score = 2 * (asked == user) + (same_reply and alike)
        if score and (best is None or score > best[0]):
            best = (score, start, end)
        if asked == user and same_reply:
            break
        end = start
    found = map(cleaner.message, transcript[best[1] : best[2]]) if best else ()
    return [message for message in found if message]


def _text(cleaner: Cleaner, raw: object) -> str:
    try:
        message = cleaner.message(raw)
    except EventTooLarge:
        return ""  # it cannot be a side of this turn, both of which were within the limit
    return message.text.strip() if message else ""
