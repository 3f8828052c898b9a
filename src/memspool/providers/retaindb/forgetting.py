"""Takes back what was sent, for `memspool forget`."""

from dataclasses import replace

from memspool.events import Forget, Origin, Sent
from memspool.providers.contract import Job
from memspool.providers.http import NotFound
from memspool.providers.retaindb import tools
from memspool.providers.retaindb.api import Api, holding, session_of, unclear
from memspool.providers.retaindb.files import FILE_REF, PASSAGES, Files
from memspool.providers.retaindb.memories import Memories
from memspool.providers.retaindb.settings import ANONYMOUS

_LONGEST_LIST = 1000
_AT_ONCE = 500

_MESSAGES = "RetainDB keeps a session's messages, and has no route that deletes them"
_TURN = "RetainDB keeps a turn's messages, and does not say which memories came of them"
_PASSAGES = "RetainDB keeps the passages of a file that it has read into memory"
_DRAWN = f"{_PASSAGES}, and did not say which memories came of it"
_MARKED = "RetainDB keeps the text of a deleted memory in its database until its cleanup is run"
_NO_ID = "RetainDB never answered with an id to delete"
_UNLISTED = "this RetainDB server does not list all of a session's memories"


def forget(memories: Memories, files: Files, job: Job[Forget]) -> dict[str, str]:
    """Delete the job's memories and files. Return, by key, why anything remains."""
    origin, whole = job.origin, job.payload.whole_session
    deleted, cleared = _delete_session(memories.api, origin) if whole else ([], False)
    left = {}
    for write in job.payload.writes:
        for ref in _refs_of(memories, write, origin):
            if ref.startswith(FILE_REF):
                files.purge(ref.removeprefix(FILE_REF), origin)
            elif ref not in (PASSAGES, tools.INGEST_FILE.name) and memories.delete(ref, origin):
                deleted.append(ref)
        if reason := _what_stays(write, cleared=cleared):
            left[write.key] = reason
    deleted = sorted(set(deleted))
    for start in range(0, len(deleted), _AT_ONCE):
        memories.hide(job, deleted[start : start + _AT_ONCE])
    general = [_UNLISTED] * (whole and not cleared) + [_MARKED] * bool(deleted)
    return left | ({"": "; ".join(general)} if general else {})


def _refs_of(memories: Memories, write: Sent, origin: Origin) -> list[str]:
    """List what a write stored. The ref of a forget call is whatever id the model gave."""
    if write.tool != tools.FORGET.name:
        return (write.ref or "").split()
    return [write.ref] if write.ref and memories.may_change(write.ref, origin) else []


def _what_stays(write: Sent, *, cleared: bool) -> str | None:
    if write.call == "sync_turns":
        return _MESSAGES if cleared else _TURN
    if PASSAGES in (write.ref or "").split():
        return _PASSAGES
    if tools.INGEST_FILE.name in (write.tool, *(write.ref or "").split()):
        return _DRAWN
    if write.in_doubt and write.tool == tools.UPLOAD_FILE.name:
        return _NO_ID
    stores = write.call == "mirror" or write.tool == tools.REMEMBER.name
    return _NO_ID if write.in_doubt and stores and not cleared else None


def _delete_session(api: Api, origin: Origin) -> tuple[list[str], bool]:
    """Delete the user's memories of this session. Return their ids, and whether that was all."""
    if origin.user_id == ANONYMOUS and origin.isolated is None:
        origin = replace(origin, user_id=None)  # earlier releases took this user for the owner
    # The session has another id at RetainDB for as long as its user is isolated.
    choices = (False, True) if origin.user_id else (False,)
    deleted: list[str] = []
    complete = True
    try:
        for session in (session_of(replace(origin, isolated=choice)) for choice in choices):
            query = api.scope(origin) | {"session_id": session, "limit": str(_LONGEST_LIST)}
            nodes = holding(api.read("GET", "/v1/memory/graph", params=query), "nodes")["nodes"]
            ids = [node["id"] for node in nodes if node.get("session_id") == session]
            for start in range(0, len(ids), _AT_ONCE):
                body = {"memory_ids": ids[start : start + _AT_ONCE]}
                reply = api.write("POST", "/v1/memory/bulk-delete", json=body)
                if not (isinstance(reply, dict) and reply.get("success")):
                    raise unclear()
            deleted += ids
            complete &= len(nodes) == len(ids) < _LONGEST_LIST
    except NotFound:
        api.profile(origin)  # a wrong URL is 404 too, and fails again here
        complete = False
    return deleted, complete
