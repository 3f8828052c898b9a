"""`supermemory_forget`. It drops one memory or one note, and never a conversation or a file."""

from typing import Any

from memspool.providers.contract import Job
from memspool.providers.supermemory.api import Container
from memspool.providers.supermemory.documents import is_note
from memspool.providers.supermemory.tools import MOST_RESULTS, Forget

_SURE = 0.6  # the similarity that API v4 asked of a match. That of v5 is too low to delete on


def forget(container: Container, job: Job[Any], call: Forget) -> dict[str, Any]:
    target = {"id": call.id} if call.id else _best_match(container, job, call.query or "")
    if not target:
        return {"error": "No memory matches that closely enough; search, and give an id."}
    if not (container.forget(target["id"]) or _delete_note(container, job, target["id"])):
        return {
            "error": f"No memory or note has the id {target['id']}. "
            "A passage of a conversation or a file cannot be forgotten with this tool."
        }
    return {"forgotten": True, **target}


def _best_match(container: Container, job: Job[Any], query: str) -> dict[str, str] | None:
    """The choice is kept: after a lost reply, the next best would be the best."""
    if job.steps.get("match") is None:
        hits = container.search(query, "hybrid", MOST_RESULTS, threshold=_SURE)
        if best := next((hit for hit in hits if hit.note or not hit.passage), None):
            job.steps.record("match", {"id": best.note or best.id, "content": best.text})
    match: dict[str, str] | None = job.steps.get("match")
    return match


def _delete_note(container: Container, job: Job[Any], id: str) -> bool:
    found = container.document(id)
    if found is None:
        return job.in_doubt
    if is_note(found.metadata):
        container.delete([id])
    return is_note(found.metadata)
