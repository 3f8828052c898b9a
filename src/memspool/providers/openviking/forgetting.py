"""Deletes memory files, resources and whole sessions. No single message can be deleted."""

import json
import time
from contextlib import suppress
from itertools import count
from typing import Any

from memspool.events import Forget, Sent
from memspool.providers.contract import Job
from memspool.providers.http import NotFound, segment
from memspool.providers.openviking import browsing, memories, resources, tools, uris
from memspool.providers.openviking.api import Forbidden, Missing, Server, records
from memspool.providers.openviking.commits import redo_name
from memspool.providers.openviking.uris import digest, is_memory_file, session_name
from memspool.providers.parts import part_keys, wait_for_running_work

_NO_MESSAGE = "it cannot delete a part of a session; `forget --session` deletes a whole one"
_MERGED = (
    "it has merged some of the session into memories that hold more; find those with "
    "`memspool tool viking_search`"
)
_NO_RESOURCE = "no such resource is in the usual folder; if it was put elsewhere, it is still there"
_ENDED = ("completed", "failed", "cancelled")
_MOST_LISTED = 100_000
_LONGEST_EMBEDDING_SECONDS = 3600


def forget(server: Server, job: Job[Forget]) -> dict[str, str]:
    """Delete the job's writes. Return, by key, why any remain."""
    kept = {}
    for write in job.payload.writes:
        if write.tool == tools.ADD_RESOURCE.name:
            if not _delete_resource(server, job, write):
                kept[write.key] = _NO_RESOURCE
        elif write.call in ("mirror", "write_tool"):
            for uri in _files_of(server, write):
                memories.delete(server, uri)
        elif not job.payload.whole_session:
            kept[write.key] = _NO_MESSAGE
    if job.payload.whole_session:
        for name in _sessions(server, job):
            _delete_session(server, job, name)
        if job.steps.get(_MERGED):
            kept[""] = _MERGED
    return kept


def _files_of(server: Server, write: Sent) -> list[str]:
    if write.tool == tools.FORGET.name:  # if it was carried out, that name may be in new use
        if not write.ref or not write.in_doubt or uris.is_hidden(server.places(), write.ref):
            return []
        return [browsing.locate(server, write.ref)]
    if write.ref:
        return write.ref.split()
    directories = memories.OF_TARGET if write.call == "mirror" else tools.DIRECTORIES
    keys = part_keys(write, memories.PART_CHARS)
    return [server.places().memory(d, key) for d in set(directories.values()) for key in keys]


def _delete_resource(server: Server, job: Job[Forget], write: Sent) -> bool:
    """Delete a resource, found by its name's ending: the rest holds the file's, so is not kept."""
    if task := write.steps.get("accepted", {}).get("task"):
        _wait_for(job, [server.task(task) or {}])
    for uri in _listed(server, server.places().in_full(resources.usual_parent(server))):
        if uri.endswith(f"-{digest(write.key)[:8]}"):
            job.steps.record(write.key, True)
            server.write("DELETE", "/fs", params={"uri": uri, "recursive": True})
    return bool(job.steps.get(write.key))


def _sessions(server: Server, job: Job[Forget]) -> list[str]:
    """List the session and those in which an extraction was redone, in the order to delete."""
    names = [name := session_name(job.origin.session_id, server.peer)]
    # The chat may have begun in a shared session. Only a direct chat's is this user's alone.
    if server.peer and (job.origin.labels or {}).get("chat_type") == "dm":
        names.append(session_name(job.origin.session_id, None))
    for write in job.payload.writes:
        for number in count(1) if write.call != "sync_turns" else ():
            if not server.exists(
                server.places().session(redo := redo_name(name, write.key, number))
            ):
                break
            names.append(redo)
    return names[::-1]


def _delete_session(server: Server, job: Job[Forget], name: str) -> None:
    """Delete a session's memories and then the session, whose archives alone name them."""
    query = {"task_type": "session_commit", "resource_id": name}
    commits = records(server.read(list, "GET", "/tasks", params=query), "task_id")
    _wait_for(job, commits)
    if _may_be_embedding(server, commits):
        wait_for_running_work(job)
    added: dict[str, str] = {}
    merged = False
    for archive in sorted(_listed(server, f"{server.places().session(name)}/history")):
        changes = _changes(server, archive)
        added |= {change["uri"]: change["after"] for change in changes.get("adds", ())}
        for change in changes.get("updates", ()):
            if added.get(change["uri"]) == change["before"]:
                added[change["uri"]] = change["after"]
            else:
                merged = True
    for uri, text in added.items():
        if is_memory_file(uri) and server.exists(uri):
            if server.text(uri).strip() == text.strip():
                memories.delete(server, uri)
            else:
                merged = True
    if merged:
        job.steps.record(_MERGED, True)
    with suppress(Missing):
        server.write("DELETE", f"/sessions/{segment(name)}")


def _may_be_embedding(server: Server, commits: list[dict[str, Any]]) -> bool:
    """Tell whether the memories of these finished commits may still wait for the embedder.

    A memory that is deleted meanwhile is indexed all the same, and searches then return its text.
    The queue does not say whose work it holds, so only a recent commit is a reason to wait.
    """
    since = time.time() - _LONGEST_EMBEDDING_SECONDS
    if not any(commit.get("updated_at", 0) > since for commit in commits):
        return False
    try:
        status = server.read(dict, "GET", "/observer/queue", params={"format": "json"})["status"]
    except (NotFound, Forbidden):  # this server does not show its queues
        return False
    queues = status["queues"] if isinstance(status, dict) else []  # an older server draws a table
    return any(
        queue["pending"] or queue["in_progress"]
        for queue in queues
        if queue["queue"] == "Embedding"
    )


def _changes(server: Server, archive: str) -> dict[str, Any]:
    """Read an archive's memory changes. An extraction that failed or found nothing has none."""
    uri = f"{archive}/memory_diff.json"
    return dict(json.loads(server.text(uri))["operations"]) if server.exists(uri) else {}


def _listed(server: Server, uri: str) -> list[str]:
    if not server.exists(uri):
        return []
    found = server.read(list, "GET", "/fs/ls", params={"uri": uri, "node_limit": _MOST_LISTED})
    return [entry["uri"].removesuffix("/") for entry in records(found, "uri")]


def _wait_for(job: Job[Forget], tasks: list[dict[str, Any]]) -> None:
    if any(task and task.get("status") not in _ENDED for task in tasks):
        wait_for_running_work(job)
