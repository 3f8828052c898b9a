"""Deletes the documents of earlier writes, and with them the facts that were drawn from them."""

import json
from dataclasses import dataclass

from memspool.events import Forget, Sent
from memspool.providers.contract import Job
from memspool.providers.hindsight.api import RUNNING, Server
from memspool.providers.hindsight.settings import PART_CHARS
from memspool.providers.parts import part_keys, wait_for_running_work

OURS = "memspool-"
"""Starts the id of each document that Memspool writes."""

_OPERATION = "operation:"


@dataclass(frozen=True)
class Stored:
    """Where a write went. An operation's record holds the text too."""

    bank: str
    ids: list[str]

    @classmethod
    def of(cls, ref: str) -> "Stored":
        bank, *ids = json.loads(ref)
        return cls(bank, ids)

    @property
    def ref(self) -> str:
        return json.dumps([self.bank, *self.ids])

    def delete(self, server: Server) -> None:
        for each in self.ids:
            if each.startswith(_OPERATION):
                server.drop_record(self.bank, each.removeprefix(_OPERATION))
            else:
                server.delete(self.bank, each)


def operation_id(operation: str) -> str:
    return _OPERATION + operation


def forget(server: Server, job: Job[Forget], bank: str, shared: str) -> None:
    """Delete the job's writes, which went to `bank`. Hermes's own documents are in `shared`."""
    for write in job.payload.writes:
        if write.ref:
            Stored.of(write.ref).delete(server)
        else:
            operations = _ended_operations(server, job, bank, write)
            documents = (OURS + key for key in part_keys(write, PART_CHARS))
            Stored(bank, [*documents, *map(operation_id, operations)]).delete(server)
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
