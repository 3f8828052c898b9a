"""Recalls from RetainDB: the profile, similar memories, an answer, and the agent's self-model."""

import logging
from collections import deque
from collections.abc import Callable
from typing import Any

from memspool.events import Origin
from memspool.providers.contract import Memory
from memspool.providers.http import NotFound, segment
from memspool.providers.outcomes import ProviderError
from memspool.providers.retaindb.api import Api, holding, user_of
from memspool.providers.retaindb.files import Files
from memspool.providers.retaindb.memories import AGAIN, PENDING, as_query, visible
from memspool.providers.retaindb.settings import AGENT
from memspool.text.sequences import interleave
from memspool.text.terms import fold

log = logging.getLogger(__name__)

_ITEMS = 5
_TOKENS = 1200
_EXTRA_SECONDS = 8
_SESSIONS_KNOWN = 1000


class Recall:
    """Gathers what bears on a message, for recall and for `retaindb_context`."""

    def __init__(self, api: Api, files: Files) -> None:
        self._api = api
        self._files = files
        self._missing: set[str] = set()
        self._sessions: deque[tuple[str, str]] = deque(maxlen=_SESSIONS_KNOWN)

    def for_tool(self, query: str, origin: Origin) -> dict[str, Any]:
        """Return the answer of `retaindb_context`."""
        raw, memories = self._gather(query, origin)
        lines = []
        for heading, standing in (("About the user:", True), ("On this topic:", False)):
            if items := [f"- {m.text}" for m in memories if m.standing is standing]:
                lines += [heading, *items]
        return {"context": "\n".join(lines), "raw": raw}

    def recall(
        self, query: str, origin: Origin, so_far: Callable[[list[Memory]], None]
    ) -> list[Memory]:
        """Return the memories for a message, and pass `so_far` those found before the slow part."""
        _, memories = self._gather(query, origin)
        own = self._extra("agent model", self._agent_model)
        # An answer takes a model's seconds, which the wait of a session's first turn cannot spare.
        if (session := (origin.user, origin.session_id)) in self._sessions:
            so_far(memories + own)
            memories += self._extra("answer", lambda: self._answer(query, origin))
        else:
            self._sessions.append(session)
        return memories + own

    def _gather(self, query: str, origin: Origin) -> tuple[dict[str, Any], list[Memory]]:
        raw = self._query(self._api.settings.project, query, origin)
        if private := self._private_passages(query, origin):
            raw = {"results": interleave(private, raw["results"])}
        profile = _memories(self._api.profile(origin)["memories"], origin, standing=True)
        distinct: dict[str, Memory] = {}
        for memory in (*profile, *_memories(raw["results"], origin, standing=False)):
            distinct.setdefault(fold(memory.text), memory)
        return raw, list(distinct.values())

    def _private_passages(self, query: str, origin: Origin) -> list[dict[str, Any]]:
        try:
            project = self._files.private_project(origin)
            return self._query(project, query, origin)["results"] if project else []
        except ProviderError as error:
            log.warning("Recall goes without RetainDB's private passages: %s", error)
            return []

    def _query(self, project: str, query: str, origin: Origin) -> dict[str, Any]:
        """Ask for the user's memories and the project's passages.

        The server's cache would answer with another user's results, and a session id would limit
        the search to that session.
        """
        body = {
            "project": project,
            "user_id": user_of(origin),
            "query": as_query(query),
            "include_memories": True,
            "max_tokens": _TOKENS,
            "use_cache": False,
        }
        return holding(self._api.read("POST", "/v1/context/query", json=body), "results")

    def _extra(self, name: str, fetch: Callable[[], list[str]]) -> list[Memory]:
        """Fetch an optional part of recall. Not every deployment has it, so a failure is logged."""
        try:
            return [] if name in self._missing else [Memory(text) for text in fetch()]
        except NotFound:
            self._missing.add(name)
            log.info("This RetainDB server gives no %s; recall does without", name)
        except ProviderError as error:
            log.warning("Recall goes without RetainDB's %s: %s", name, error)
        return []

    def _answer(self, query: str, origin: Origin) -> list[str]:
        level = "low" if len(query) < 120 else "medium" if len(query) < 400 else "high"
        project = self._api.settings.project
        body = {"project": project, "query": as_query(query), "reasoning_level": level}
        path = f"/v1/memory/profile/{segment(user_of(origin))}/ask"
        match self._api.read("POST", path, seconds=_EXTRA_SECONDS, json=body):
            case {"answer": str(answer)} if answer.strip():
                return [f"Inferred about the user: {answer.strip()}"]
        return []

    def _agent_model(self) -> list[str]:
        query = {"project": self._api.settings.project}
        path = f"/v1/memory/agent/{AGENT}/model"
        model = self._api.read("GET", path, seconds=_EXTRA_SECONDS, params=query)
        if not (isinstance(model, dict) and model.get("memory_count")):
            return []
        rules = model.get("persistent_instructions")
        traits = [
            ("Your persona", model.get("persona")),
            ("Your way of working", model.get("working_style")),
            *(("A rule of yours", rule) for rule in (rules if isinstance(rules, list) else ())),
        ]
        return [f"{label}: {text}" for label, text in traits if text]


def _memories(items: list[dict[str, Any]], origin: Origin, *, standing: bool) -> list[Memory]:
    """Convert visible items to memories, less pending copies, which may be of removed ones."""
    found = (
        Memory(str(item.get("content") or "").removesuffix(AGAIN).strip(), ref or None, standing)
        for item in items
        if not (ref := str(item.get("id") or "")).startswith(PENDING) and visible(item, origin)
    )
    return [m for m in found if m.text][:_ITEMS]
