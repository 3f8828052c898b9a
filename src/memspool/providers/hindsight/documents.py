"""Words a job as an item to retain. A job gives the same item on every attempt."""

import json
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from memspool.events import Turn
from memspool.providers.contract import Job
from memspool.providers.hindsight.settings import HindsightSettings, distinct
from memspool.providers.parts import Said

_LABELS = ("user_name", "chat_id", "chat_name", "chat_type", "thread_id", "agent_identity")
# What these tools take is stored by its own job, and what they return is in the bank already.
_MEMORY_TOOLS = ("memory", "hindsight_retain", "hindsight_recall", "hindsight_reflect")


def said_in(turn: Turn) -> Iterator[Said]:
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
    """In the form that Hermes uses: a JSON list of turns, each a list of messages."""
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
