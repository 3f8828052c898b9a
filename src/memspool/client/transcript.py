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
from memspool.events import Message

_EXCHANGES_SEARCHED = 8
_MOST_COMPARISONS = 500_000  # beyond it, a much repeated message extends a match but starts none


def digest(message: Message) -> str:
    """Tool traffic goes by its ids, since compression shortens old arguments and results."""
    identity = message.tool_call_id or " ".join(c.id + c.name for c in message.tool_calls)
    text = f"{message.role} {identity or message.text.strip()}"
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def is_reply(message: Message) -> bool:
    return message.role == "assistant" and not message.tool_calls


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


def align(seen: Sequence[str], messages: Sequence[Message], digests: Sequence[str]) -> Alignment:
    matches = _matches(seen, digests)
    new: list[int] = []
    merged: list[str | int] = []
    consumed = 0
    in_new_exchange = False
    for index, message in enumerate(messages):
        if message.role == "user":
            in_new_exchange = index not in matches
        # A "Done." that answers a new message is new, however often it was said before.
        if in_new_exchange or index not in matches:
            new.append(index)
        else:
            merged += seen[consumed : matches[index]]
            merged += new[len(merged) - matches[index] :]
            merged.append(seen[matches[index]])
            consumed = matches[index] + 1
    merged += seen[consumed:]
    merged += new[len(merged) - len(seen) :]
    return Alignment(new, merged)


def _matches(seen: Sequence[str], digests: Sequence[str]) -> dict[int, int]:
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
    return matches


def exchange_of(
    cleaner: Cleaner, transcript: Sequence[object], user: str, assistant: str
) -> list[Message]:
    """This turn's messages in the transcript, at a cost that does not grow with it.

    The turn is usually last, but a host that reports turns from a queue may be some way ahead.
    """
    wanted = (user.strip(), assistant.strip())
    best: tuple[int, int, int] | None = None
    end = len(transcript)
    for distance in range(_EXCHANGES_SEARCHED):
        if end == 0:
            break
        start = next((i for i in range(end - 1, 0, -1) if role_of(transcript[i]) == "user"), 0)
        ends = (cleaner.message(transcript[start]), cleaner.message(transcript[end - 1]))
        same_user, same_reply = (
            m is not None and m.text.strip() == text for m, text in zip(ends, wanted, strict=True)
        )
        # A host may reword either side, but a stock reply identifies only the newest exchange.
        score = 2 * same_user + (same_reply and (same_user or distance == 0))
        if score and (best is None or score > best[0]):
            best = (score, start, end)
        if same_user and same_reply:
            break
        end = start
    found = map(cleaner.message, transcript[best[1] : best[2]]) if best else ()
    return [message for message in found if message]
