"""Deletes what was sent, for `memspool forget` and for the forget tool."""

from collections.abc import Callable, Sequence
from typing import Any

from memspool.events import Forget, Sent
from memspool.providers.contract import Job
from memspool.providers.supermemory import documents, tools
from memspool.providers.supermemory.api import Container, Forbidden, names_for, search
from memspool.providers.supermemory.documents import id_for, is_note

_CLOSED = "the key may not use the Supermemory container that it went to"
MATCH = "match"
"""The step that holds the id which a query led to."""
_SURE = 0.6  # the similarity that API v4 asked of a match. That of v5 is too low to delete on


def erase(
    job: Job[Forget], shared: str, custom: Sequence[str], named: Callable[[str], Container]
) -> dict[str, str]:
    """Delete the job's writes, for `memspool forget`. Return, by key, why any remain."""
    readable = names_for(shared, job.origin)
    usual = named(readable[0])
    left = {}
    for write in job.payload.writes:
        places = set()
        for name in (shared, *(custom if write.tool else ())):  # a tool may have named any
            names = names_for(name, job.origin)
            places.update(names if _removes(write) else names[:1])
        if write.ref and not _removes(write):
            places = {documents.container_of(write.ref)}
        for container in map(named, sorted(places)):
            try:
                _take_back(container, write)
            except Forbidden:
                if container.name in readable:
                    raise
                left[write.key] = _CLOSED
    if job.payload.whole_session:  # Hermes's own adapter may have stored some of it
        rest = usual.documents(type=documents.CONVERSATION, session_id=job.origin.session_id)
        usual.delete([document.id for document in rest])
    return left


def _removes(write: Sent) -> bool:
    return tools.is_call_of(tools.FORGET, write.tool or "")


def _take_back(container: Container, write: Sent) -> None:
    if _removes(write):  # one that was cancelled is still wanted
        if write.in_doubt and (id := write.ref or write.steps.get(MATCH)):
            drop([container], id, if_absent=True)
    elif write.ref:
        container.delete(write.ref.split())
    elif write.in_doubt:
        parts = [part.id for part in container.documents(**{documents.JOB: write.key})]
        container.delete([documents.id_for(container.name, write.key), *parts])


def forget(containers: Sequence[Container], job: Job[Any], call: tools.Forget) -> dict[str, Any]:
    """Carry out the forget tool, by id or by the best match of a query."""
    target = {"id": call.id} if call.id else _best_match(containers, job, call.query or "")
    if not target:
        return {"error": "No memory matches that closely enough; search, and give an id."}
    if not drop(containers, target["id"], if_absent=job.in_doubt):
        return {
            "error": f"No memory or note has the id {target['id']}. "
            "A passage of a conversation or a file cannot be forgotten with this tool."
        }
    return {"forgotten": True, **target}


def drop(containers: Sequence[Container], id: str, *, if_absent: bool) -> bool:
    """Drop a memory or a note from the container that has it, and return whether it is gone."""
    for container in containers:
        if container.forget(id):
            return True
        if found := container.document(id):
            # Of Memspool's ids, the model is only ever given those of notes.
            ours = id.startswith(id_for(container.name, ""))
            if note := is_note(found.metadata) if found.metadata else ours:
                container.delete([id])
            return note
    return if_absent


def _best_match(
    containers: Sequence[Container], job: Job[Any], query: str
) -> dict[str, str] | None:
    """Choose the memory to drop, once: after a lost reply, the next best would be chosen."""
    if chosen := job.steps.get(MATCH):
        return {"id": chosen}
    for hit in search(containers, query, "hybrid", tools.MOST_RESULTS, threshold=_SURE):
        if hit.note or not hit.passage:
            job.steps.record(MATCH, hit.note or hit.id)
            return {"id": hit.note or hit.id, "content": hit.text}
    return None
