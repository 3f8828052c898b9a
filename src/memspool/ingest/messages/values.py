"""Looks inside dicts and the SDKs' objects alike, without importing any SDK."""

import dataclasses
import re
from collections.abc import Mapping
from enum import Enum
from typing import Any

from pydantic import BaseModel

from memspool.errors import EventTooLarge, InvalidInput

Fields = Mapping[str, Any]

_DEEPEST = 64
_IS_IDENTIFIER = re.compile(r"[A-Za-z_][\w.-]{0,39}", re.ASCII).fullmatch
_KEYS_NAMED = 5


def fields_of(value: object) -> Fields:
    """Return a dict itself, or an object's attributes. Anything else has no fields."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    dump = getattr(value, "model_dump", None)
    found = dump() if callable(dump) and not isinstance(value, type) else None
    return found if isinstance(found, Mapping) else getattr(value, "__dict__", {})


def tag(fields: Fields, name: str) -> str:
    """Return a field that says what something is, such as `type`, or "" if it is not text."""
    value = fields.get(name)
    return value if isinstance(value, str) else ""


def first(fields: Fields, *names: str) -> Any:
    """Return the first of these fields that is not None."""
    return next((fields[name] for name in names if fields.get(name) is not None), None)


def as_data(value: object, depth: int = 0) -> Any:
    """Turn a tool's arguments or result into dicts, lists and scalars."""
    check_depth(depth)
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    if isinstance(value, Enum):
        return as_data(value.value, depth + 1)
    if isinstance(value, list | tuple | set | frozenset):
        return [as_data(item, depth + 1) for item in value]
    if isinstance(value, Mapping | BaseModel) or dataclasses.is_dataclass(type(value)):
        return {name: as_data(item, depth + 1) for name, item in fields_of(value).items()}
    if type(value).__str__ is object.__str__:  # its only text is its repr
        raise unknown("a tool's data", value)
    return str(value)  # a date, a path, a decimal


def check_depth(depth: int) -> None:
    """Refuse a structure that is nested absurdly deep, or contains itself."""
    if depth > _DEEPEST:
        raise EventTooLarge(f"this event is nested more than {_DEEPEST} deep; it was not stored")


def unknown(what: str, value: object, advice: str = "") -> InvalidInput:
    """Make the error for a shape that cannot be read. It names the shape, and quotes no text."""
    return InvalidInput(f"{what} has no known shape: {shape_of(value)}{advice}")


def shape_of(value: object) -> str:
    """Name a value's class, and the tags or keys that tell it from others of that class."""
    fields, name = fields_of(value), type(value).__name__
    tags = (each for each in ("role", "type", "part_kind", "kind") if tag(fields, each))
    said = [f"the {each} {fields[each]!r}" for each in tags if _IS_IDENTIFIER(fields[each])]
    if isinstance(value, Mapping):
        keys = [key for key in value if isinstance(key, str) and _IS_IDENTIFIER(key)]
        said += [f"the keys {', '.join(keys[:_KEYS_NAMED])}"] if keys else []
    return f"{name} with {' and '.join(said)}" if said else name
