"""What a reader finds in a file, and how to read its fields in the forms that files have them.

An item's `place` is where a user can find it, such as `line 7`.
"""

import json
import re
import time
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

from memspool.config.files import as_mapping
from memspool.errors import InvalidInput
from memspool.events import Origin, Target
from memspool.ingest import arguments
from memspool.ingest.cleaning import Cleaner
from memspool.text.safe import normalized

# The years 1990 to 2099 in seconds. A number outside them is something else, such as a year.
_EARLIEST, _LATEST = 631_152_000, 4_102_444_800
_COMPACT_DATE = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:(\d\d)(\d\d)(\d\d)?)?")
_COMPACT_HOUR = re.compile(r"20[0-9]{2}(0[1-9]|1[0-2])[0-3][0-9][0-2][0-9]")
_TIME_FORMS = "like 2025-03-31T14:00:00Z, or seconds since 1970"
_LABELS = ("chat_id", "chat_name", "chat_type", "thread_id", "user_name", "user_id_alt")


class Said(NamedTuple):
    """A message in OpenAI's shape. It may also have the columns of Hermes's `messages` table."""

    chat: str
    place: str
    fields: dict[str, Any]
    by_hermes: bool = False


class Chat(NamedTuple):
    """What is known of a conversation. It may come before its messages or after them."""

    chat: str
    place: str
    fields: dict[str, Any]


class Broken(NamedTuple):
    """Something that cannot be imported, and why."""

    place: str
    cause: str


class LeftOut(NamedTuple):
    """Something that is not imported on purpose. `kind` is a plural, such as "attached files"."""

    kind: str
    is_turn: bool = False


class Fact(NamedTuple):
    """A memory, which becomes an entry."""

    place: str
    text: str
    at: float | None
    target: Target = "memory"
    user: str | None = None


Item = Said | Chat | Fact | Broken | LeftOut


def first_of(fields: dict[str, Any], *names: str) -> Any:
    """Return the first of these fields that is neither null nor empty."""
    return next((fields[name] for name in names if fields.get(name) not in (None, "")), None)


def fields_of(value: object) -> dict[str, Any]:
    """Return an object with its keys in lower case. Any other value has no fields."""
    return as_mapping(value, "a record") if isinstance(value, dict) else {}


def text_in(fields: dict[str, Any], *names: str) -> str:
    """Read a text. Any other value counts as empty."""
    value = first_of(fields, *names)
    return value if isinstance(value, str) else ""


def tag_in(fields: dict[str, Any], name: str) -> str:
    """Read a word that says what something is, such as its type or its role, in lower case."""
    return normalized("NFKC", text_in(fields, name)).strip().rstrip(".").lower()


def list_in(fields: dict[str, Any], name: str) -> list[Any]:
    """Read a list. A lone value counts as a list of one."""
    value = first_of(fields, name)
    return value if isinstance(value, list) else [] if value is None else [value]


def name_in(fields: dict[str, Any], *names: str) -> str | None:
    """Read an id or a name, which may be written as a number."""
    value = first_of(fields, *names)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return arguments.optional_name(value.strip() if isinstance(value, str) else value, names[0])


def flag_in(fields: dict[str, Any], name: str, default: bool = False) -> bool:
    """Read a flag, which may be written as a number or a word."""
    value = first_of(fields, name)
    return default if value is None else str(value).lower() not in ("0", "0.0", "false", "no")


def time_in(fields: dict[str, Any], *names: str) -> float | None:
    """Read a time as seconds since 1970. One without a zone is local, as Hermes writes them."""
    if (value := first_of(fields, *names)) is None:
        return None
    text = str(value).strip()
    try:
        number = float(text)
    except ValueError:
        for parse in (datetime.fromisoformat, parsedate_to_datetime):
            with suppress(ValueError, OverflowError):
                return parse(text.upper().replace(" UTC", "Z")).timestamp()
        raise InvalidInput(f"its time must be {_TIME_FORMS}") from None
    return _numeric_time(number) if number else None


def _numeric_time(number: float) -> float:
    """Read 20250314 or 202503141530 as a date, and any other number as a time since 1970."""
    digits = str(number).removesuffix(".0")
    if match := _COMPACT_DATE.fullmatch(digits):
        year, month, day, hour, minute, second = map(int, match.groups("0"))
        with suppress(ValueError):
            return datetime(year, month, day, hour, minute, second).astimezone().timestamp()
    is_ambiguous = _COMPACT_HOUR.fullmatch(digits) and number > time.time()
    for seconds in (number, number / 1e3, number / 1e6, number / 1e9):
        if _EARLIEST <= seconds < _LATEST and not is_ambiguous:
            return seconds
    raise InvalidInput(f"its time, {digits}, is no clear date; it must be {_TIME_FORMS}")


def object_in(fields: dict[str, Any], name: str) -> dict[str, Any]:
    """Read an object. Hermes keeps some as JSON in a string, and ignores one that is damaged."""
    value = fields.get(name)
    if isinstance(value, str):
        with suppress(ValueError):
            value = json.loads(value)
    return value if isinstance(value, dict) else {}


def user_in(fields: dict[str, Any]) -> str | None:
    """Read the user's id, if there is one."""
    is_name = isinstance(fields.get("user"), str | int)
    return name_in(fields, "user_id", "userid", *["user"] * is_name)


def origin_in(fields: dict[str, Any], cleaner: Cleaner) -> Origin:
    """Read the origin that the plugin would have recorded. Its session's id may be empty."""
    known = object_in(fields, "origin_json") | {k: v for k, v in fields.items() if v is not None}
    labels = {name: name_in(known, name) for name in (*_LABELS, "parent_session_id")}
    labels["gateway_session_key"] = name_in(known, "session_key")
    title = first_of(known, "title")
    platform = first_of(known, "platform", "source")
    return Origin(
        session_id=name_in(known, "session_id", "conversation_id", "id", "session") or "",
        user_id=user_in(known),
        platform=arguments.name(platform, "platform") if isinstance(platform, str) else "cli",
        title=cleaner.text(str(title)) if title else None,
        cwd=name_in(known, "cwd"),
        repository=name_in(known, "git_repo_root"),
        labels={name: value for name, value in labels.items() if value} or None,
    )
