"""Checks on what callers pass, so that a mistake fails at the call and not in a worker."""

import math
import uuid
from collections.abc import Sequence
from typing import TypeVar

from memspool.errors import InvalidInput
from memspool.text.safe import storable

T = TypeVar("T", bound=str)

_LONGEST_NAME = 1000
_ESCAPED = "\ufdd0"  # a noncharacter, which Unicode sets aside for such uses


def name(value: object, what: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | uuid.UUID) or value == "":
        raise InvalidInput(f"{what} must be a string that is not empty")
    text = str(value)
    if len(text) > _LONGEST_NAME:
        raise InvalidInput(f"{what} is longer than {_LONGEST_NAME} characters")
    if storable(text) == text and not text.startswith(_ESCAPED):
        return text
    # Escaped and marked as such, so that two different ids never become one.
    return _ESCAPED + text.encode("unicode_escape").decode()


def user_id(value: object) -> str | None:
    """Check a user's id. An empty one is refused, as it would get the owner's memory."""
    return None if value is None else name(value, "user_id")


def optional_name(value: object, what: str) -> str | None:
    return None if value is None or value == "" else name(value, what)


def choice(value: object, what: str, choices: Sequence[T]) -> T:
    for option in choices:
        if isinstance(value, str) and value.strip().lower() == option:
            return option
    raise InvalidInput(f"{what} must be one of: {', '.join(choices)}")


def seconds(value: object, what: str) -> float:
    if not isinstance(value, int | float) or math.isnan(value) or value < 0:
        raise InvalidInput(f"{what} must be a number of seconds, zero or more")
    return value


def content(value: object, what: str) -> object:
    if value is not None and not isinstance(value, str | list | tuple):
        raise InvalidInput(f"{what} must be text or a list of parts, not {type(value).__name__}")
    return value


def transcript(value: object) -> Sequence[object]:
    if value is not None and not isinstance(value, list | tuple):
        raise InvalidInput(f"messages must be a list of dicts, not {type(value).__name__}")
    return value or ()
