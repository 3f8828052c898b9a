"""Reads from a journaled tool call what it did to a memory, whichever provider's tool it was."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from memspool.config.settings import provider_names
from memspool.errors import InvalidInput, SettingsError
from memspool.events import FORGET, ToolUse
from memspool.journal.db.database import Row
from memspool.journal.records.versions import ids_in_result, is_refusal
from memspool.providers.registry import provider_class
from memspool.providers.tools import Tool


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
        if is_refusal(result) or use.name == FORGET:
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
        return Change(write.remembers, write.retracts, [*named, *ids_in_result(result)])
