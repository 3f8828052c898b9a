"""Appends messages to a session. The server has no idempotency key, so each request is marked."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from memspool.providers.contract import Job
from memspool.providers.http import segment
from memspool.providers.openviking.messages import Wire, smaller
from memspool.providers.openviking.server import Exists, Missing, Server
from memspool.providers.openviking.uris import digest
from memspool.providers.outcomes import TooLarge

_MOST_MESSAGES = 100
_SENT, _DIVIDED = "sent", "divided"
_PEERS_ONLY = {"self": {"enabled": False}, "peer": {"enabled": True}}


def append(server: Server, job: Job[Any], session: str, key: str, messages: list[Wire]) -> None:
    """In as many requests as it takes, in order. A retry skips those that arrived."""
    state = _DIVIDED if len(messages) > _MOST_MESSAGES else job.steps.get(key)
    if state is None:
        try:
            _send(server, job, session, key, messages)
            state = _SENT
        except TooLarge:
            if smaller(messages) is None:
                raise
            state = _DIVIDED
        if (key, state) != (job.key, _SENT):  # a write of one request needs no record
            job.steps.record(key, state)
    if state == _DIVIDED:
        for number, part in enumerate(smaller(messages) or (), 1):
            append(server, job, session, f"{key}.{number}", part)


def is_for_peers_only(session: dict[str, Any]) -> bool:
    """Tell whether a commit of this session leaves the shared memories alone."""
    return (session.get("memory_policy") or {}).get("self") == _PEERS_ONLY["self"]


def _send(server: Server, job: Job[Any], session: str, key: str, messages: list[Wire]) -> None:
    # Older servers drop `turn_id`, so the key also picks the microseconds of the time.
    moment = datetime.fromtimestamp(job.created_at, UTC)
    moment = moment.replace(microsecond=int(digest(key), 16) % 1_000_000)
    stamp = moment.isoformat(timespec="microseconds")
    if job.in_doubt and _arrived(server, session, key, stamp):
        return
    if server.peer:  # the policy can be set only as the session is created
        with suppress(Exists):
            body = {"session_id": session, "memory_policy": _PEERS_ONLY}
            server.write("POST", "/sessions", json=body)
    marked = [{**message, "turn_id": key, "created_at": stamp} for message in messages]
    server.write("POST", f"/sessions/{segment(session)}/messages/batch", json={"messages": marked})


def _arrived(server: Server, session: str, key: str, stamp: str) -> bool:
    """This searches the session's archives too."""
    try:
        uri = server.read(dict, "GET", f"/sessions/{segment(session)}").get("uri")
    except Missing:
        return False
    pattern = f'"created_at": ?"{stamp.partition("+")[0]}'
    lines = (
        str(m.get("content")) for m in server.grep(uri or server.places().session(session), pattern)
    )
    return any(f'"{key}"' in line or '"turn_id":' not in line for line in lines)
