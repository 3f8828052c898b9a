"""Deletes the documents of earlier writes, and with them the facts that were drawn from them."""

import json

from memspool.events import Forget, Sent
from memspool.providers.contract import Job
from memspool.providers.hindsight.api import RUNNING, Server
from memspool.providers.hindsight.settings import PART_CHARS
from memspool.providers.parts import part_keys, wait_for_running_work

OURS = "memspool-"
"""Starts the id of each document that Memspool writes."""
OPERATION = "operation:"
"""Marks an operation's id among a write's document ids, as its record holds the text too."""


def delete(server: Server, bank: str, *ids: str) -> None:
    """Delete documents and operations' records. A receipt's `ref` is `[bank, *ids]` in JSON."""
    for each in ids:
        if each.startswith(OPERATION):
            server.drop_record(bank, each.removeprefix(OPERATION))
        else:
            server.delete(bank, each)


def forget(server: Server, job: Job[Forget], bank: str, shared: str) -> None:
    """Delete the job's writes, which went to `bank`. Hermes's own documents are in `shared`."""
    for write in job.payload.writes:
        if write.ref:
            delete(server, *json.loads(write.ref))
        else:
            operations = _ended_operations(server, job, bank, write)
            documents = (OURS + key for key in part_keys(write, PART_CHARS))
            delete(server, bank, *documents, *(OPERATION + each for each in operations))
    # Only in a direct chat is Hermes's document sure to hold an isolated user's words alone.
    direct = (job.origin.labels or {}).get("chat_type") == "dm"
    if job.payload.whole_session and (direct or not job.origin.isolated):
        for document in server.tagged(shared, f"session:{job.origin.session_id}"):
            if not document.startswith(OURS):  # Hermes's own; ours may be of a later turn
                server.delete(shared, document)


def _ended_operations(server: Server, job: Job[Forget], bank: str, write: Sent) -> list[str]:
    steps = (step for step in write.steps.values() if isinstance(step, dict))
    operations = [step["operation"] for step in steps if step.get("operation")]
    for operation in operations:
        if (found := server.operation(bank, operation)).status in RUNNING:
            wait_for_running_work(job)
            for each in found.running:
                server.cancel(bank, each)
    return operations
