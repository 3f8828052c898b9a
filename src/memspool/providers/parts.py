"""Sends text that is over a provider's limit as ordered parts, and finds them again to forget."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from memspool.events import Forget, Sent, Turn
from memspool.providers.contract import Job, once
from memspool.providers.outcomes import TooLarge, Unfinished
from memspool.text.split import split

_SMALLEST_PART = 200
_TOO_LARGE = "too large"
_MOST_AFTER_A_SPLIT = 4
_POLL_SECONDS = 2.0
_RUNNING_WORK_TIMEOUT = 3600.0


@dataclass(frozen=True)
class Said:
    """One message's text and the role of its speaker."""

    role: str
    text: str


Send = Callable[[str, list[Said]], list[str]]
"""Stores one part under a key of its own, and returns the ids it got."""


def send_in_parts(job: Job[Any], said: list[Said], limit: int, send: Send) -> list[str]:
    """Send messages in parts of at most `limit` characters, and return the ids they got.

    Nothing is cut. A part that is refused as too large is split again. A retry skips those sent.
    """

    def send_within(key: str, whole: list[Said], limit: int) -> list[str]:
        parts = _pack(whole, limit)
        if len(parts) == 1:
            return send_part(key, parts[0])
        return [ref for n, part in enumerate(parts, 1) for ref in send_part(f"{key}.{n}", part)]

    def send_part(key: str, part: list[Said]) -> list[str]:
        size = sum(len(message.text) for message in part)
        done = job.steps.get(key)
        if done is None:
            try:
                done = send(key, part)
            except TooLarge:
                if size <= _SMALLEST_PART:
                    raise
                done = _TOO_LARGE
            if key != job.key or done == _TOO_LARGE:  # a write of one part needs no record
                job.steps.record(key, done)
        return send_within(key, part, size * 3 // 5) if done == _TOO_LARGE else list(done)

    return send_within(job.key, said, limit)


def send_batch(
    jobs: Sequence[Job[Turn]],
    said: list[Said],
    limit: int,
    send: Callable[[Job[Turn], str, list[Said]], list[str]],
) -> list[str]:
    """Send one turn in parts, or several turns whole, as a rejected batch is sent again singly."""
    job = replace(jobs[0], key=jobs[0].batch_key)
    if len(jobs) > 1:
        return send(job, job.key, said)
    return send_in_parts(job, said, limit, partial(send, job))


def _pack(said: list[Said], limit: int) -> list[list[Said]]:
    parts: list[list[Said]] = []
    room = 0
    for message in said:
        for text in split(message.text, limit):
            if not parts or len(text) > room:
                parts.append([])
                room = limit
            parts[-1].append(Said(message.role, text))
            room -= len(text)
    return parts


def part_keys(write: Sent, limit: int) -> list[str]:
    """List every key under which `send_in_parts` may have sent this write, and perhaps more."""
    keys = [write.key]
    if write.chars > limit and len(write.keys) <= 1:  # two parts in a row exceed the limit
        keys += [f"{write.key}.{n}" for n in range(1, 2 * write.chars // limit + 2)]
    for name, done in write.steps.items():
        if name.startswith(write.key):
            keys.append(name)
            if isinstance(done, str):  # it was too large, and was split again
                keys += [f"{name}.{n}" for n in range(1, _MOST_AFTER_A_SPLIT + 1)]
    return list(dict.fromkeys(keys))


def wait_for_running_work(job: Job[Forget]) -> None:
    """Postpone a forget, for up to an hour, as running work would store its result afterwards."""
    if time.time() - once(job.steps, "waiting since", time.time) < _RUNNING_WORK_TIMEOUT:
        raise Unfinished(_POLL_SECONDS)
