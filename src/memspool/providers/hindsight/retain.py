"""Builds the item that a job retains, which is the same on every attempt, and sees it stored."""

import json
import time
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from typing import Any

from memspool.events import Turn
from memspool.providers.contract import Job, Steps
from memspool.providers.hindsight.api import RUNNING, Operation, Server
from memspool.providers.hindsight.settings import HindsightSettings, distinct
from memspool.providers.outcomes import Unavailable, Unfinished, Unknown
from memspool.providers.parts import Said

_LABELS = ("user_name", "chat_id", "chat_name", "chat_type", "thread_id", "agent_identity")
# What these tools take is stored by its own job, and what they return is in the bank already.
_MEMORY_TOOLS = ("memory", "hindsight_retain", "hindsight_recall", "hindsight_reflect")
_NAMESPACE = uuid.UUID("6d1c0f0e-5b7a-4f43-9a55-0c8b1f6f2d37")
_SOONEST_POLL = 0.25
_LATEST_POLL = 15.0
_STALL_SECONDS = 1800.0
_REMEDY = "check its language model, and its log"
_REDOING = f"Hindsight failed to store a write, and is at it again; {_REMEDY}"


def said_in(turn: Turn) -> Iterator[Said]:
    """Yield a turn's messages, tool calls and tool results, except those of memory tools."""
    names = {call.id: call.name for message in turn.messages for call in message.tool_calls}
    for message in turn.messages:
        if message.role == "tool":
            name = message.name or names.get(message.tool_call_id or "", "a tool")
            if name not in _MEMORY_TOOLS and message.text.strip():
                yield Said("tool", f"Result of {name}: {message.text}")
        elif message.text.strip():
            yield Said(message.role, message.text)
        for call in message.tool_calls:
            if call.name not in _MEMORY_TOOLS:
                yield Said("assistant", f"Called {call.name} with {call.arguments}")


def conversation(
    settings: HindsightSettings, turns: list[tuple[Job[Turn], list[Said]]]
) -> dict[str, Any]:
    """Build the item for turns in Hermes's form: a JSON list of turns, each a list of messages."""
    job = turns[0][0]
    parent = (job.origin.labels or {}).get("parent_session_id")
    tags = [f"session:{job.origin.session_id}", *([f"parent:{parent}"] if parent else [])]
    content = [[_message(settings, turn, each) for each in said] for turn, said in turns]
    return note(
        settings,
        job,
        json.dumps(content, ensure_ascii=False),
        settings.retain_context,
        tags,
        message_count=str(sum(map(len, content))),
    )


def note(
    settings: HindsightSettings,
    job: Job[Any],
    content: str,
    context: str | None,
    tags: Iterable[str] = (),
    **more: str,
) -> dict[str, Any]:
    """Build an item from a text, with the job's time, tags and metadata."""
    origin, labels = job.origin, job.origin.labels or {}
    metadata = {
        "retained_at": _time(job),
        "message_count": "1",
        "source": settings.retain_source,
        "session_id": origin.session_id,
        "platform": origin.platform,
        "user_id": origin.user_id,
        "author": origin.author,
        **{name: labels.get(name) for name in _LABELS},
        **more,
    }
    item = {
        "content": content,
        "context": context,
        "timestamp": _time(job),  # or "tomorrow" would count from a late delivery
        "tags": distinct([*settings.retain_tags, *tags]),
        "observation_scopes": settings.scopes,
        "metadata": _given(metadata),
    }
    return _given(item)


def _message(settings: HindsightSettings, job: Job[Turn], said: Said) -> dict[str, Any]:
    prefixes = {"user": settings.retain_user_prefix, "assistant": settings.retain_assistant_prefix}
    message = {
        "role": said.role,
        "name": job.origin.author if said.role == "user" else None,
        "content": f"{prefixes.get(said.role, 'Tool')}: {said.text}",
        "timestamp": _time(job),
    }
    return _given(message)


def _time(job: Job[Any]) -> str:
    return datetime.fromtimestamp(job.created_at, UTC).isoformat(timespec="milliseconds")


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value}


@dataclass(frozen=True)
class _Progress:
    operation: str | None = None
    since: float = 0
    lost: int = 0
    """How many operations for this item the server could not finish or run again."""
    stalls: int = 0
    failed: bool = False
    reported: bool = False
    """The failure is on record and the back-off is over, so the operation is to be redone."""


class Retain:
    """Sees one asynchronous retain through to its end, over as many calls as that takes.

    The server's 200 means only that it has queued the work. The operation id makes a resend
    harmless, and so does the document id, as an item replaces the document of that name.
    """

    def __init__(self, server: Server, steps: Steps, bank: str, item: dict[str, Any]) -> None:
        self._server = server
        self._steps = steps
        self._bank = bank
        self._item = item
        # The server drops other content under an id that it knows, and refuses another bank's id.
        self._identity = uuid.uuid5(_NAMESPACE, json.dumps([bank, item], sort_keys=True))
        self._progress = _Progress(**steps.get(str(self._identity)) or {})

    def advance(self) -> str:
        """Return the operation's id once the item is stored. Until then, each call raises."""
        operation = self._progress.operation or self._submit()
        found = self._server.operation(self._bank, operation)
        if found.status == "completed":
            return operation
        if found.status in RUNNING:
            self._wait(found)
        elif found.status == "not_found":
            self._start_over()
            raise Unknown("Hindsight has no record of a write that it accepted", running=False)
        elif not self._progress.reported:
            self._record(reported=True, failed=True)
            raise Unknown(
                f"Hindsight accepted a write and did not store it ({found.status}); {_REMEDY}",
                detail=found.error,
                running=False,
            )
        elif self._server.redo(self._bank, operation):
            self._record(reported=False, since=time.time())
        else:
            self._start_over()
        raise Unfinished(
            min(max(self._waited() / 4, _SOONEST_POLL), _LATEST_POLL),
            trouble=_REDOING if self._progress.failed or found.error else None,
        )

    def _submit(self) -> str:
        wanted = str(uuid.uuid5(self._identity, str(self._progress.lost)))
        operation = self._server.submit(self._bank, self._item, wanted)
        self._record(operation=operation, since=time.time())
        return operation

    def _wait(self, found: Operation) -> None:
        """Cancel stalled work, which a server that restarted under another name never ends."""
        if self._progress.reported:  # it was redone, and the reply to that was lost
            self._record(reported=False, since=time.time())
        timeout = _STALL_SECONDS * 2**self._progress.stalls  # so that slow work can finish
        if self._waited() > timeout:
            self._record(reported=True, failed=True, stalls=self._progress.stalls + 1)
            if not all(self._server.cancel(self._bank, each) for each in found.running):
                self._start_over()
            raise Unavailable(
                f"Hindsight has not finished a write in {timeout / 60:.0f} minutes; {_REMEDY}",
                detail=found.error,
            )

    def _start_over(self) -> None:
        self._record(
            operation=None, reported=False, lost=self._progress.lost + 1, since=time.time()
        )

    def _waited(self) -> float:
        return time.time() - self._progress.since

    def _record(self, **changes: Any) -> None:
        self._progress = replace(self._progress, **changes)
        self._steps.record(str(self._identity), asdict(self._progress))
