"""Where memories are kept at Memori: in the shared place, or in an isolated user's own."""

from dataclasses import dataclass

from memspool.events import Origin
from memspool.providers.digests import digest
from memspool.providers.memori.settings import USUAL_PROJECT, MemoriSettings

_PRIVATE = "memspool-user-"


@dataclass(frozen=True)
class Place:
    """Summaries and briefs go by the project alone, so a private place shares none of its ids."""

    entity: str
    project: str
    private: bool = False

    def session(self, name: str) -> str:
        return _PRIVATE + digest(self.project, name) if self.private else name


def places_of(settings: MemoriSettings, origin: Origin, project: str | None = None) -> list[Place]:
    """List the places that an origin reads. It writes to the first."""
    workspace = (origin.labels or {}).get("agent_workspace")
    project = project or settings.project_id or workspace or USUAL_PROJECT
    shared = Place(settings.entity_id or "", project)
    if not origin.isolated:
        return [shared]
    entity = _PRIVATE + digest(shared.entity, origin.user)
    return [Place(entity, _PRIVATE + digest(entity, project), private=True), shared]


def is_private(name: str) -> bool:
    """Whether this project or session id is of the kind that private places have."""
    return _PRIVATE in name.casefold()
