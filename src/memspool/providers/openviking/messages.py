"""Turns a conversation into OpenViking's messages, each of one part."""

from typing import Any

from memspool.events import Message, ToolCall, Turn
from memspool.providers.openviking.tools import READERS
from memspool.text.safe import as_object
from memspool.text.split import split

Wire = dict[str, Any]

_SMALLEST_PART = 200


def of_turn(turn: Turn, agent: str, peer: str | None) -> list[Wire]:
    """What the read tools returned is left out, or it would be remembered a second time.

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
    """The same content in more requests. None if it cannot be divided any further."""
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
