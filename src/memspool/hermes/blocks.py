"""Tracks the blocks of recall that Hermes still sends to the model, so that none is repeated.

Hermes keeps a block in the `api_content` of the user's message, and drops it in several ways that
no hook reports. So a block counts only once a finished turn's transcript has shown it, and only in
the plugin that gave it: the API server, whose callers may resend a history without the blocks,
makes a new plugin for each request.
"""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

# These front ends clear or cut the history without calling a hook.
_EDIT_SILENTLY = ("acp", "desktop", "tui")


def are_kept(platform: str, config: Mapping[str, Any]) -> bool:
    """Say whether the blocks of one turn's transcript can be trusted to be in the next request."""
    # A gateway that puts the time before each earlier message sends it without its block.
    gateway = config.get("gateway")
    stamps = gateway.get("message_timestamps") if isinstance(gateway, Mapping) else None
    if isinstance(stamps, Mapping):
        stamps = stamps.get("enabled")
    return platform == "cli" or not (stamps or platform in _EDIT_SILENTLY)


@dataclass
class _Block:
    text: str
    keys: set[int]
    in_context: bool = False


class Blocks:
    """The blocks that one plugin has given to Hermes since its context was last cut."""

    def __init__(self) -> None:
        self._blocks: list[_Block] = []
        self._last: tuple[str, _Block] | None = None
        self._lock = threading.Lock()

    def seen_with(self, message: str) -> set[int]:
        """Return the keys of what the model will have before it, along with this message."""
        with self._lock:
            # `/retry` drops the last turn, and shows only in that its message comes again.
            if self._last and (self._last[0] in message or message in self._last[0]):
                self._last[1].in_context = False
            return {key for each in self._blocks if each.in_context for key in each.keys}

    def add(self, message: str, text: str, keys: set[int]) -> None:
        """Note the block for a message, which may be empty, and the keys of what it quotes."""
        with self._lock:
            self._last = message, _Block(text, keys)
            if keys:
                self._blocks.append(self._last[1])

    def confirm(self, messages: Sequence[Any] | None) -> None:
        """Compare the blocks with a finished turn's transcript. With none, the newest counts."""
        said = [each for each in list(messages or ()) if isinstance(each, Mapping)]
        sent = [text for each in said if isinstance(text := each.get("api_content"), str)]
        with self._lock:
            newest = self._last[1] if self._last else None
            if messages is None and newest:
                newest.in_context = True
                return
            for block in reversed(self._blocks):
                holder = next((text for text in reversed(sent) if block.text in text), None)
                block.in_context = holder is not None
                if holder is not None:  # a retried turn has a block just like the one that it lost
                    sent.remove(holder)
            # The newest may be of a turn that began before Hermes reported this one.
            self._blocks = [each for each in self._blocks if each.in_context or each is newest]

    def clear(self) -> None:
        """Forget every block, as Hermes has dropped some or all of them."""
        with self._lock:
            self._blocks, self._last = [], None
