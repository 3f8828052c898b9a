"""Sees a document through. Supermemory accepts it at once, and drops it if its processing fails."""

from typing import Any

from memspool.providers.contract import Job
from memspool.providers.outcomes import Unfinished, Unknown
from memspool.providers.supermemory.api import Container

_POLLS_TO_APPEAR = 5
_MOST_POLLS = 25  # about ten minutes. A document that is still queued then is left to Supermemory
_LONGEST_PAUSE = 30.0


def submit(container: Container, job: Job[Any], body: dict[str, Any]) -> str:
    """The document's status. Other text under its id would be appended, so a doubt looks first."""
    if job.in_doubt and (found := container.document(body["id"])):
        return found.status
    return container.add(body)


def ingest(container: Container, job: Job[Any], body: dict[str, Any]) -> None:
    """Returns once the document is processed."""
    step = f"polls of {body['id']}"
    polls, failures = job.steps.get(step) or (0, 0)
    if not polls:
        status = submit(container, job, body)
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
