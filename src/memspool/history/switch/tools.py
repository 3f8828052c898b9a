"""Reads from a journaled tool call what it did to a memory, whichever provider's tool it was."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from memspool.config.settings import provider_names
from memspool.errors import InvalidInput, SettingsError
from memspool.events import FORGET, ToolUse
from memspool.journal.database import Row
from memspool.providers.registry import provider_class
from memspool.providers.tools import Tool

_NAMES_A_MEMORY = re.compile(r"((fact|memory)_)?(id|uri)s?")


@dataclass(frozen=True)
class Change:
    text: str
    """Empty for a removal."""
    replaces: bool
    ids: list[str]
    """By which the provider knows the memory."""


class Tools:
    def __init__(self) -> None:
        self.left_behind = 0
        """Uploads, and calls that no installed provider can read."""
        self._tools: dict[str, Tool[Any]] = {}
        for name in provider_names():
            with suppress(SettingsError):  # its calls are counted as left behind
                self._tools |= {tool.name: tool for tool in provider_class(name).tools}

    def change(self, use: ToolUse, jobs: Sequence[Row]) -> Change | None:
        """One that was never delivered counts too, as the model was told that it is saved."""
        result: dict[str, Any] = next((json.loads(j.result) for j in jobs if j.result), {})
        failed = "error" in result or (result and all(value is False for value in result.values()))
        if failed or use.name == FORGET:
            return None
        try:
            tool = self._tools[use.name]
            write = tool.write(tool.parse(use.arguments))
        except (KeyError, InvalidInput):
            self.left_behind += 1
            return None
        if not (write and (write.remembers or write.retracts)):
            self.left_behind += use.file_name is not None
            return None
        named = [write.ref] if write.ref else []
        return Change(write.remembers, write.retracts, [*named, *_ids_in(result)])


def ids_in_ref(ref: str | None) -> list[str]:
    """A receipt may name several parts."""
    return re.findall(r'[^\s",\[\]]+', ref or "")


def _ids_in(result: dict[str, Any]) -> Iterator[str]:
    for name, value in result.items():
        if value and _NAMES_A_MEMORY.fullmatch(name):
            yield from map(str, value if isinstance(value, list) else [value])
