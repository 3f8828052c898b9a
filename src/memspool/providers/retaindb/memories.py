"""Single memories: storing one word for word, finding it, and deleting it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from memspool.events import Mirror, Origin
from memspool.providers.contract import Job
from memspool.providers.http import segment
from memspool.providers.outcomes import Rejected
from memspool.providers.parts import Said, send_in_parts
from memspool.providers.retaindb.api import Api, chars_within, holding, timestamp, unclear
from memspool.providers.retaindb.tools import MOST_RESULTS, USUAL_IMPORTANCE
from memspool.providers.steps import once

PENDING = "pending:"
"""Starts the id of a copy that the server shows for some seconds after a write."""
AGAIN = " ·"
"""Ends a memory that takes the place of one with the very same text."""
PLACEHOLDER = "Memspool placeholder for write"
"""Starts a memory that is deleted at once. A server may go on showing it."""

_CONTENT_CHARS = 9990  # of 10,000, to leave room for AGAIN
_QUERY_CHARS = 5000
_TYPES = {"user": "preference", "memory": "factual"}


def as_query(text: str) -> str:
    return text[: chars_within(_QUERY_CHARS, text)]


@dataclass(frozen=True)
class Memories:
    api: Api

    def search(self, query: str, origin: Origin, top_k: int) -> dict[str, Any]:
        asked = {"query": as_query(query), "top_k": top_k, "include_pending": True}
        reply = self.api.read("POST", "/v1/memory/search", json=self.api.scope(origin) | asked)
        return holding(reply, "results")

    def store(
        self, job: Job[Any], text: str, kind: str, importance: float, replaces: Sequence[str] = ()
    ) -> list[str]:
        """The ids of the memories that hold `text`: one, unless it is over the server's limit."""
        body = self.api.scope(job.origin) | {
            "memory_type": kind,
            "importance": importance,
            "write_mode": "sync",
            "document_date": timestamp(job.created_at),
        }

        def send(key: str, part: list[Said]) -> list[str]:
            return [self._store_part(job, key, body, part[0].text, replaces)]

        return send_in_parts(job, [Said("user", text)], chars_within(_CONTENT_CHARS, text), send)

    def mirror(self, job: Job[Mirror]) -> list[str]:
        change = job.payload
        kind = _TYPES[change.target]
        old = job.ref.split() if job.ref else self._ids_of_foreign_entry(job, kind)
        if (replaced := job.steps.get("deleted")) is None:
            replaced = [memory_id for memory_id in old if self.delete(memory_id, job.origin)]
            if old and change.text:
                job.steps.record("deleted", replaced)
        if not change.text:
            return []
        return self.store(job, change.text, kind, USUAL_IMPORTANCE, replaced)

    def delete(self, memory_id: str, origin: Origin) -> bool:
        return self.api.delete(f"/v1/memory/{segment(memory_id)}", origin)

    def _store_part(
        self, job: Job[Any], key: str, body: dict[str, Any], text: str, replaces: Sequence[str]
    ) -> str:
        """The server merges a text into a like memory, even a deleted one, and keeps the old words.

        To it, "Port is 81" is like "Port is 82". It never merges a write that supersedes another
        memory: the like one if it has the same words, or else one made for the purpose.
        """

        def post(content: str, *superseded: str) -> tuple[str, str | None]:
            marks = {"memspool_key": job.key} | (
                {"supersedes_ids": superseded} if superseded else {}
            )
            return self._post(key, body | {"content": content, "metadata": marks})

        memory_id, kept = post(text, *replaces)
        if kept is None:
            return memory_id
        if _words(kept) == _words(text):
            identical = kept.lower().split() == text.lower().split()
            memory_id, kept = post(text + AGAIN * identical, memory_id)
        else:
            placeholder, _ = post(f"{PLACEHOLDER} {key}")
            self.delete(placeholder, job.origin)
            memory_id, kept = post(text, placeholder)
        if kept is not None and _words(kept) != _words(text):
            raise Rejected("RetainDB takes this for a like memory that it has; word it differently")
        return memory_id

    def _post(self, key: str, body: dict[str, Any]) -> tuple[str, str | None]:
        """A memory's id and, if that memory was there before, its text: empty if not told."""
        match self.api.write_once("/v1/memory", key, body):
            case {
                "write_outcome": "exact_duplicate" | "merged",
                "memory": {"id": str(memory_id), "content": str(kept)},
            }:
                return memory_id, kept
            case {"write_outcome": "exact_duplicate", "memory_id": str(memory_id)}:
                return memory_id, body["content"]
            case {"write_outcome": "merged", "memory_id": str(memory_id)}:
                return memory_id, ""
            case {"memory_id": str(memory_id)} | {"memory": {"id": str(memory_id)}}:
                return memory_id, None
        raise unclear()

    def _ids_of_foreign_entry(self, job: Job[Mirror], kind: str) -> list[str]:
        """For an entry that Memspool did not write. Nothing less than its exact text will do."""
        text = job.payload.previous

        def find() -> list[str]:
            results = self.search(text, job.origin, MOST_RESULTS)["results"]
            found = (result.get("memory") or {} for result in results)
            return [
                memory["id"]
                for memory in found
                if str(memory.get("content")).removesuffix(AGAIN).split() == text.split()
                and memory.get("type") == kind
                and memory.get("user_id") in (None, self.api.scope(job.origin)["user_id"])
                and not memory["id"].startswith(PENDING)
            ]

        return list(once(job.steps, "old ids", find)) if text else []


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())
