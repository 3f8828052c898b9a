"""Turns as messages. Each carries its write's key, by which a lost reply is looked up."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

from memspool.events import Turn
from memspool.providers.contract import Job
from memspool.providers.honcho.replies import (
    CONVERSATION,
    MARKER,
    SPOKEN_TO,
    Created,
    Message,
    Page,
)
from memspool.providers.honcho.server import Server, sendable
from memspool.providers.honcho.sessions import Joined
from memspool.providers.outcomes import TooLarge
from memspool.providers.parts import Said, send_in_parts
from memspool.text.split import split

_CONTINUED = "[continued] "
_MOST_MESSAGES = 100
_LATE_SECONDS = 60

_Write = tuple[Job[Turn], str, list[Said]]


class Messages:
    def __init__(self, server: Server, longest: int) -> None:
        self._server = server
        self._longest = longest

    def add(self, jobs: Sequence[Job[Turn]], joined: Joined) -> None:
        if len(jobs) == 1:
            send = partial(self._add_part, jobs[0], joined)
            send_in_parts(jobs[0], self._pieces(jobs[0].payload), self._longest, send)
        else:  # whole or not at all: the members of a rejected batch are sent again
            self._post([(job, job.key, self._pieces(job.payload)) for job in jobs], joined)

    def _pieces(self, turn: Turn) -> list[Said]:
        pieces = []
        for message in turn.dialogue:
            text = sendable(message.text.strip())
            room = self._longest - len(_CONTINUED) * (len(text) > self._longest)
            first, *rest = filter(str.strip, split(text, room))
            texts = (first, *(_CONTINUED + part for part in rest))
            pieces += [Said(message.role, each) for each in texts]
        return pieces

    def _add_part(self, job: Job[Turn], joined: Joined, key: str, part: list[Said]) -> list[str]:
        self._post([(job, key, part)], joined)
        return []

    def _post(self, writes: list[_Write], joined: Joined) -> None:
        if doubted := [key for job, key, _ in writes if job.in_doubt]:
            arrived = self._arrived(doubted, joined)
            writes = [write for write in writes if write[1] not in arrived]
        messages = [_message(job, key, said, joined) for job, key, part in writes for said in part]
        if len(messages) > _MOST_MESSAGES:
            raise TooLarge(f"Honcho takes {_MOST_MESSAGES} messages at a time")
        if messages:
            path = f"sessions/{joined.session}/messages"
            self._server.write(Created, "POST", path, json={"messages": messages})

    def _arrived(self, keys: list[str], joined: Joined) -> set[Any]:
        """An attempt by an earlier release went to the former session."""
        filters = {"metadata": {MARKER: {"in": keys}}}
        return {
            (message.metadata or {}).get(MARKER)
            for session in filter(None, (joined.session, joined.former_session))
            for message in self._server.listed(
                Page[Message], f"sessions/{session}/messages/list", filters
            )
        }


def _message(job: Job[Turn], key: str, said: Said, joined: Joined) -> dict[str, Any]:
    peer, metadata = joined.user, {MARKER: key, CONVERSATION: joined.conversation}
    if said.role != "user":
        peer, metadata[SPOKEN_TO] = joined.speaker, joined.user
    elif job.origin.author:
        metadata["author"] = job.origin.author
    message = {"peer_id": peer, "content": said.text, "metadata": metadata}
    # Not otherwise: Hermes's own search skips what is dated before its peer joined.
    if time.time() - job.created_at > _LATE_SECONDS:
        message["created_at"] = datetime.fromtimestamp(job.created_at, UTC).isoformat()
    return message
