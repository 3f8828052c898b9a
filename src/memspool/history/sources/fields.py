"""Reads the fields of a conversation or a message, in the forms that files have them."""

import json
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any

from memspool.client import arguments
from memspool.client.cleaning import Cleaner
from memspool.errors import InvalidInput
from memspool.events import Origin

_LATEST = 1e11  # as seconds, the year 5138; as milliseconds, 1973
_LABELS = ("chat_id", "chat_name", "chat_type", "thread_id", "user_name", "user_id_alt")


def first_of(fields: dict[str, Any], *names: str) -> Any:
    return next((fields[name] for name in names if fields.get(name) not in (None, "")), None)


def name_in(fields: dict[str, Any], *names: str) -> str | None:
    value = first_of(fields, *names)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return arguments.optional_name(value.strip() if isinstance(value, str) else value, names[0])


def flag_in(fields: dict[str, Any], name: str, default: bool = False) -> bool:
    value = first_of(fields, name)
    return default if value is None else str(value).lower() not in ("0", "0.0", "false", "no")


def time_in(fields: dict[str, Any], *names: str) -> float | None:
    """A date without a zone is local, as Hermes writes them."""
    if (value := first_of(fields, *names)) is None:
        return None
    text = str(value).strip()
    with suppress(ValueError):
        seconds = float(text)
        for each in (seconds, seconds / 1e3, seconds / 1e6, seconds / 1e9):
            if 0 <= each < _LATEST:
                return each or None
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        with suppress(ValueError, OverflowError):
            return parse(text.upper().replace(" UTC", "Z")).timestamp()
    raise InvalidInput("its time must be like 2025-03-31T14:00:00Z, or seconds since 1970")


def object_in(fields: dict[str, Any], name: str) -> dict[str, Any]:
    """Hermes keeps some as JSON in a string, and ignores one that is damaged."""
    value = fields.get(name)
    if isinstance(value, str):
        with suppress(ValueError):
            value = json.loads(value)
    return value if isinstance(value, dict) else {}


def user_in(fields: dict[str, Any]) -> str | None:
    is_name = isinstance(fields.get("user"), str | int)
    return name_in(fields, "user_id", "userid", *["user"] * is_name)


def origin_in(fields: dict[str, Any], cleaner: Cleaner) -> Origin:
    """As the plugin would have recorded it. The session's id is empty if the file has none."""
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
