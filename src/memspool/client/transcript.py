"""Works out which messages of a transcript are new.

The journal keeps a digest of each message it has seen, in order. A transcript is aligned with that
sequence rather than looked up in a set, so words that were really said twice count twice.
"""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from memspool.client.cleaning import Cleaner, role_of
from memspool.errors import EventTooLarge
from memspool.events import Message

# A digest starts with the part that its message plays.
_ASKS, _WORKS, _REPLIES = "u", "t", "r"
_EXCHANGES_SEARCHED = 8
_MOST_COMPARISONS = 500_000  # beyond it, a much repeated message extends a match but starts none


def digest(message: Message) -> str:
    """Tool traffic goes by its ids, since compression shortens old arguments and results."""
    identity = message.tool_call_id or " ".join(c.id + c.name for c in message.tool_calls)
    text = f"{message.role} {identity or message.text.strip()}"
    part = _ASKS if message.role == "user" else _REPLIES if message.is_reply else _WORKS
    return part + hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def asks(digest: str) -> bool:
    return digest.startswith(_ASKS)


def ends_in_reply(digests: Sequence[str]) -> bool:
    return digests[-1].startswith(_REPLIES)


@dataclass(frozen=True)
class Alignment:
    new: list[int]
    """Indexes into the transcript."""
    merged: list[str | int]
    """Both sequences as one: a digest for a known message, an index for a new one."""

    def exchanges(self, messages: Sequence[Message]) -> list[list[int]]:
        """The new messages, grouped by the user's message that they follow."""
        groups: list[list[int]] = []
        for index in self.new:
            start = groups[-1][-1] + 1 if groups else 0
            if not groups or any(m.role == "user" for m in messages[start : index + 1]):
                groups.append([])
            groups[-1].append(index)
        return groups


def align(seen: list[str], digests: list[str]) -> Alignment:
    matches = _matches(seen, digests)
    new: list[int] = []
    merged: list[str | int] = []
    unplaced: list[int] = []
    consumed = 0
    in_new_exchange = False
    for index, each in enumerate(digests):
        if each.startswith(_ASKS):
            in_new_exchange = index not in matches or _other_reply(seen, digests, matches, index)
        # A "Done." that answers a new message is new, however often it was said before.
        if (
            not in_new_exchange
            and index not in matches
            and _is_prose(seen, digests, matches, index)
        ):
            continue
        if in_new_exchange or index not in matches:
            new.append(index)
            unplaced.append(index)
        else:
            merged += [*seen[consumed : matches[index]], *unplaced, each]
            consumed, unplaced = matches[index] + 1, []
    return Alignment(new, [*merged, *seen[consumed:], *unplaced])


def _other_reply(seen: list[str], digests: list[str], matches: dict[int, int], index: int) -> bool:
    """Whether the same question got another answer, and so was asked again."""
    before, now = _last_of_exchange(seen, matches[index]), _last_of_exchange(digests, index)
    answered = seen[before].startswith(_REPLIES) and digests[now].startswith(_REPLIES)
    return answered and now not in matches and seen[before] not in digests[index : now + 1]


def _is_prose(seen: list[str], digests: list[str], matches: dict[int, int], index: int) -> bool:
    """Whether it is what came with a known tool call, in a transcript stripped of tool traffic."""
    last = index
    while digests[last].startswith(_REPLIES) and last not in matches and last + 1 < len(digests):
        last += 1
    ends_known = last in matches and digests[last].startswith(_REPLIES)
    return ends_known and matches[last] > 0 and seen[matches[last] - 1].startswith(_WORKS)


def _last_of_exchange(digests: list[str], index: int) -> int:
    while index + 1 < len(digests) and not digests[index + 1].startswith(_ASKS):
        index += 1
    return index


def _matches(seen: list[str], digests: list[str]) -> dict[int, int]:
    """Positions in `seen` by position in `digests`, both rising."""
    # Usually one continues the other. Skipping the shared start spares the matcher, which is
    # quadratic on repeated messages.
    pairs = zip(seen, digests, strict=False)
    same = next((i for i, (a, b) in enumerate(pairs) if a != b), min(len(seen), len(digests)))
    matches = {i: i for i in range(same)}
    # Reversed, because of equal matches the matcher takes the first, and agents keep the latest.
    old, given = seen[same:][::-1], digests[same:][::-1]
    repeats = Counter(old)
    hurry = sum(repeats[each] for each in given) > _MOST_COMPARISONS
    for a, b, size in SequenceMatcher(None, old, given, autojunk=hurry).get_matching_blocks():
        matches |= {len(digests) - 1 - b - i: len(seen) - 1 - a - i for i in range(size)}
    if given and len(seen) - 1 not in matches.values():
        # Compression keeps the latest messages. If the rest of the transcript starts with those,
        # what follows them is new, however like it is to something that was dropped.
        starts = (i for i in range(same, len(seen)) if seen[i] == digests[same])
        for start in starts:
            if seen[start:] == digests[same : same + len(seen) - start]:
                kept = [*range(same), *range(start, len(seen))]
                return dict(enumerate(kept))
    return matches


def exchange_of(
    cleaner: Cleaner, transcript: Sequence[object], user: str, assistant: str
) -> list[Message]:
    """This turn's messages in the transcript, at a cost that does not grow with it.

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
