"""Stores single memories word for word, finds them, and deletes them."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from memspool.events import Mirror, Origin
from memspool.providers.contract import Job, once
from memspool.providers.digests import digest
from memspool.providers.http import NotFound, segment
from memspool.providers.outcomes import Rejected, Unavailable
from memspool.providers.parts import Said, send_in_parts
from memspool.providers.retaindb.api import Api, chars_within, holding, timestamp, unclear, user_of
from memspool.providers.retaindb.tools import MOST_RESULTS, USUAL_IMPORTANCE

log = logging.getLogger(__name__)

PENDING = "pending:"
"""Starts the id of a copy that the server shows for some seconds after a write."""
AGAIN = " ·"
"""Ends a memory that takes the place of one with the very same text."""
PLACEHOLDER = "Memspool placeholder for write"
"""Starts a memory that is deleted at once. A server may go on showing it."""

_CONTENT_CHARS = 9990  # of 10,000, to leave room for AGAIN
_QUERY_CHARS = 5000
_PLACEHOLDER_SESSION = "memspool-placeholders"
_LONGEST_PROFILE = 200
_TYPES = {"user": "preference", "memory": "factual"}


def as_query(text: str) -> str:
    """Cut a text to the longest query that the server takes."""
    return text[: chars_within(_QUERY_CHARS, text)]


def visible(memory: dict[str, Any], origin: Origin) -> bool:
    """Tell whether a memory may be shown: it is no placeholder, and is the user's or nobody's."""
    placeholder = str(memory.get("content")).startswith(PLACEHOLDER)
    return not placeholder and memory.get("user_id") in (None, user_of(origin))


@dataclass(frozen=True)
class Memories:
    """The memories of a RetainDB project."""

    api: Api

    def search(self, query: str, origin: Origin, top_k: int) -> dict[str, Any]:
        """Search the user's memories.

        The server also finds what it has filed under the project, whoever said it, and may answer
        from a cache that all users share.
        """
        asked = {"query": as_query(query), "top_k": top_k, "include_pending": True}
        reply = self.api.read("POST", "/v1/memory/search", json=self.api.scope(origin) | asked)
        found = holding(reply, "results")["results"]
        results = [result for result in found if visible(result.get("memory") or result, origin)]
        return _with(reply, "results", results)

    def profile(self, origin: Origin) -> dict[str, Any]:
        """Return the user's profile, less the memories that they may not see."""
        reply = self.api.profile(origin)
        return _with(reply, "memories", [m for m in reply["memories"] if visible(m, origin)])

    def may_change(self, memory_id: str, origin: Origin) -> bool:
        """Tell whether the memory exists, and belongs to this user or to nobody."""
        with suppress(NotFound):
            match self.api.read("GET", _path(memory_id)):
                case {"memory": {"id": str(), "user_id": owner}}:
                    return owner in (None, user_of(origin))
                case {"memory": {"id": str()}}:
                    pass  # the reply does not say whose it is
                case _:
                    raise Unavailable("RetainDB answered a read with something other than a memory")
        # RetainDB Local lacks that route. A wrong URL fails again here.
        listed = self.api.profile(origin, limit=_LONGEST_PROFILE)["memories"]
        return any(memory["id"] == memory_id and visible(memory, origin) for memory in listed)

    def store(
        self, job: Job[Any], text: str, kind: str, importance: float, replaces: Sequence[str] = ()
    ) -> list[str]:
        """Store `text`, and return its memories' ids: one, unless it is over the server's limit."""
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
        """Replace the memories of a memory file's entry, and return the new ids."""
        change = job.payload
        kind = _TYPES[change.target]
        old = job.ref.split() if job.ref else self._ids_of_foreign_entry(job, kind)
        if (replaced := job.steps.get("deleted")) is None:
            replaced = [memory_id for memory_id in old if self.delete(memory_id, job.origin)]
            if old:
                job.steps.record("deleted", replaced)
        if not change.text:
            self.hide(job, replaced)
            return []
        return self.store(job, change.text, kind, USUAL_IMPORTANCE, replaced)

    def delete(self, memory_id: str, origin: Origin) -> bool:
        """Delete a memory. Return False if there is no such memory."""
        return self.api.delete(_path(memory_id), origin)

    def hide(self, job: Job[Any], deleted: Sequence[str]) -> None:
        """Take deleted memories out of the server's answers, by superseding them.

        A delete only sets an expiry date, which the profile and the search ignore. What supersedes
        them is a placeholder in a session of its own, which neither of the two reaches.
        """
        if not deleted:
            return
        body = self.api.scope(job.origin) | {
            "session_id": _PLACEHOLDER_SESSION,
            "scope_target": "SESSION",
            "content": f"{PLACEHOLDER} {job.key}-{digest(*deleted)}",
            "memory_type": "factual",
            "importance": 0,
            "write_mode": "sync",
            "metadata": {"supersedes_ids": deleted},
        }
        try:
            placeholder, _ = self._post(job.key, body)
        except Rejected as error:  # the delete itself has been made, and must not be a dead letter
            log.warning("RetainDB may go on showing a deleted memory: %s", error)
        else:
            self.delete(placeholder, job.origin)

    def _store_part(
        self, job: Job[Any], key: str, body: dict[str, Any], text: str, replaces: Sequence[str]
    ) -> str:
        """Store a text so that it is not merged into a similar memory, even a deleted one.

        A merge keeps the old words, and "Port is 81" counts as similar to "Port is 82". The server
        never merges a write that supersedes the similar memory, or one made for the purpose.
        """

        def post(content: str, *superseded: str) -> tuple[str, str | None]:
            supersedes = {"supersedes_ids": superseded} if superseded else {}
            marks = {"memspool_key": job.key, **supersedes}
            return self._post(key, body | {"content": content, "metadata": marks})

        memory_id, kept = post(text, *replaces)
        if kept is None:
            return memory_id
        if _words(kept) == _words(text):
            identical = kept.lower().split() == text.lower().split()
            memory_id, kept = post(text + AGAIN * identical, memory_id, *replaces)
        else:
            placeholder, _ = post(f"{PLACEHOLDER} {key}")
            self.delete(placeholder, job.origin)
            memory_id, kept = post(text, placeholder, *replaces)
        if kept is not None and _words(kept) != _words(text):
            raise Rejected("RetainDB takes this for a like memory that it has; word it differently")
        return memory_id

    def _post(self, key: str, body: dict[str, Any]) -> tuple[str, str | None]:
        """Post a memory. Return its id and, if it was there before, its text: empty if not told."""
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
        """Find, by its exact text, the memories of an entry that Memspool did not write."""
        text = job.payload.previous

        def find() -> list[str]:
            results = self.search(text, job.origin, MOST_RESULTS)["results"]
            found = (result.get("memory") or {} for result in results)
            return [
                memory["id"]
                for memory in found
                if str(memory.get("content")).removesuffix(AGAIN).split() == text.split()
                and memory.get("type") == kind
                and not memory["id"].startswith(PENDING)
            ]

        return list(once(job.steps, "old ids", find)) if text else []


def _path(memory_id: str) -> str:
    return f"/v1/memory/{segment(memory_id)}"


def _with(reply: dict[str, Any], name: str, items: list[Any]) -> dict[str, Any]:
    """Return the reply with only these items, and without any field that described the others."""
    return reply if len(items) == len(reply[name]) else {name: items, "count": len(items)}


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())
