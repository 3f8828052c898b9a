"""Takes out of Hermes's transcript what Hermes itself wrote in the user's name."""

import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

from memspool.errors import InvalidInput
from memspool.ingest.messages import is_plain, read

log = logging.getLogger(__name__)

_SKILL = "[IMPORTANT: The user has invoked the "
# The user's own words come before a bundle's skills, and after a single skill.
_BUNDLE = " skill bundle,", "\nUser instruction: ", "\n\n[Loaded as part of the "
_SINGLE = " alongside the skill invocation: ", "\n\n[Runtime note:"
_NUDGES = (
    "[System: ",
    "You've reached the maximum number of tool-calling iterations",
    "Continue from the compressed conversation context above.",
)
# These start a turn of their own, so a marker takes their place.
_PROMPTS = {
    "[ASYNC DELEGATION ": "[a subagent finished]",
    "[IMPORTANT: Background process ": "[a background process reported]",
    "[Continuing toward ": "[continue]",
}
_FLAGS = frozenset(
    {
        "_empty_recovery_synthetic",
        "_empty_terminal_sentinel",
        "_kanban_stop_synthetic",
        "_pre_verify_synthetic",
        "_thinking_prefill",
        "_verification_stop_synthetic",
    }
)
# These get no reply, and so are joined to the user's next or last message.
_ASIDES = re.compile(
    r"\[Your active task list was preserved across context compression\](?:\n[^\n]+)*+"
    r"|\[IMPORTANT: MCP servers have been reloaded\.[^\n]*+"
)


def conversation(messages: Sequence[Any] | None) -> list[Any]:
    """Return the messages that were really said. Another thread may be adding to the list."""
    return [kept for message in list(messages or ()) if (kept := _kept(message)) is not None]


def users_words(content: Any) -> Any:
    """Return the user's own words in a message's content, which may be empty."""
    if not isinstance(content, str):
        return _readable_content("user", content)
    if content.startswith(_SKILL):
        # The rest is the skill's own text. A marker keeps the reply from joining the turn before.
        return _instruction(content) or "[skill]"
    if content.startswith(_NUDGES):
        return ""
    if marker := next((_PROMPTS[start] for start in _PROMPTS if content.startswith(start)), None):
        return marker
    words, asides = _ASIDES.subn("", content)
    return words.strip() if asides else content


def _instruction(content: str) -> str:
    if _BUNDLE[0] in content:
        return content.partition(_BUNDLE[1])[2].partition(_BUNDLE[2])[0].strip()
    _, found, words = content.rpartition(_SINGLE[0])
    return words.partition(_SINGLE[1])[0].strip() if found else ""


def _kept(message: Any) -> Any:
    if not isinstance(message, Mapping):
        return None
    if any(message[flag] for flag in _FLAGS.intersection(message)):
        return None
    if not is_plain(message) and (message := _readable(message)) is None:
        return None
    if message.get("role") != "user":
        return message
    words = users_words(message.get("content"))
    return message if words is message.get("content") else {**message, "content": words}


def _readable(message: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """Return as much of a message as can be read. Under Hermes nobody could act on an error."""
    if not (fault := _fault_in(message)):
        return message
    role = message.get("role")
    mended = {**message, "content": _readable_content(role, message.get("content"))}
    for attempt in (mended, {**mended, "tool_calls": None}):
        if not _fault_in(attempt):
            return attempt
    log.warning("A message of Hermes's is left out: %s", fault)
    return None


def _readable_content(role: object, content: object) -> Any:
    """Keep an unknown part as JSON if it is plain data, and otherwise as its class's name."""

    def forms(part: object) -> tuple[object, ...]:
        return part, {"type": "text", "text": part}, f"[{type(part).__name__}]"

    def is_known(part: object) -> bool:
        return not _fault_in({"role": role, "content": [part]})

    if not _fault_in({"role": role, "content": content}):
        return content
    parts = content if isinstance(content, list | tuple) else [content]
    return [next(filter(is_known, forms(part)), None) for part in parts]


def _fault_in(message: Mapping[str, Any]) -> InvalidInput | None:
    try:
        read(message)
    except InvalidInput as error:
        return error
    return None
