"""Reads a JSON Lines file of chat messages."""

import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from memspool.config.files import as_mapping, encoding_of
from memspool.errors import InvalidInput

_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "function": "tool"}
_KNOWN_ROLES = ("user", "assistant", "tool", "system", "developer", "session_meta")


def read_messages(path: Path) -> Iterator[dict[str, Any]]:
    """Each line is a message, with `role` and `content`, or has a list of them under `messages`."""
    number = 0
    try:
        with path.open("rb") as file:
            text = io.TextIOWrapper(file, encoding_of(file.peek(2)), errors="surrogateescape")
            for number, line in enumerate(text, 1):  # noqa: B007 - the errors below name it
                if content := line.removeprefix("\ufeff").strip():
                    yield from _messages(content)
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise InvalidInput(f"{path}, near line {number + 1}: not UTF-8 or UTF-16 text") from None
    except InvalidInput as error:
        raise InvalidInput(f"{path}, line {number}: {error}") from None


def _messages(line: str) -> Iterator[dict[str, Any]]:
    if any("\udc80" <= character <= "\udcff" for character in line):
        raise InvalidInput("not UTF-8 text; save the file as UTF-8")
    try:
        content = json.loads(line, strict=False)
    except json.JSONDecodeError as error:
        raise InvalidInput(f"not valid JSON ({error.msg}); each line must be one message") from None
    except (RecursionError, ValueError):
        raise InvalidInput("nested too deep, or with an absurdly long number") from None
    if isinstance(content, dict):
        content = as_mapping(content, "a line").get("messages", [content])
    if not isinstance(content, list) or not all(isinstance(item, dict) for item in content):
        raise InvalidInput('not a message such as {"role": "user", "content": "Hello"}')
    for item in content:
        message = as_mapping(item, "a message")
        role = str(message.get("role")).strip().lower()
        role = _ROLES.get(role, role)
        if role not in _KNOWN_ROLES:
            raise InvalidInput("its role must be user, assistant, tool or system")
        if role != "session_meta" and not {"content", "tool_calls"} & message.keys():
            raise InvalidInput("the message has no content")
        yield {**message, "role": role}
