"""Delivers to Supermemory. Each write becomes a document of its own, named after its job.

A session is never one growing document: a resent append would be stored, and billed, twice.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from memspool.config.profile import Profile
from memspool.errors import InvalidInput
from memspool.events import Forget, Mirror, Origin, ToolUse, Turn
from memspool.providers.contract import Adapter, Job, Memory
from memspool.providers.outcomes import NOTHING_TO_SEND, Receipt, Rejected
from memspool.providers.parts import Said, send_batch, send_in_parts
from memspool.providers.supermemory import api, documents, tools
from memspool.providers.supermemory.api import Container, Forbidden, Hit
from memspool.providers.supermemory.erasing import erase
from memspool.providers.supermemory.forget_tool import forget
from memspool.providers.supermemory.ingest import ingest, submit
from memspool.providers.supermemory.settings import PART_CHARS, SupermemorySettings, as_tag


class SupermemoryAdapter(Adapter):
    def __init__(self, settings: SupermemorySettings, profile: Profile) -> None:
        self._settings = settings
        self._profile = profile
        self._api = api.connect(settings)

    def sync_turns(self, jobs: Sequence[Job[Turn]]) -> Receipt:
        said = [Said(m.role, m.text) for job in jobs for m in job.payload.dialogue]
        if not said:
            return NOTHING_TO_SEND
        container = self._container(jobs[0].origin)

        def send(job: Job[Turn], key: str, part: list[Said]) -> list[str]:
            id = documents.id_for(container.name, key)
            ingest(container, job, self._guided(documents.conversation(job, id, part)))
            return [id]

        return Receipt(ref=" ".join(send_batch(jobs, said, PART_CHARS, send)))

    def mirror(self, job: Job[Mirror]) -> Receipt:
        """The old text goes first, or Supermemory would draw the new memories as its updates."""
        change, container = job.payload, self._container(job.origin)
        if change.previous and not job.steps.get("erased"):
            container.delete(job.ref.split() if job.ref else _copies_by_hermes(container, change))
            job.steps.record("erased", True)
        labels = {"type": documents.ENTRY, "target": change.target}
        ids = self._add_note(container, job, change.text, labels, wait=True)
        return Receipt(ref=" ".join(ids) or None)

    def write_tool(self, job: Job[ToolUse]) -> Receipt:
        use = job.payload
        container, named = self._container_for(use, job.origin)
        try:
            if tools.is_call_of(tools.FORGET, use.name):
                result = forget(container, job, tools.FORGET.parse(use.arguments))
                return Receipt(result=result | named)
            call = tools.STORE.parse(use.arguments)
            labels = {"type": documents.type_of(call.content), **call.metadata}
            ids = self._add_note(container, job, call.content, labels, wait=False)
        except Forbidden as error:
            if named:  # the other containers' work must go on
                raise Rejected(str(error), detail=error.detail) from None
            raise
        parts = {"part_ids": ids} if len(ids) > 1 else {}
        return Receipt(ref=" ".join(ids), result={"saved": True, "id": ids[0], **parts, **named})

    def read_tool(self, use: ToolUse, origin: Origin) -> dict[str, Any]:
        container, named = self._container_for(use, origin)
        try:
            if tools.is_call_of(tools.SEARCH, use.name):
                call = tools.SEARCH.parse(use.arguments)
                return self._search(container, call.query, call.limit) | named
            return self._describe(container, tools.PROFILE.parse(use.arguments).query) | named
        except Forbidden as error:
            if named:
                return {"error": str(error)}
            raise

    def recall(self, query: str, origin: Origin) -> list[Memory]:
        """Of the profile, only so much stands first as leaves room for what the message found."""
        settings, container = self._settings, self._container(origin)
        lasting, recent = self._profile_of(container, origin)
        hits = container.search(query, settings.search_mode, settings.max_recall_results)
        found = [Memory(hit.text, hit.id) for hit in hits]
        room = self._profile.settings.recall_chars // 4
        for text, ref in lasting:
            room -= len(text)
            found.append(Memory(text, ref, standing=room >= 0))
        return [*found, *(Memory(text, ref) for text, ref in recent)]

    def forget(self, job: Job[Forget]) -> dict[str, str]:
        usual = self._container(job.origin)
        return erase(job, usual, self._settings.custom_containers, self._named)

    def check(self, origin: Origin) -> None:
        self._container(origin).profile()

    def close(self) -> None:
        self._api.close()

    def _container(self, origin: Origin) -> Container:
        identity = (origin.labels or {}).get("agent_identity") or self._profile.name
        return self._named(self._settings.container(identity))

    def _named(self, name: str) -> Container:
        return Container(self._api, name, self._settings.api_timeout)

    def _container_for(self, use: ToolUse, origin: Origin) -> tuple[Container, dict[str, str]]:
        """The container, and what the answer says of it if it is not the usual one."""
        settings = self._settings
        wanted = str(use.arguments.get("container_tag") or "").strip()
        name = as_tag(wanted) if wanted and settings.enable_custom_container_tags else None
        if name is None or name == settings.container(self._profile.name):
            return self._container(origin), {}
        if name not in settings.custom_containers:
            raise InvalidInput("its container_tag is not among custom_containers any more")
        return self._named(name), {"container_tag": name}

    def _guided(self, body: dict[str, Any]) -> dict[str, Any]:
        return {**body, "supportingContext": self._settings.entity_context}

    def _add_note(
        self,
        container: Container,
        job: Job[Any],
        text: str,
        labels: Mapping[str, Any],
        *,
        wait: bool,
    ) -> list[str]:
        def send(key: str, part: list[Said]) -> list[str]:
            content = "".join(said.text for said in part)
            if not content.strip():
                return []
            id = documents.id_for(container.name, key)
            body = self._guided(documents.note(job, id, content, labels))
            (ingest if wait else submit)(container, job, body)
            return [id]

        return send_in_parts(job, [Said("user", text)], PART_CHARS, send)

    def _search(self, container: Container, query: str, limit: int) -> dict[str, Any]:
        limit = min(max(limit, 1), tools.MOST_RESULTS)
        results: dict[tuple[str, str], dict[str, Any]] = {}
        for hit in container.search(query, self._settings.search_mode, limit):
            results.setdefault((hit.note or hit.id, hit.text), _result(hit))
        return {"results": list(results.values()), "count": len(results)}

    def _describe(self, container: Container, query: str | None) -> dict[str, Any]:
        lasting, recent = container.profile()
        sections = [
            "\n- ".join([heading, *(hit.text for hit in hits)])
            for heading, hits in (("Lasting:", lasting), ("Recent:", recent))
            if hits
        ]
        found = self._search(container, query, self._settings.max_recall_results) if query else {}
        counts = {"static_count": len(lasting), "dynamic_count": len(recent)}
        return {"profile": "\n\n".join(sections), **counts, **found}

    def _profile_of(self, container: Container, origin: Origin) -> list[list[tuple[str, str]]]:
        """It is fetched on a session's first turn, and then by `profile_frequency`."""

        def fetch() -> list[list[tuple[str, str]]]:
            most = self._settings.max_recall_results
            return [[(hit.text, hit.id) for hit in hits[:most]] for hits in container.profile()]

        turn, name = self.notes.count(f"recalls:{origin.session_id}"), f"profile:{container.name}"
        due = turn == 1 or turn % self._settings.profile_frequency == 0
        profile: list[list[tuple[str, str]]] | None = None if due else self.notes.cached(name)
        return profile or self.notes.refresh(name, fetch)


def _copies_by_hermes(container: Container, change: Mirror) -> list[str]:
    """For an entry that Memspool did not write. Nothing less than its exact text will do."""
    entries = container.documents(type=documents.ENTRY, target=change.target)
    theirs = (entry for entry in entries if documents.MARKER not in entry.metadata)
    return [entry.id for entry in theirs if entry.content.strip() == change.previous.strip()]


def _result(hit: Hit) -> dict[str, Any]:
    """A hit from a note has the note's id, as forgetting it must take the note's text along."""
    result: dict[str, Any] = {"id": hit.note or hit.id, "content": hit.text}
    if hit.similarity is not None:
        result["similarity"] = round(100 * hit.similarity)
    return result
