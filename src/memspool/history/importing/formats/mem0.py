"""Reads the facts in a saved `get_all` of Mem0's, and in a backup of OpenMemory's."""

from collections.abc import Iterator
from typing import Any

from memspool.errors import InvalidInput
from memspool.history.importing.fields import (
    Fact,
    Item,
    LeftOut,
    fields_of,
    list_in,
    name_in,
    tag_in,
    text_in,
    time_in,
)
from memspool.history.importing.formats import reading
from memspool.history.importing.formats.reading import Records
from memspool.history.importing.json_records import Record

_LISTS = ("results", "memories", "items")
_OF_A_PAGE = {"results", "relations", "count", "next", "previous"}


def recognises(fields: dict[str, Any]) -> bool:
    """Say whether a record is a fact, or holds a list of them."""
    facts = _listed(fields)
    if facts == []:
        return "export_meta" in fields or fields.keys() <= _OF_A_PAGE
    return any(_is_fact(fields_of(each)) for each in facts or [fields])


def read(records: Records) -> Iterator[Item]:
    """Yield the facts that are in force, each with its user."""
    return reading.read_each(records, _record)


def _record(place: str, fields: dict[str, Any]) -> Iterator[Item]:
    if (facts := _listed(fields)) is None:
        return _fact(place, fields)
    # In OpenMemory's backup, a fact's `user_id` is a row's key. The user is named once, above.
    user = name_in(fields_of(fields.get("user")), "user_id")
    named = {"user_id": user} if user else {}
    numbered = (Record(f"memory {n}", fields_of(each) | named) for n, each in enumerate(facts, 1))
    return reading.read_each(numbered, _fact)


def _fact(place: str, fields: dict[str, Any]) -> Iterator[Item]:
    if tag_in(fields, "state") not in ("", "active"):
        yield LeftOut("deleted, archived and paused memories")
    elif not (text := text_in(fields, "memory", "content")):
        raise InvalidInput("the memory has no text")
    else:
        user, at = name_in(fields, "user_id"), time_in(fields, "created_at", "updated_at")
        yield Fact(place, text, at, user=user)


def _listed(fields: dict[str, Any]) -> list[Any] | None:
    lists = (name for name in _LISTS if isinstance(fields.get(name), list))
    name = None if "role" in fields else next(lists, None)
    return list_in(fields, name) if name else None


def _is_fact(fields: dict[str, Any]) -> bool:
    """Tell a fact from a message. Mem0's may have a role too, but then they have no content."""
    if "content" in fields:
        has_speaker = "role" in fields or "from" in fields
        return {"id", "state", "created_at"} <= fields.keys() and not has_speaker
    is_turn = {"user", "assistant"} <= fields.keys()
    return isinstance(fields.get("memory"), str) and "id" in fields and not is_turn
