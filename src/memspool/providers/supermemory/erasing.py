"""Takes back what was sent, for `memspool forget`."""

from collections.abc import Callable, Sequence

from memspool.events import Forget, Sent
from memspool.providers.contract import Job
from memspool.providers.supermemory import documents, tools
from memspool.providers.supermemory.api import Container, Forbidden
from memspool.providers.supermemory.containers import names_for
from memspool.providers.supermemory.forget_tool import MATCH, drop

_CLOSED = "the key may not use the Supermemory container that it went to"


def erase(
    job: Job[Forget], shared: str, custom: Sequence[str], named: Callable[[str], Container]
) -> dict[str, str]:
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
