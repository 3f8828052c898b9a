"""Appends messages to a session. The server has no idempotency key, so each request is marked."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from memspool.events import Message, ToolCall, Turn
from memspool.providers.contract import Job
from memspool.providers.http import segment
from memspool.providers.openviking.api import Exists, Missing, Server
from memspool.providers.openviking.tools import READERS
from memspool.providers.openviking.uris import digest
from memspool.providers.outcomes import TooLarge
from memspool.text.safe import as_object
from memspool.text.split import split

Wire = dict[str, Any]

_SMALLEST_PART = 200
_MOST_MESSAGES = 100
_SENT, _DIVIDED = "sent", "divided"
_PEERS_ONLY = {"self": {"enabled": False}, "peer": {"enabled": True}}


def of_turn(turn: Turn, agent: str, peer: str | None) -> list[Wire]:
    """Convert a turn to messages, less read tools' results, which would be remembered twice.

    The server may file memories under any peer that a message names, so a private turn names only
    its user's `peer`.
    """
    user = {"role": "user", "peer_id": peer} if peer else {"role": "user"}
    assistant = {"role": "assistant"} if peer else {"role": "assistant", "peer_id": agent}
    calls = {call.id: call for message in turn.messages for call in message.tool_calls}
    answered = {message.tool_call_id for message in turn.messages}
    sent: list[Wire] = []
    for message in turn.messages:
        if message.role == "tool":
            parts = [_tool_part(calls.get(message.tool_call_id or ""), message)]
        else:
            parts = [_tool_part(call) for call in message.tool_calls if call.id not in answered]
            if message.text.strip():
                # An author's peer id would file the memories under that peer, away from recall.
                name = message.name if message.role == "user" else None
                text = f"{name}: {message.text}" if name else message.text
                parts.insert(0, {"type": "text", "text": text})
        speaker = user if message.role == "user" else assistant
        sent += [{**speaker, "parts": [p]} for p in parts if p.get("tool_name") not in READERS]
    return sent


def smaller(messages: list[Wire]) -> list[list[Wire]] | None:
    """Divide messages among more requests. Return None if they cannot be divided further."""
    if len(messages) > 1:
        return [messages[: len(messages) // 2], messages[len(messages) // 2 :]]
    [part] = messages[0]["parts"]
    field = "text" if part["type"] == "text" else "tool_output"
    text = part.get(field, "")
    if len(text) <= _SMALLEST_PART:
        return None
    pieces = split(text, len(text) * 3 // 5)
    return [[{**messages[0], "parts": [{**part, field: piece}]}] for piece in pieces]


def _tool_part(call: ToolCall | None, result: Message | None = None) -> Wire:
    part = {
        "type": "tool",
        "tool_id": call.id if call else (result and result.tool_call_id) or "",
        "tool_name": call.name if call else (result and result.name) or "",
        "tool_input": as_object(call.arguments) if call else {},
        "tool_status": "pending",
    }
    if result:
        status = "error" if _failed(as_object(result.text)) else "completed"
        part |= {"tool_output": result.text, "tool_status": status}
    return part


def _failed(result: Wire) -> bool:
    return bool(
        result.get("error")
        or result.get("exit_code")
        or result.get("success") is False
        or str(result.get("status")).lower() in ("error", "failed", "failure")
    )


def append(server: Server, job: Job[Any], session: str, key: str, messages: list[Wire]) -> None:
    """Append messages in order, in as many requests as it takes. A retry skips those sent."""
    state = _DIVIDED if len(messages) > _MOST_MESSAGES else job.steps.get(key)
    if state is None:
        try:
            _send(server, job, session, key, messages)
            state = _SENT
        except TooLarge:
            if smaller(messages) is None:
                raise
            state = _DIVIDED
        if (key, state) != (job.key, _SENT):  # a write of one request needs no record
            job.steps.record(key, state)
    if state == _DIVIDED:
        for number, part in enumerate(smaller(messages) or (), 1):
            append(server, job, session, f"{key}.{number}", part)


def is_for_peers_only(session: dict[str, Any]) -> bool:
    """Tell whether a commit of this session leaves the shared memories alone."""
    return (session.get("memory_policy") or {}).get("self") == _PEERS_ONLY["self"]


def _send(server: Server, job: Job[Any], session: str, key: str, messages: list[Wire]) -> None:
    # Older servers drop `turn_id`, so the key also picks the microseconds of the time.
    moment = datetime.fromtimestamp(job.created_at, UTC)
    moment = moment.replace(microsecond=int(digest(key), 16) % 1_000_000)
    stamp = moment.isoformat(timespec="microseconds")
    if job.in_doubt and _arrived(server, session, key, stamp):
        return
    if server.peer:  # the policy can be set only as the session is created
        with suppress(Exists):
            body = {"session_id": session, "memory_policy": _PEERS_ONLY}
            server.write("POST", "/sessions", json=body)
    marked = [{**message, "turn_id": key, "created_at": stamp} for message in messages]
    server.write("POST", f"/sessions/{segment(session)}/messages/batch", json={"messages": marked})


def _arrived(server: Server, session: str, key: str, stamp: str) -> bool:
    """Tell whether a marked request is in the session or in its archives."""
    try:
        uri = server.read(dict, "GET", f"/sessions/{segment(session)}").get("uri")
    except Missing:
        return False
    pattern = f'"created_at": ?"{stamp.partition("+")[0]}'
    lines = (
        str(m.get("content")) for m in server.grep(uri or server.places().session(session), pattern)
    )
    return any(f'"{key}"' in line or '"turn_id":' not in line for line in lines)
