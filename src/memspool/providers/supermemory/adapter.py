"""Delivers to Supermemory. Each write becomes a document of its own, named after its job.

A session is never one growing document: a resent append would be stored, and billed, twice.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from memspool.config.profile import Profile
from memspool.errors import InvalidInput
from memspool.events import Forget, Mirror, Origin, ToolUse, Turn
from memspool.providers.contract import Adapter, Job, Memory
from memspool.providers.listing import newest
from memspool.providers.network import Network
from memspool.providers.outcomes import NOTHING_TO_SEND, Receipt, Rejected, Unfinished, Unknown
from memspool.providers.parts import Said, send_batch, send_in_parts
from memspool.providers.supermemory import api, documents, tools
from memspool.providers.supermemory.api import Container, Forbidden, Hit
from memspool.providers.supermemory.forgetting import erase, forget
from memspool.providers.supermemory.settings import PART_CHARS, SupermemorySettings, as_tag

T = TypeVar("T")

_POLLS_TO_APPEAR = 5
_MOST_POLLS = 25  # about ten minutes. A document that is still queued then is left to Supermemory
_LONGEST_PAUSE = 30.0


class SupermemoryAdapter(Adapter):
    """Stores each write as a document in the user's container, and searches them."""

    def __init__(self, settings: SupermemorySettings, profile: Profile) -> None:
        self._settings = settings
        self._profile = profile
        self._api = api.connect(settings, Network.of(profile.files))

    def sync_turns(self, jobs: Sequence[Job[Turn]]) -> Receipt:
        said = [Said(m.role, m.text) for job in jobs for m in job.payload.dialogue]
        if not said:
            return NOTHING_TO_SEND
        container = self._containers(jobs[0].origin)[0]

        def send(job: Job[Turn], key: str, part: list[Said]) -> list[str]:
            id = documents.id_for(container.name, key)
            _ingest(container, job, self._guided(documents.conversation(job, id, part)))
            return [id]

        return Receipt(ref=" ".join(send_batch(jobs, said, PART_CHARS, send)))

    def mirror(self, job: Job[Mirror]) -> Receipt:
        """Delete the old text, then add the new, which Supermemory would else take as an update."""
        change, container = job.payload, self._containers(job.origin)[0]
        if change.previous and not job.steps.get("erased"):
            self._delete_former(job)
            job.steps.record("erased", True)
        labels = {"type": documents.ENTRY, "target": change.target}
        ids = self._add_note(container, job, change.text, labels, wait=True)
        return Receipt(ref=" ".join(ids) or None)

    def write_tool(self, job: Job[ToolUse]) -> Receipt:
        use = job.payload
        containers, named = self._containers_for(use, job.origin)
        try:
            if tools.is_call_of(tools.FORGET, use.name):
                result = forget(containers, job, tools.FORGET.parse(use.arguments))
                return Receipt(result=result | named)
            call = tools.STORE.parse(use.arguments)
            labels = {"type": documents.type_of(call.content), **call.metadata}
            ids = self._add_note(containers[0], job, call.content, labels, wait=False)
        except Forbidden as error:
            if named:  # the other containers' work must go on
                raise Rejected(str(error), detail=error.detail) from None
            raise
        parts = {"part_ids": ids} if len(ids) > 1 else {}
        return Receipt(ref=" ".join(ids), result={"saved": True, "id": ids[0], **parts, **named})

    def read_tool(self, use: ToolUse, origin: Origin) -> dict[str, Any]:
        containers, named = self._containers_for(use, origin)
        try:
            if tools.is_call_of(tools.SEARCH, use.name):
                call = tools.SEARCH.parse(use.arguments)
                return self._search(containers, call.query, call.limit) | named
            return self._describe(containers, tools.PROFILE.parse(use.arguments).query) | named
        except Forbidden as error:
            if named:
                return {"error": str(error)}
            raise

    def recall(self, query: str, origin: Origin) -> list[Memory]:
        """Return matches and the profile, of which only a part stands first, to leave room."""
        settings, containers = self._settings, self._containers(origin)
        lasting, recent = _joined([self._profile_of(each, origin) for each in containers])
        hits = api.search(containers, query, settings.search_mode, settings.max_recall_results)
        found = [_recalled(hit) for hit in hits]
        room = self._profile.settings.recall_chars // 4
        for text, ref in lasting:
            room -= len(text)
            found.append(Memory(text, ref, standing=room >= 0))
        return [*found, *(Memory(text, ref) for text, ref in recent)]

    def list_memories(self, origin: Origin, limit: int) -> list[Memory]:
        hits = (hit for each in self._containers(origin) for hit in each.memories(limit))
        return newest(map(_recalled, hits), limit)

    def forget(self, job: Job[Forget]) -> dict[str, str]:
        return erase(job, self._shared(job.origin), self._settings.custom_containers, self._named)

    def check(self, origin: Origin) -> None:
        self._containers(origin)[0].profile()

    def close(self) -> None:
        self._api.close()

    def _shared(self, origin: Origin) -> str:
        identity = (origin.labels or {}).get("agent_identity") or self._profile.name
        return self._settings.container(identity)

    def _containers(self, origin: Origin, shared: str | None = None) -> list[Container]:
        """List the containers that an origin reads. It writes to the first."""
        return [self._named(name) for name in api.names_for(shared or self._shared(origin), origin)]

    def _named(self, name: str) -> Container:
        return Container(self._api, name, self._settings.api_timeout)

    def _containers_for(
        self, use: ToolUse, origin: Origin
    ) -> tuple[list[Container], dict[str, str]]:
        """List a call's containers, and what the answer says if they are not the usual ones."""
        settings = self._settings
        wanted = str(use.arguments.get("container_tag") or "").strip()
        name = as_tag(wanted) if wanted and settings.enable_custom_container_tags else None
        if name is None or name == settings.container(self._profile.name):
            return self._containers(origin), {}
        if name not in settings.custom_containers:
            raise InvalidInput("its container_tag is not among custom_containers any more")
        return self._containers(origin, name), {"container_tag": name}

    def _delete_former(self, job: Job[Mirror]) -> None:
        """Delete an entry's former note, which may be from before `isolate_users` was changed."""
        shared = self._named(self._shared(job.origin))
        if not job.ref:
            shared.delete(_copies_by_hermes(shared, job.payload))
            return
        private = api.private_name(shared.name, job.origin)
        holder = self._named(private) if documents.container_of(job.ref) == private else shared
        holder.delete(job.ref.split())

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
            (_ingest if wait else _submit)(container, job, body)
            return [id]

        return send_in_parts(job, [Said("user", text)], PART_CHARS, send)

    def _search(self, containers: list[Container], query: str, limit: int) -> dict[str, Any]:
        limit = min(max(limit, 1), tools.MOST_RESULTS)
        results: dict[tuple[str, str], dict[str, Any]] = {}
        for hit in api.search(containers, query, self._settings.search_mode, limit):
            results.setdefault((hit.note or hit.id, hit.text), _result(hit))
        return {"results": list(results.values()), "count": len(results)}

    def _describe(self, containers: list[Container], query: str | None) -> dict[str, Any]:
        lasting, recent = _joined([container.profile() for container in containers])
        sections = [
            "\n- ".join([heading, *(hit.text for hit in hits)])
            for heading, hits in (("Lasting:", lasting), ("Recent:", recent))
            if hits
        ]
        found = self._search(containers, query, self._settings.max_recall_results) if query else {}
        counts = {"static_count": len(lasting), "dynamic_count": len(recent)}
        return {"profile": "\n\n".join(sections), **counts, **found}

    def _profile_of(self, container: Container, origin: Origin) -> list[list[tuple[str, str]]]:
        """Return the profile, fetched on a session's first turn and by `profile_frequency`."""

        def fetch() -> list[list[tuple[str, str]]]:
            most = self._settings.max_recall_results
            return [[(hit.text, hit.id) for hit in hits[:most]] for hits in container.profile()]

        turn = self.notes.count(f"recalls:{container.name}:{(origin.user, origin.session_id)}")
        name = f"profile:{container.name}"
        due = turn == 1 or turn % self._settings.profile_frequency == 0
        profile: list[list[tuple[str, str]]] | None = None if due else self.notes.cached(name)
        return profile or self.notes.refresh(name, fetch)


