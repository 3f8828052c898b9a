"""Defines what Mem0's platform, server and library each supply, and parses their replies."""

import re
import uuid
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from memspool.providers.contract import Steps
from memspool.providers.listing import epoch_seconds
from memspool.providers.outcomes import Unavailable, Unknown
from memspool.text.safe import storable

MARKER = "memspool_key"
"""The metadata field that holds the key of the write."""
QUERY_CHARS = 2000


@dataclass(frozen=True)
class Stored:
    """One memory as Mem0 returns it."""

    id: str
    text: str
    score: float | None
    metadata: dict[str, Any]
    user: str | None
    """None for a fact that the platform drew from the assistant's words."""
    replaced_by: str | None
    """The memory with which the platform has superseded or merged this one."""
    updated_at: float | None


class Backend(ABC):
    """The operations that the adapter needs from one way of running Mem0."""

    longest_list = 1_000_000
    merges_same_text = False
    """Text that a user already has is not stored again."""

    def spelling_of(self, user_id: str) -> str | None:
        """Return the form in which this id is stored, or None if it would be refused."""
        return user_id

    def is_ambiguous(self, user_id: str) -> bool:
        """Say whether this id is also the spelling of another."""
        return False

    @abstractmethod
    def add(self, body: dict[str, Any], steps: Steps, said_at: float) -> list[str]:
        """Store the messages in `body`, and return the ids of the new memories."""

    def resume(self, key: str, steps: Steps) -> list[str] | None:
        """Finish a write that was accepted earlier, as `add` would. None if there was none."""
        return None

    def is_running(self, key: str, steps: Mapping[str, Any]) -> bool:
        """Say whether a write that recorded these steps is still being worked on."""
        return False

    @abstractmethod
    def marked(self, key: str, user: str, text: str) -> list[Stored]:
        """Find at least the memories from the write with this key, which began with `text`."""

    @abstractmethod
    def search(self, query: str, user: str, top_k: int, rerank: bool = False) -> list[Stored]:
        """Find the user's current memories that are closest to the query."""

    def search_all(self, query: str, user: str, top_k: int) -> list[Stored]:
        """Search as `search` does, but also among memories that later ones have replaced."""
        return self.search(query, user, top_k)

    @abstractmethod
    def get(self, memory_id: str, user: str) -> Stored | None:
        """Return the memory with this id. Like `update` and `delete`, it checks no owner."""

    @abstractmethod
    def page(self, user: str, number: int, size: int) -> tuple[list[Stored], bool]:
        """Return one page of the user's memories, and whether another follows."""

    @abstractmethod
    def current(self, user: str, limit: int) -> list[Stored]:
        """List up to `limit` of the memories that `search` looks among."""

    @abstractmethod
    def update(self, memory_id: str, text: str, user: str) -> bool:
        """Replace a memory's text. Returns False if there is no such memory."""

    @abstractmethod
    def delete(self, memory_id: str, user: str) -> bool:
        """Delete a memory. Returns False if there is no such memory."""

    def check(self, user: str) -> None:
        """Raise unless Mem0 can be used with these settings."""
        self.search("connection check", user, 1)

    @abstractmethod
    def close(self) -> None: ...


def results_in(reply: object) -> list[Stored] | None:
    """Parse the memories in a reply. Returns None if the reply has another shape."""
    results = reply.get("results") if isinstance(reply, dict) else None
    if not isinstance(results, list) or not all(
        isinstance(item, dict) and isinstance(item.get("id"), str | int) for item in results
    ):
        return None
    return [
        Stored(
            str(item["id"]),
            storable(str(item.get("memory") or "")),
            item.get("score"),
            item["metadata"] if isinstance(item.get("metadata"), dict) else {},
            item.get("user_id"),
            item.get("replaced_by"),
            epoch_seconds(item.get("updated_at") or item.get("created_at")),
        )
        for item in results
    ]


def memories_read(reply: object) -> list[Stored]:
    """Parse the reply to a search or a listing, or raise `Unavailable`."""
    if (found := results_in(reply)) is None:
        raise Unavailable("Mem0 answered a read with something other than results")
    return found


def memory_read(reply: object) -> Stored:
    """Parse a reply that is a single memory, or raise `Unavailable`."""
    return memories_read({"results": [reply]})[0]


def ids_written(reply: object) -> list[str]:
    """Return the ids in the reply to a write, or raise `Unknown`."""
    if (found := results_in(reply)) is None:
        raise Unknown("Mem0 answered a write with something other than results", running=False)
    return [memory.id for memory in found]


def last_page(listed: list[Stored], number: int, size: int) -> tuple[list[Stored], bool]:
    """Cut a page from a list that runs one memory past it, and say whether another follows."""
    return listed[(number - 1) * size : number * size], len(listed) > number * size


def is_uuid(value: str) -> bool:
    """Say whether this is a UUID as Mem0 writes them. Python reads forms that Mem0 refuses."""
    try:
        return str(uuid.UUID(value)) == value
    except ValueError:
        return False


def unspaced(name: str) -> str:
    """Trim an id and percent-encode the white space in it, which Mem0's library refuses."""
    return re.sub(r"\s", lambda space: quote(space[0]), name.strip() or name)
