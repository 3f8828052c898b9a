"""Checks what callers pass, so that a mistake fails at the call and not in a worker."""

import math
import os
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from memspool.errors import InvalidInput
from memspool.events import Origin
from memspool.ingest.cleaning import Cleaner
from memspool.ingest.messages.values import fields_of
from memspool.text.safe import storable

T = TypeVar("T", bound=str)

_LONGEST_NAME = 1000
_BACKGROUND = {"cron", "subagent", "flush"}
_ESCAPED = "\ufdd0"  # a noncharacter, which Unicode sets aside for such uses


def name(value: object, what: str) -> str:
    """Check an id or a name, and return it as text that can be stored."""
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
    """Check a name, and return None if it is missing or empty."""
    return None if value is None or value == "" else name(value, what)


def choice(value: object, what: str, choices: Sequence[T]) -> T:
    """Return the choice that a value names, in any letter case."""
    for option in choices:
        if isinstance(value, str) and value.strip().lower() == option:
            return option
    raise InvalidInput(f"{what} must be one of: {', '.join(choices)}")


def seconds(value: object, what: str) -> float:
    """Check a length of time."""
    if not isinstance(value, int | float) or math.isnan(value) or value < 0:
        raise InvalidInput(f"{what} must be a number of seconds, zero or more")
    return value


def content(value: object, what: str) -> object:
    """Refuse what can be no content. `ingest.messages` looks inside the rest, when it is read."""
    if value is not None and not isinstance(value, str | list | tuple) and not fields_of(value):
        kind = type(value).__name__
        raise InvalidInput(f"{what} must be text, a list of parts or a message, not {kind}")
    return value


def transcript(value: object) -> Sequence[object]:
    """Check the shape of a list of messages."""
    if value is not None and not isinstance(value, list | tuple):
        raise InvalidInput(f"messages must be a list, not {type(value).__name__}")
    return value or ()


def origin_here(
    cleaner: Cleaner, id: object, user: object, platform: object, title: object
) -> Origin:
    """Check who is speaking, and add the working directory, which only this process knows."""
    try:
        places = [cwd := Path.cwd(), *cwd.parents]
    except FileNotFoundError:
        places = []  # it was deleted under the agent
    repository = next((place for place in places if os.path.lexists(place / ".git")), None)
    named = optional_name(title, "title")
    return Origin(
        session_id=name(id, "id"),
        user_id=user_id(user),
        platform=optional_name(platform, "platform") or "cli",
        title=cleaner.text(named) if named else None,
        cwd=storable(str(cwd)) if places else None,
        repository=storable(str(repository)) if repository else None,
    )


def is_background(origin: Origin, agent_context: object) -> bool:
    """Say whether this is a run with no user, such as a cron job's or a subagent's."""
    return bool({origin.platform.lower(), str(agent_context).lower()} & _BACKGROUND)
