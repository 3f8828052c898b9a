"""Finds the conversations and messages in a JSON or JSON Lines file."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from memspool.errors import InvalidInput
from memspool.history.importing.fields import Broken, Chat, Item, Said, first_of
from memspool.history.importing.json_records import Closed, Opened, Record, Step, walk
from memspool.ingest.messages import read
from memspool.text.safe import normalized

_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "bot", "gpt", "chatgpt"), "assistant"),
    **dict.fromkeys(("tool", "function", "function_call", "observation"), "tool"),
    **dict.fromkeys(("system", "developer", "session_meta"), "system"),
}
_CONTENT = ("content", "value", "text")
_SESSION = ("session_id", "conversation_id", "session")
_OF_HERMES = {"end_reason", "started_at", "session_start"}
_OF_AN_SDK = {"type", "parts", "choices", "candidates", "output"}
_NO_MESSAGE = 'not a message such as {"role": "user", "content": "Hello"}'


@dataclass
class _List:
    chat: str
    opened: Opened
    has_messages: bool = False


def read_messages(path: Path) -> Iterator[dict[str, Any]]:
    """Yield all of a file's messages as one conversation, and raise at the first fault."""
    try:
        with path.open("rb") as file:
            for item in items_of(walk(file)):
                if isinstance(item, Broken):
                    raise InvalidInput(f"{item.place}: {item.cause}")
                if isinstance(item, Said):
                    yield item.fields
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}") from None
    except InvalidInput as error:
        raise InvalidInput(f"{path}, {error}") from None


def items_of(steps: Iterable[Step]) -> Iterator[Item]:
    """Yield messages and conversations. Each list is one, unless its messages name their own."""
    lists = [_List("file", Opened("line 1", {}))]
    named = None
    for number, step in enumerate(steps):
        match step:
            case Broken():
                yield step
            case Opened():
                lists.append(_List(f"list {number}", step))
            case Closed():
                if (done := lists.pop()).has_messages:
                    yield Chat(done.chat, done.opened.place, _inside(lists) | done.opened.fields)
            case Record():
                by_hermes = not _OF_HERMES.isdisjoint(lists[-1].opened.fields)
                try:
                    messages = _messages(step.value, by_hermes)
                except InvalidInput as error:
                    yield Broken(step.place, str(error))
                    continue
                around, name = lists[-1], first_of(step.value, *_SESSION)
                if name is None or first_of(around.opened.fields, "id", *_SESSION) is not None:
                    chat, around.has_messages = around.chat, True
                elif (chat := f"session {name!a}") != named:
                    named = chat
                    own = {key: step.value.get(key) for key in ("platform", "source", "title")}
                    yield Chat(chat, step.place, {**_inside(lists), **own, "session_id": name})
                yield from (Said(chat, step.place, each, by_hermes) for each in messages)


def _inside(lists: list[_List]) -> dict[str, Any]:
    """Return the user that an enclosing list names for all of its conversations."""
    users = (first_of(each.opened.fields, "user_id") for each in reversed(lists))
    return next(({"user_id": user} for user in users if user is not None), {})


def _plain(label: str) -> str:
    return re.sub(r"[\s.:\u0300-\u036f]", "", normalized("NFKD", label)).lower()


def _messages(record: object, by_hermes: bool) -> list[dict[str, Any]]:
    """Return a record's messages in OpenAI's Chat format, each with the record's other fields."""
    if not isinstance(record, dict):
        raise InvalidInput(_NO_MESSAGE)
    if {"role", "from"} & record.keys():
        given = _with_usual_names(record)
    elif {"user", "assistant"} <= record.keys():
        shared = {key: value for key, value in record.items() if key not in ("user", "assistant")}
        given = [
            {**shared, "role": role, "content": record[role]} for role in ("user", "assistant")
        ]
    elif _OF_AN_SDK.isdisjoint(record):
        raise InvalidInput(_NO_MESSAGE)
    else:
        given = [record]
    if by_hermes:
        return given  # `hermes_messages` reads those
    return [{**each, **message} for each in given for message in read(each)]


def _with_usual_names(record: dict[str, Any]) -> list[dict[str, Any]]:
    """Give the role and the content the names that chat logs have other words for."""
    label = first_of(record, "role", "from")
    role = "user" if label is None and "parts" in record else _ROLES.get(_plain(str(label)))
    if role is None:
        raise InvalidInput("its role must be user, assistant, tool or system")
    if role == "system":
        return []
    if not {*_CONTENT, "parts", "tool_calls", "function_call", "refusal"} & record.keys():
        raise InvalidInput("the message has no content")
    return [{**record, "role": role, "content": first_of(record, *_CONTENT)}]
