"""Words a job as the one thing that Memori takes: an exchange, with its tool trace."""

from typing import Any

from memspool.events import Mirror, Turn
from memspool.providers.memori.tools import TOOLS
from memspool.providers.parts import Said
from memspool.text.safe import as_object

# What these take is sent by a job of its own, and what they return came from Memori.
_MEMORY_TOOLS = ("memory", *(tool.name for tool in TOOLS))
_ABOUT = {"memory": "the agent's notes", "user": "the agent's notes about the user"}


def said_in(turn: Turn, author: str | None) -> list[Said]:
    """A tool call's two roles are `args N NAME` and `result N NAME`, so that they can be split."""
    asked = "\n\n".join(m.text for m in turn.dialogue if m.role == "user")
    said = [Said("user", f"{author}: {asked}" if author and asked else asked)]
    calls = [(at, call) for at, m in enumerate(turn.messages) for call in m.tool_calls]
    for number, (at, call) in enumerate(calls):
        if call.name not in _MEMORY_TOOLS:
            result = next((m.text for m in turn.messages[at:] if m.tool_call_id == call.id), None)
            said.append(Said(f"args {number} {call.name}", call.arguments))
            said += [] if result is None else [Said(f"result {number} {call.name}", result)]
    spoken = [m for m in turn.dialogue if m.role == "assistant"]
    replies = [m for m in spoken if m.is_reply] or spoken
    return [*said, Said("assistant", "\n\n".join(m.text for m in replies))]


def said_of(change: Mirror) -> list[Said]:
    """Memori can neither change nor delete a memory, so it is told of the change."""
    lines = [f"Added to {_ABOUT[change.target]}: {change.text}"]
    if change.action != "add":
        lines = [f"Struck from {_ABOUT[change.target]}, as no longer true: {change.previous}"]
        lines += [f"In its place: {change.text}"] if change.text else []
    return [Said("user", "\n".join(lines)), Said("assistant", "Noted.")]


def messages(part: list[Said]) -> list[dict[str, Any]]:
    """Always the user's and then the assistant's, which carries the trace."""
    texts = {"user": "", "assistant": ""}
    calls: dict[str, dict[str, str]] = {}
    for said in part:
        field, _, call = said.role.partition(" ")
        whole = calls.setdefault(call, {}) if call else texts
        whole[field] = whole.get(field, "") + said.text
    tools = [
        {
            "name": call.partition(" ")[2],
            "args": as_object(fields.get("args", ""), unreadable="_raw"),
            "result": fields.get("result"),
        }
        for call, fields in calls.items()
    ]
    traces = {"user": None, "assistant": {"tools": tools} if tools else None}
    return [
        {"role": role, "content": text, "type": "text", "trace": traces[role]}
        for role, text in texts.items()
    ]
