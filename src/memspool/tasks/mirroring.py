"""Sends a change to an entry whose earlier version the provider keeps for another audience.

An entry may be added in a private chat and replaced in a group, or have been shared before its user
was isolated. The old version is then removed where it is, and the new one added where it belongs.
"""

import uuid
from dataclasses import dataclass, replace
from typing import Any

from memspool.events import Mirror, Origin
from memspool.providers.contract import Adapter, Job, Provider, Steps
from memspool.providers.outcomes import Receipt

_REMOVED = "removed from its former place"


@dataclass(frozen=True)
class _RemovalSteps:
    """Keeps the removal's steps apart from those of the addition that follows."""

    steps: Steps

    def get(self, name: str) -> Any:
        return self.steps.get(f"removal {name}")

    def record(self, name: str, value: Any) -> None:
        self.steps.record(f"removal {name}", value)


def mirror(provider: Provider, adapter: Adapter, job: Job[Mirror], earlier: Origin) -> Receipt:
    """Send the change. `earlier` is the origin of the version that the provider holds."""
    change = job.payload
    if change.action == "add" or _place(provider, earlier) == _place(provider, job.origin):
        return adapter.mirror(job)
    if change.action == "remove":
        return adapter.mirror(replace(job, origin=earlier))
    if not job.steps.get(_REMOVED):
        removal = replace(
            job,
            key=str(uuid.uuid5(uuid.NAMESPACE_OID, job.key)),
            origin=earlier,
            payload=replace(change, action="remove", text=""),
            steps=_RemovalSteps(job.steps),
        )
        adapter.mirror(removal)
        job.steps.record(_REMOVED, True)
    return adapter.mirror(replace(job, payload=Mirror("add", change.target, change.text), ref=None))


def _place(provider: Provider, origin: Origin) -> tuple[str | None, bool]:
    """Return what chooses the place of a memory: its user, and whether it has a private one."""
    return origin.user_id, provider.shared_by_default and not provider.is_shared_for(origin)
