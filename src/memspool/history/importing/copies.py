"""Finds the messages that Hermes or Codex wrote a second time.

A compression writes the start of the context again, then a summary, then the latest messages, in
the same session or in a child of it. A branch or a fork starts with its parent's whole context.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice, pairwise, takewhile

from memspool.history.importing.stage import Stage, Staged, StagedChat, State
from memspool.ingest.transcript import align, asks

_HEAD = 40  # more messages than a compression keeps from the start
_CONTEXT = 10_000  # more than a model's context holds
_MOST_PARENTS = 50
_LONGEST_JOINED = 100_000


class _History:
    """The start and the end of what was said so far, as ids and digests."""

    def __init__(self) -> None:
        self._head: list[tuple[int, str]] = []
        self._tail: deque[tuple[int, str]] = deque(maxlen=_CONTEXT)

    def extend(self, messages: Iterable[Staged]) -> None:
        for each in messages:
            (self._head if len(self._head) < _HEAD else self._tail).append((each.id, each.digest))

    def extend_stored(self, digests: Iterable[str]) -> None:
        """Add messages that only the journal has. No staged message has their id, 0."""
        self.extend(Staged(0, State.SAID, digest, None, None, "") for digest in digests)

    def digests(self) -> list[str]:
        return [digest for _, digest in (*self._head, *self._tail)]

    def take(self, digest: str) -> list[int]:
        """Remove the latest message with this digest, and return its id if there was one."""
        for part in (self._tail, self._head):
            if found := next((each for each in reversed(part) if each[1] == digest), None):
                part.remove(found)
                return [found[0]]
        return []


def mark_copies(stage: Stage, chat: StagedChat, of_parent: Iterable[str] = ()) -> None:
    """Mark a chat's messages that repeat its own earlier ones or its parent's.

    `of_parent` are the digests of a parent that is not in this file.
    """
    sql = "SELECT id FROM messages WHERE chat = ? AND state = 'cut' ORDER BY id"
    cuts = [id for (id,) in stage.space.execute(sql, [chat.id])]
    if cuts:
        _mark_heads(stage, chat)
    if chat.by_hermes:
        _join_unanswered(stage, chat)
    history = _inherited(stage, chat)
    history.extend_stored(of_parent)
    if not cuts and not history.digests():
        return
    kind = State.INHERITED
    for start in (0, *cuts):
        own = _part(stage, chat, start, State.SAID, State.UNDONE)
        window = [each._replace(body="") for each in islice(own, _CONTEXT)]
        new = set(align(history.digests(), [each.digest for each in window]).new)
        for copy in (each for index, each in enumerate(window) if index not in new):
            if copy.state is State.UNDONE and kind is State.COPY:  # so its original was undone
                stage.mark(history.take(copy.digest), State.UNDONE)
                stage.mark([copy.id], kind)
            elif copy.state is State.SAID:
                stage.mark([copy.id], kind)
        history.extend(_part(stage, chat, start, State.SAID))
        kind = State.COPY if new else kind


def _part(stage: Stage, chat: StagedChat, start: int, *states: State) -> Iterable[Staged]:
    """Return the messages from one compression to the next."""
    rest = stage.messages(chat.id, State.CUT, *states, after=start)
    return takewhile(lambda each: each.state is not State.CUT, rest)


def _inherited(stage: Stage, chat: StagedChat) -> _History:
    line = [chat]
    while len(line) <= _MOST_PARENTS and (parent := stage.parent_of(line[-1])):
        if parent in line:
            break
        line.append(parent)
    history = _History()
    for child, parent in reversed(list(pairwise(line))):
        said = stage.messages(parent.id, State.SAID)
        until = child.started
        history.extend(each for each in said if not (until and each.at and each.at > until))
    return history


def _mark_heads(stage: Stage, chat: StagedChat) -> None:
    """Mark the chat's first messages where they stand again before a summary."""
    first: list[Staged] = []
    recent: deque[Staged] = deque(maxlen=_HEAD)
    for each in stage.messages(chat.id, State.SAID, State.INHERITED, State.CUT):
        if each.state is not State.CUT:
            recent.append(each)
            first += [each] * (len(first) < _HEAD)
            continue
        for length in range(min(len(recent), len(first)), 0, -1):
            again, start = list(recent)[-length:], first[:length]
            if again[0].id > start[-1].id and _digests(again) == _digests(start):
                stage.mark((copy.id for copy in again), State.COPY)
                break
        recent.clear()


def _digests(messages: list[Staged]) -> list[str]:
    return [each.digest for each in messages]


def _join_unanswered(stage: Stage, chat: StagedChat) -> None:
    """Join a message that got no reply to the next, as Hermes does before the plugin sees it."""
    last = None
    for each in stage.messages(chat.id):
        if each.state is not State.SAID or not asks(each.digest):
            last = None
        elif last is None or len(last.body) > _LONGEST_JOINED:
            last = each
        else:
            start, text = f"{last.message.text}\n\n", each.message.text
            joined = replace(last.message, text=start + text.removeprefix(start))
            last = stage.rewrite(last, joined)
            stage.mark([each.id], State.COPY)
