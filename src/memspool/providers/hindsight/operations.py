"""Sees one asynchronous retain through to its end, over as many calls as that takes.

The server's 200 means only that it has queued the work. Its operation id makes a resend harmless,
and so does the document id, as an item replaces the document of that name.
"""

import json
import time
import uuid
from dataclasses import asdict, dataclass, replace
from typing import Any

from memspool.providers.contract import Steps
from memspool.providers.hindsight.api import RUNNING, Operation, Server
from memspool.providers.outcomes import Unavailable, Unfinished, Unknown

_NAMESPACE = uuid.UUID("6d1c0f0e-5b7a-4f43-9a55-0c8b1f6f2d37")
_SOONEST_POLL = 0.25
_LATEST_POLL = 15.0
_PATIENCE_SECONDS = 1800.0
_CURE = "check its language model, and its log"
_REDOING = f"Hindsight failed to store a write, and is at it again; {_CURE}"


@dataclass(frozen=True)
class _Progress:
    operation: str | None = None
    since: float = 0
    lost: int = 0
    """How many operations for this item the server could not finish or run again."""
    stalls: int = 0
    failed: bool = False
    reported: bool = False
    """Its failure is on record and the back-off is over, so it is time to redo it."""


class Retain:
    def __init__(self, server: Server, steps: Steps, bank: str, item: dict[str, Any]) -> None:
        self._server = server
        self._steps = steps
        self._bank = bank
        self._item = item
        # The server drops other content under an id that it knows, and refuses another bank's id.
        self._identity = uuid.uuid5(_NAMESPACE, json.dumps([bank, item], sort_keys=True))
        self._progress = _Progress(**steps.get(str(self._identity)) or {})

    def advance(self) -> str:
        """Returns the operation once the item is stored. Until then it raises; call it again."""
        operation = self._progress.operation or self._submit()
        found = self._server.operation(self._bank, operation)
        if found.status == "completed":
            return operation
        if found.status in RUNNING:
            self._wait(found)
        elif found.status == "not_found":
            self._start_over()
            raise Unknown("Hindsight has no record of a write that it accepted", running=False)
        elif not self._progress.reported:
            self._note(reported=True, failed=True)
            raise Unknown(
                f"Hindsight accepted a write and did not store it ({found.status}); {_CURE}",
                detail=found.error,
                running=False,
            )
        elif self._server.redo(self._bank, operation):
            self._note(reported=False, since=time.time())
        else:
            self._start_over()
        raise Unfinished(
            min(max(self._waited() / 4, _SOONEST_POLL), _LATEST_POLL),
            trouble=_REDOING if self._progress.failed or found.error else None,
        )

    def _submit(self) -> str:
        wanted = str(uuid.uuid5(self._identity, str(self._progress.lost)))
        operation = self._server.submit(self._bank, self._item, wanted)
        self._note(operation=operation, since=time.time())
        return operation

    def _wait(self, found: Operation) -> None:
        """A server that dies and comes back under another name leaves its work running for ever."""
        if self._progress.reported:  # it was redone, and the reply to that was lost
            self._note(reported=False, since=time.time())
        patience = _PATIENCE_SECONDS * 2**self._progress.stalls  # so that a slow one ends some day
        if self._waited() > patience:
            self._note(reported=True, failed=True, stalls=self._progress.stalls + 1)
            if not all(self._server.cancel(self._bank, each) for each in found.running):
                self._start_over()
            raise Unavailable(
                f"Hindsight has not finished a write in {patience / 60:.0f} minutes; {_CURE}",
                detail=found.error,
            )

    def _start_over(self) -> None:
        self._note(operation=None, reported=False, lost=self._progress.lost + 1, since=time.time())

    def _waited(self) -> float:
        return time.time() - self._progress.since

    def _note(self, **changes: Any) -> None:
        self._progress = replace(self._progress, **changes)
        self._steps.record(str(self._identity), asdict(self._progress))
