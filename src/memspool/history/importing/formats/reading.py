"""What the readers share: going through records, and turning content into messages."""

import json
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from memspool.errors import InvalidInput
from memspool.history.importing.fields import Broken, Item, LeftOut, Said, fields_of, tag_in
from memspool.history.importing.json_records import Closed, Opened, Record, Step
from memspool.ingest import messages
from memspool.ingest.messages.parts import REASONING, known_part

Records = Iterable[Record | Broken]
"""A file's objects, with their keys in lower case, and its broken lines."""

THOUGHTS = LeftOut("pieces of reasoning")
SCAFFOLDING = LeftOut("texts that the program wrote itself")
ATTACHMENT = LeftOut("attached files and recordings")

_IS_A_WORD = re.compile(r"[\w.-]{1,40}", re.ASCII).fullmatch


def records_of(steps: Iterable[Step]) -> Records:
    """Yield the records of all lists. An object with a type is one record, whatever it holds."""
    depth = 0
    for step in steps:
        if depth:
            depth += isinstance(step, Opened) - isinstance(step, Closed)
        elif isinstance(step, Opened) and "type" in step.fields:
            depth = 1
            yield Record(step.place, step.fields)
        elif isinstance(step, Record) and not isinstance(step.value, dict):
            yield Broken(step.place, "not a JSON object")
        elif isinstance(step, Record | Broken):
            yield step


def read_each(
    records: Records, read_one: Callable[[str, dict[str, Any]], Iterable[Item]]
) -> Iterator[Item]:
    """Call `read_one` with each record's place and fields. A fault costs that record alone."""
    for record in records:
        try:
            yield from [record] if isinstance(record, Broken) else list(read_one(*record))
        except InvalidInput as error:
            yield Broken(record.place, str(error))


def read_twice(
    records: Records,
    survey: Callable[[dict[str, Any]], None],
    read_one: Callable[[str, dict[str, Any]], Iterable[Item]],
) -> Iterator[Item]:
    """Show every record to `survey`, and then read each. Meanwhile they wait in a nameless file.

    This is for logs, where a later line may take back an earlier one.
    """
    with tempfile.TemporaryFile("w+", encoding="ascii") as waiting:
        for record in records:
            if isinstance(record, Broken):
                yield record
            else:
                survey(record.value)
                waiting.write(json.dumps(record) + "\n")
        waiting.seek(0)
        yield from read_each((Record(*json.loads(line)) for line in waiting), read_one)


def said(chat: str, place: str, message: dict[str, Any], at: object) -> Iterator[Item]:
    """Yield a message in one of the APIs' shapes, less its reasoning and its unknown parts."""
    if isinstance(parts := message.get("content"), list):
        message = message | {"content": []}
        for part in parts:
            fields = fields_of(part)
            kind = tag_in(fields, "type")
            known = fields | {"type": kind}
            if isinstance(part, str):
                message["content"].append(part)
            elif kind in REASONING:
                yield THOUGHTS
            elif known_part(known) is None:
                yield of_type("parts", kind)
            else:
                message["content"].append(known)
    for each in messages.read(message):
        yield Said(chat, place, {**each, "timestamp": at})


def with_calls_joined(items: Iterable[Item]) -> Iterator[Item]:
    """Join a tool call to the assistant's words before it, which would else pass for its answer."""
    held: Said | None = None
    for item in items:
        if not isinstance(item, Said):
            yield item
        elif held and _only_calls(item) and item.chat == held.chat and not item.by_hermes:
            calls = [*held.fields.get("tool_calls", ()), *item.fields["tool_calls"]]
            held = held._replace(fields=held.fields | {"tool_calls": calls})
        else:
            yield from [held] if held else []
            held = item if item.fields["role"] == "assistant" else None
            yield from [] if held else [item]
    yield from [held] if held else []


def _only_calls(message: Said) -> bool:
    return bool(message.fields.get("tool_calls")) and not message.fields.get("content")


def of_type(things: str, kind: str) -> LeftOut:
    """Count something by its type. Only a plain word is repeated, so no one's text is."""
    return LeftOut(f"{things} of the type {kind}" if _IS_A_WORD(kind) else f"{things} of no type")


def abandoned(*, is_prompt: bool) -> LeftOut:
    """Count a message that the user edited, regenerated or rewound."""
    return LeftOut("messages of abandoned branches", is_turn=is_prompt)


def of_subagent(*, is_prompt: bool) -> LeftOut:
    """Count a message between an agent and its subagent."""
    return LeftOut("messages of subagents", is_turn=is_prompt)


def branch_to(leaf: str | None, parents: dict[str, str | None]) -> list[str]:
    """Return the ids from a tree's root to this leaf. A cycle or a missing parent ends the walk."""
    branch: dict[str, None] = {}
    while leaf is not None and leaf in parents and leaf not in branch:
        branch[leaf] = None
        leaf = parents[leaf]
    return list(reversed(branch))


def kept_branch(
    current: str | None, parents: dict[str, str | None], time_of: Callable[[str], float | None]
) -> list[str]:
    """Return the branch to the current message, or without one the branch to the newest leaf."""
    if current not in parents:
        inner = set(parents.values())
        leaves = [id for id in parents if id not in inner] or list(parents)
        current = max(reversed(leaves), key=lambda id: time_of(id) or 0, default=None)
    return branch_to(current, parents)
