"""Takes back what was sent, for `memspool forget`."""

from memspool.events import Forget, Origin, Sent
from memspool.providers.contract import Job
from memspool.providers.http import NotFound
from memspool.providers.retaindb import tools
from memspool.providers.retaindb.api import Api, holding, unclear
from memspool.providers.retaindb.files import FILE_REF, Files
from memspool.providers.retaindb.memories import Memories

_LONGEST_LIST = 1000
_AT_ONCE = 500

_MESSAGES = "RetainDB keeps a session's messages, and has no route that deletes them"
_TURN = "RetainDB keeps a turn's messages, and does not say which memories came of them"
_DRAWN = "RetainDB does not say which memories came of a file"
_NO_ID = "RetainDB never answered with an id to delete"
_UNLISTED = "this RetainDB server does not list all of a session's memories"


def erase(api: Api, job: Job[Forget]) -> dict[str, str]:
    whole = job.payload.whole_session
    swept = whole and _sweep(api, job.origin)
    left = {"": _UNLISTED} if whole and not swept else {}
    for write in job.payload.writes:
        for ref in (write.ref or "").split():
            if ref.startswith(FILE_REF):
                Files(api).delete(ref.removeprefix(FILE_REF), job.origin)
            elif ref != tools.INGEST_FILE.name:
                Memories(api).delete(ref, job.origin)
        if reason := _what_stays(write, swept=swept):
            left[write.key] = reason
    return left


def _what_stays(write: Sent, *, swept: bool) -> str | None:
    if write.call == "sync_turns":
        return _MESSAGES if swept else _TURN
    if tools.INGEST_FILE.name in (write.tool, *(write.ref or "").split()):
        return _DRAWN
    if write.in_doubt and write.tool == tools.UPLOAD_FILE.name:
        return _NO_ID
    stores = write.call == "mirror" or write.tool == tools.REMEMBER.name
    return _NO_ID if write.in_doubt and stores and not swept else None


def _sweep(api: Api, origin: Origin) -> bool:
    """Delete the user's memories of this session. False if some may have been missed."""
    try:
        query = api.scope(origin) | {"limit": str(_LONGEST_LIST)}
        nodes = holding(api.read("GET", "/v1/memory/graph", params=query), "nodes")["nodes"]
        ids = [node["id"] for node in nodes if node.get("session_id") == query["session_id"]]
        for start in range(0, len(ids), _AT_ONCE):
            body = {"memory_ids": ids[start : start + _AT_ONCE]}
            reply = api.write("POST", "/v1/memory/bulk-delete", json=body)
            if not (isinstance(reply, dict) and reply.get("success")):
                raise unclear()
    except NotFound:
        api.profile(origin)  # a wrong URL is 404 too, and fails again here
        return False
    return len(nodes) == len(ids) < _LONGEST_LIST
