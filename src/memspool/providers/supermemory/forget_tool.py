"""`supermemory_forget`. It drops one memory or one note, and never a conversation or a file."""

from collections.abc import Sequence
from typing import Any

from memspool.providers.contract import Job
from memspool.providers.supermemory.api import Container
from memspool.providers.supermemory.containers import search
from memspool.providers.supermemory.documents import id_for, is_note
from memspool.providers.supermemory.tools import MOST_RESULTS, Forget

MATCH = "match"
"""The step that holds the id which a query led to."""

_SURE = 0.6  # the similarity that API v4 asked of a match. That of v5 is too low to delete on


def forget(containers: Sequence[Container], job: Job[Any], call: Forget) -> dict[str, Any]:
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
    """The choice is kept: after a lost reply, the next best would be the best."""
    if chosen := job.steps.get(MATCH):
        return {"id": chosen}
    for hit in search(containers, query, "hybrid", MOST_RESULTS, threshold=_SURE):
        if hit.note or not hit.passage:
            job.steps.record(MATCH, hit.note or hit.id)
            return {"id": hit.note or hit.id, "content": hit.text}
    return None
