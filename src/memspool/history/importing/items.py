"""What a reader yields. `place` is where a user can find the thing, such as `line 7`."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Said:
    """A message in OpenAI's shape. It may also have the columns of Hermes's `messages` table."""

    chat: str
    place: str
    fields: dict[str, Any]
    by_hermes: bool = False


@dataclass(frozen=True)
class Chat:
    """What is known of a conversation. It may come before its messages or after them."""

    chat: str
    place: str
    fields: dict[str, Any]


@dataclass(frozen=True)
class Broken:
    place: str
    cause: str


Item = Said | Chat | Broken
