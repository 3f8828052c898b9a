"""Reads the files of other tools. Each module here reads one format.

A reader of JSON is two functions. `recognises(fields)` says whether one record, with its keys in
lower case, shows a file to be of its format. `read(records)` turns the file's records into items.
To add a format, write those two and add a line to `FORMATS`.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

from memspool.errors import InvalidInput
from memspool.history.importing.chat_log import items_of
from memspool.history.importing.fields import Broken, Item
from memspool.history.importing.formats import chatgpt, claude_ai, claude_code, codex, mem0
from memspool.history.importing.formats.reading import Records, records_of
from memspool.history.importing.json_records import Record, Step


class Format(NamedTuple):
    """A kind of JSON file that another tool writes."""

    name: str
    recognises: Callable[[dict[str, Any]], bool]
    read: Callable[[Records], Iterator[Item]]
    holds_facts: bool = False


FORMATS = (
    Format("ChatGPT's export", chatgpt.recognises, chatgpt.read),
    Format("Claude.ai's export", claude_ai.recognises, claude_ai.read),
    Format("Claude Code's sessions and Hermes's traces", claude_code.recognises, claude_code.read),
    Format("Codex's sessions", codex.recognises, codex.read),
    Format("Mem0's and OpenMemory's dumps", mem0.recognises, mem0.read, holds_facts=True),
)
READABLE = (
    f"Memspool reads {', '.join(each.name for each in FORMATS)}, Markdown memory (MEMORY.md or "
    "USER.md, and notes such as 2026-03-01.md), Hermes's state.db, its own exports, transcripts of "
    'messages such as {"role": "user", "content": "Hello"}, and folders and zips of these'
)
_MOST_UNKNOWN = 1000


class UnknownFormat(InvalidInput):
    """A file is sound, but holds no history that can be read."""


def read_json(steps: Iterator[Step]) -> tuple[Iterable[Item], bool]:
    """Return a file's items, and whether they are facts. Its first known record decides how."""
    before: list[Step] = []
    unknown: list[Record | Broken] = []
    for step in steps:
        before.append(step)
        if isinstance(step, Record):
            fields = step.value if isinstance(step.value, dict) else {}
            if found := next((each for each in FORMATS if each.recognises(fields)), None):
                return found.read(records_of(chain(before, steps))), found.holds_facts
            is_sound = not any(isinstance(item, Broken) for item in items_of([step]))
            if is_sound or {"role", "content"} <= fields.keys():
                return items_of(chain(before, steps)), False
        if isinstance(step, Record | Broken):
            unknown.append(step)
        if len(unknown) > _MOST_UNKNOWN:
            break
    if fault := next((step for step in unknown if isinstance(step, Broken)), None):
        raise InvalidInput(f"{fault.place}: {fault.cause}. {READABLE}")
    if unknown:
        raise UnknownFormat(f"it is JSON, but of no known format. {READABLE}")
    return items_of(before), False
