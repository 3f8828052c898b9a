"""The containers that an origin uses. An isolated user has a private one beside each shared one."""

from collections.abc import Sequence

from memspool.events import Origin
from memspool.providers.digests import digest
from memspool.providers.supermemory.api import Container, Hit

_KEPT_OF_NAME = 60  # of the 100 characters that a name may have


def private_name(shared: str, origin: Origin) -> str:
    """Name the user's own container. No setting or argument can, as `as_tag` never gives `__`."""
    return f"{shared[:_KEPT_OF_NAME]}__{digest(shared, origin.user)}"


def names_for(shared: str, origin: Origin) -> list[str]:
    """List the containers that an origin reads. It writes to the first."""
    return [private_name(shared, origin), shared] if origin.isolated else [shared]


def search(
    containers: Sequence[Container], query: str, mode: str, limit: int, **more: float
) -> list[Hit]:
    """Search each container, and keep the most similar hits of all."""
    hits = [hit for each in containers for hit in each.search(query, mode, limit, **more)]
    if len(containers) == 1:
        return hits
    return sorted(hits, key=lambda hit: -(hit.similarity or 0))[:limit]