def _joined(profiles: Sequence[Sequence[list[T]]]) -> list[list[T]]:
    """Join the lasting halves of several profiles, and their recent halves."""
    return [[item for half in halves for item in half] for halves in zip(*profiles, strict=True)]


def _copies_by_hermes(container: Container, change: Mirror) -> list[str]:
    """Find, by its exact text, the documents of an entry that Memspool did not write."""
    entries = container.documents(type=documents.ENTRY, target=change.target)
    theirs = (entry for entry in entries if documents.MARKER not in entry.metadata)
    return [entry.id for entry in theirs if entry.content.strip() == change.previous.strip()]


def _recalled(hit: Hit) -> Memory:
    return Memory(hit.text, hit.id, updated_at=hit.updated_at)


def _result(hit: Hit) -> dict[str, Any]:
    """Describe a hit. One from a note has the note's id, so that forgetting deletes the note."""
    result: dict[str, Any] = {"id": hit.note or hit.id, "content": hit.text}
    if hit.similarity is not None:
        result["similarity"] = round(100 * hit.similarity)
    return result


def _submit(container: Container, job: Job[Any], body: dict[str, Any]) -> str:
    """Add a document and return its status. If in doubt, look first: a resend would be appended."""
    if job.in_doubt and (found := container.document(body["id"])):
        return found.status
    return container.add(body)


def _ingest(container: Container, job: Job[Any], body: dict[str, Any]) -> None:
    """Submit a document and poll until it is processed, as Supermemory drops one that fails."""
    step = f"polls of {body['id']}"
    polls, failures = job.steps.get(step) or (0, 0)
    if not polls:
        status = _submit(container, job, body)
    elif found := container.document(body["id"]):
        status = found.status
    else:
        status = "queued" if polls < _POLLS_TO_APPEAR else "missing"
    if status == "failed":
        container.delete([body["id"]])  # or the same text would not be processed again
    if status in ("failed", "missing"):  # if it is there after all, its repeat costs nothing
        job.steps.record(step, (0, failures + 1))
        raise Unknown("Supermemory accepted a document, and failed to process it", running=False)
    if status != "done" and polls < _MOST_POLLS:
        job.steps.record(step, (polls + 1, failures))
        raise Unfinished(min(0.5 * 2 ** min(polls + failures, 10), _LONGEST_PAUSE))
