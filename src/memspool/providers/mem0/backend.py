"""What the platform, the server and the library have in common."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from memspool.providers.contract import Steps
from memspool.providers.outcomes import Unavailable, Unknown
from memspool.text.safe import storable

MARKER = "memspool_key"
"""The metadata field that holds the key of the write."""
QUERY_CHARS = 2000


@dataclass(frozen=True)
class Stored:
    id: str
    text: str
    score: float | None
    metadata: dict[str, Any]


class Backend(ABC):
    longest_list = 1_000_000
    merges_same_text = False
    """Text that a user already has is not stored again."""

    @abstractmethod
    def add(self, body: dict[str, Any], steps: Steps) -> list[str]:
        """The ids of the new memories."""

    def resume(self, key: str, steps: Steps) -> list[str] | None:
        """As `add`, for a write that was accepted earlier. None if there was no such write."""
        return None

    def is_running(self, key: str, steps: Mapping[str, Any]) -> bool:
        """Whether a write that recorded these steps is still being worked on."""
        return False

    @abstractmethod
    def marked(self, key: str, user: str, text: str) -> list[Stored]:
        """At least the memories that came of the write with this key, which began with `text`."""

    @abstractmethod
    def search(self, query: str, user: str, top_k: int, rerank: bool = False) -> list[Stored]: ...

    @abstractmethod
    def page(self, user: str, number: int, size: int) -> tuple[list[Stored], bool]:
        """The page, and whether another follows."""

    @abstractmethod
    def update(self, memory_id: str, text: str, user: str) -> bool:
        """False if there is no such memory."""

    @abstractmethod
    def delete(self, memory_id: str, user: str) -> bool:
        """False if there is no such memory."""

    def check(self, user: str) -> None:
        self.search("connection check", user, 1)

    @abstractmethod
    def close(self) -> None: ...


def results_in(reply: object) -> list[Stored] | None:
    results = reply.get("results") if isinstance(reply, dict) else None
    if not isinstance(results, list) or not all(map(_has_id, results)):
        return None
    return [
        Stored(
            str(item["id"]),
            storable(str(item.get("memory") or "")),
            item.get("score"),
            item["metadata"] if isinstance(item.get("metadata"), dict) else {},
        )
        for item in results
    ]


def _has_id(item: object) -> bool:
    return isinstance(item, dict) and isinstance(item.get("id"), str | int)


def memories_read(reply: object) -> list[Stored]:
    if (found := results_in(reply)) is None:
        raise Unavailable("Mem0 answered a read with something other than results")
    return found


def ids_written(reply: object) -> list[str]:
    if (found := results_in(reply)) is None:
        raise Unknown("Mem0 answered a write with something other than results", running=False)
    return [memory.id for memory in found]


def last_page(listed: list[Stored], number: int, size: int) -> tuple[list[Stored], bool]:
    """Where there are no pages, one is cut from a list that runs one memory past its end."""
    return listed[(number - 1) * size : number * size], len(listed) > number * size


def is_uuid(value: str) -> bool:
    try:
        uuid.UUID(value)
    except ValueError:
        return False
    return True
