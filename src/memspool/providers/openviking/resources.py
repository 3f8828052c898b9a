"""Adds a resource. It always gets a fixed URI, as without one a resend would make a second copy."""

import time
from pathlib import PurePosixPath
from typing import Any

from memspool.events import ToolUse
from memspool.providers.contract import Job
from memspool.providers.http import NotFound
from memspool.providers.openviking import tools, uris
from memspool.providers.openviking.api import Mistake, Server, error_message
from memspool.providers.openviking.uris import digest, slug
from memspool.providers.outcomes import (
    Misconfigured,
    Rejected,
    Unavailable,
    Unfinished,
    Unknown,
)

_SHARED = "viking://resources"
_SHORT_WAIT_SECONDS = 2  # long enough to hear of most files that cannot be parsed
_MOST_TRIES = 3
_BUSY = ('"CONFLICT"', '"RESOURCE_EXHAUSTED"')


def add(server: Server, job: Job[ToolUse]) -> dict[str, Any]:
    """Submit a resource once, wait for it as asked, and return the tool's answer."""
    call = tools.ADD_RESOURCE.parse(job.payload.arguments)
    if job.steps.get("accepted") is None:
        if not call.remote and job.payload.file_base64 is None:
            raise Rejected("this job names a local file and does not hold its content")
        target = _target(server, job, call)
        with server.for_the_model():
            reply = _submit(server, job, call, target)
        accepted = {"uri": reply.get("root_uri") or target, "task": reply.get("task_id")}
        job.steps.record("accepted", {**accepted, "at": time.time()})
    accepted = job.steps.get("accepted")
    task = (accepted["task"] and server.task(accepted["task"])) or {}
    answer = {"status": "added", "root_uri": accepted["uri"]}
    if task.get("status") in ("failed", "cancelled"):
        return {"error": server.quote(task.get("error") or "Its processing was cancelled.")}
    if task.get("status") == "completed":
        return {**answer, "message": "It can be searched now."}
    timeout = min(call.timeout, tools.LONGEST_WAIT) if call.wait else _SHORT_WAIT_SECONDS
    if task and time.time() - accepted["at"] < timeout:
        raise Unfinished(0.5)
    return {**answer, "message": "OpenViking is still reading it, so a search may miss it for now."}


def _target(server: Server, job: Job[ToolUse], call: tools.AddResource) -> str:
    if call.to:
        return _writable(server, call.to)
    name = PurePosixPath(job.payload.file_name or call.url.partition("?")[0]).stem
    parent = _writable(server, call.parent or usual_parent(server)).removesuffix("/")
    return f"{parent}/{slug(name)}-{digest(job.key)[:8]}"


def _writable(server: Server, uri: str) -> str:
    """Return the URI in full or, for an isolated user, its private counterpart."""
    places = server.places()
    uri = places.in_full(uri)
    target = uris.private_counterpart(places, uri) or uri
    is_elsewhere = places.private and not uris.is_within(target, places.private)
    if is_elsewhere or uris.is_hidden(places, target):
        raise Mistake("the place is closed to this user", detail=f"Access denied for {uri}")
    return target


def usual_parent(server: Server) -> str:
    """Return the default folder for resources, which the user may have made private."""
    if private := server.places().private:
        return f"{private}/resources"
    try:
        locations = server.read(dict, "GET", "/user-settings/add-locations")
    except NotFound:  # an older server
        return _SHARED
    return str((locations.get("effective") or {}).get("resource_uri") or _SHARED)


def _submit(
    server: Server, job: Job[ToolUse], call: tools.AddResource, target: str
) -> dict[str, Any]:
    use = job.payload
    # The server draws shared memories from a reason, even that of a peer's resource.
    notes = {"instruction"} if server.peer else {"reason", "instruction"}
    body = {"to": target, **call.model_dump(include=notes, exclude_none=True)}
    if call.remote:
        body["path"] = call.url
    else:
        file = (f"{use.file_name}.zip" if use.zipped else use.file_name, use.file_bytes)
        upload = server.write("POST", "/resources/temp_upload", files={"file": file})
        if not upload.get("temp_file_id"):
            raise Unavailable("OpenViking gave an upload no id")
        body |= {"temp_file_id": upload["temp_file_id"], "source_name": use.file_name}
    try:
        return server.write("POST", "/resources", json=body)
    except (Unavailable, Unknown, Misconfigured) as error:
        # The server passes on what the source answered. A dead site must not hold up all writes.
        busy = any(sign in (error.detail or "") for sign in _BUSY)
        if call.remote and error_message(error) and not busy:
            tries = (job.steps.get("tries") or 0) + 1
            job.steps.record("tries", tries)
            if tries >= _MOST_TRIES or isinstance(error, Misconfigured):
                raise server.mistake(error) from None
        raise
