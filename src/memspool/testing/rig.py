"""What the contract suite needs to know about a provider."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

Call = tuple[str, dict[str, Any]]
"""A tool's name and arguments."""


class Rig(ABC):
    """An empty store, real or fake, and the ways to look into it and to break it."""

    provider: str
    deletes = True
    """False if the adapter cannot delete a mirrored entry, and sends a correction instead."""

    @abstractmethod
    def configure(self, home: Path) -> None:
        """Write the provider's own settings, so that it uses this store and keeps turns."""

    @abstractmethod
    def stored(self) -> list[str]:
        """List each memory and each user message, oldest first, without the adapter's labels."""

    @abstractmethod
    def add(self, text: str) -> Call:
        """Return the tool call that stores a text."""

    @abstractmethod
    def search(self, text: str) -> Call:
        """Return the tool call that searches for a text."""

    def remove(self, found: dict[str, Any]) -> Call:
        """Return the call that deletes the one memory in a search's answer, if a tool can."""
        raise NotImplementedError(f"{type(self).__name__} has no tool that deletes")

    def update(self, found: dict[str, Any], text: str) -> Call | None:
        """Return the call that rewrites the one memory in a search's answer, or None."""
        return None

    def probes(self, found: dict[str, Any]) -> Sequence[Call]:
        """Return every other call by which a user might read or change another's memory.

        These are the tools that list, browse or summarise, and those that take a memory's id.
        """
        return ()

    @abstractmethod
    def outage(self) -> AbstractContextManager[object]:
        """Return a context manager inside which the store takes no write."""


class HttpRig(Rig):
    """A store behind an HTTP server. The suite puts a proxy of its own before it."""

    url: str
    """The server's address."""
    key: str
    """The key that the settings have, and that the adapter sends."""
    page_size = 10
    """How many items fill a page of the server's lists. The suite stores more than that."""

    @abstractmethod
    def configure_at(self, home: Path, url: str) -> None:
        """Write the settings as `configure` does, with `url` for the server's address."""

    def configure(self, home: Path) -> None:
        self.configure_at(home, self.url)

    def listed(self, call: Callable[[str, dict[str, Any]], dict[str, Any]]) -> list[str] | None:
        """List each memory's text, page by page through `call`. Return None if no tool pages."""
        return None
