"""What all of RetainDB's routes share: the key, the identities, and the meaning of its errors."""

import hashlib
import json
import re
from datetime import UTC, datetime
from typing import Any

from memspool.events import Origin
from memspool.providers.digests import digest
from memspool.providers.http import Failure, HttpApi, NotFound, segment
from memspool.providers.network import Network
from memspool.providers.outcomes import Misconfigured, ProviderError, Rejected, Unavailable, Unknown
from memspool.providers.retaindb.settings import ANONYMOUS, RetainDBSettings

RUNTIME = {"x-sdk-runtime": "hermes-plugin"}
_LONGEST_SESSION_ID = 128
_LONGEST_USER_BYTES = 2500  # more fits neither a PostgreSQL index nor, escaped, a request line
_RENAMED = "memspool-user-"
_REASONS = re.compile(r"[a-z]+(_[a-z]+)+|chatter")


class Forbidden(Misconfigured):
    """The server answered 403, which means a wrong key unless the request is about one file."""


class SyncRestricted(Misconfigured):
    """This deployment takes turns only into its queue."""


class Api(HttpApi):
    """Makes authenticated requests to one RetainDB project."""

    def __init__(self, settings: RetainDBSettings, network: Network) -> None:
        if not settings.api_key:
            raise Misconfigured(
                "RetainDB needs a key; set RETAINDB_API_KEY in .env, "
                "or run `memspool setup retaindb`"
            )
        self.settings = settings
        self.network = network
        self.key_headers = {
            "Authorization": f"Bearer {settings.api_key}",
            "X-API-Key": settings.api_key,
        }
        super().__init__(
            "RetainDB",
            settings.base_url,
            self.key_headers,
            url_setting="RETAINDB_BASE_URL",
            key_setting="RETAINDB_API_KEY",
            network=network,
            headers=RUNTIME,
            classify=_classify,
        )

    def scope(self, origin: Origin) -> dict[str, str]:
        """Return the project, user and session that a request is about."""
        return {
            "project": self.settings.project,
            "user_id": user_of(origin),
            "session_id": session_of(origin),
        }

    def write_once(self, path: str, key: str, body: dict[str, Any]) -> Any:
        """Post under an idempotency key. The key covers the body, as a changed one is refused."""
        sent = hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()[:12]
        return self.write("POST", path, json=body, headers={"Idempotency-Key": f"{key}.{sent}"})

    def delete(self, path: str, origin: Origin) -> bool:
        """Delete what is at `path`. Return False if there is no such thing."""
        try:
            reply = self.write("DELETE", path)
        except NotFound:
            self.profile(origin)  # a wrong URL is 404 too, and fails again here
            return False
        return confirmed(reply).get("deleted", True) is not None  # how RetainDB Local says 404

    def profile(self, origin: Origin, **more: int) -> dict[str, Any]:
        """Fetch the user's profile. As every server has this route, it also tests URL and key."""
        query = {"project": self.settings.project, "include_pending": "true", **more}
        reply = self.read("GET", f"/v1/memory/profile/{segment(user_of(origin))}", params=query)
        return holding(reply, "memories")


def user_of(origin: Origin) -> str:
    """Return the user's id at RetainDB, which is their own unless that cannot work there."""
    user = origin.user_id
    if not user:
        return ANONYMOUS
    taken = user == ANONYMOUS or user.startswith(_RENAMED)
    unfit = user in (".", "..") or "\0" in user or len(user.encode()) > _LONGEST_USER_BYTES
    return _RENAMED + digest(user) if taken or unfit else user


def session_of(origin: Origin) -> str:
    """Return the session's id at RetainDB, which shares a session among all who name it."""
    name = origin.session_id
    if origin.isolated:
        return f"{name[:40]}-{digest(origin.user, name)}"
    if len(name) <= chars_within(_LONGEST_SESSION_ID, name):
        return name
    return f"{name[:40]}-{hashlib.sha256(name.encode()).hexdigest()[:32]}"


def chars_within(limit: int, text: str) -> int:
    """Return how many characters of `text` surely fit `limit` UTF-16 units. An emoji takes two."""
    return limit if max(text, default="") <= "\uffff" else limit // 2


def timestamp(seconds: float) -> str:
    """Format a time for the server, which takes `Z` and refuses `+00:00`."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def holding(reply: object, name: str) -> dict[str, Any]:
    """Return the reply to a read, or raise unless it has a list of things with ids under `name`."""
    if isinstance(reply, dict):
        items = reply.get(name)
        if isinstance(items, list) and all(map(_has_id, items)):
            return reply
    raise Unavailable(f"RetainDB answered a read with something other than {name}")


def confirmed(reply: object) -> dict[str, Any]:
    """Return the reply to a write on a route that promises no field. Raise if it is a failure."""
    if not isinstance(reply, dict | None) or (reply or {}).get("success") is False:
        raise unclear()
    return reply or {"success": True}


def unclear() -> Unknown:
    """Return the error for a write whose reply is not a result."""
    return Unknown("RetainDB answered a write with something other than a result", running=False)


def _has_id(item: object) -> bool:
    match item:
        case {"id": str()} | {"memory": {"id": str()}}:
            return True
    return False


def _classify(failure: Failure) -> ProviderError | None:
    status, detail = failure.status, failure.detail
    said = f"RetainDB answered {status}"
    match status, failure.body:
        case 403, {"error": {"code": "SYNC_WRITE_RESTRICTED"}}:
            return SyncRestricted(f"{said} to a direct write; check the key's plan", detail=detail)
        case 403, _:
            return Forbidden(f"{said}; check RETAINDB_API_KEY", detail=detail)
        case 405 | 501, _:
            return NotFound(f"{said}; check RETAINDB_BASE_URL", detail=detail)
        case 400, {"success": False, "error": str(), "trace_id": _}:  # how /v1/learn says 500
            return Unknown(f"{said} for a fault of its own", detail=detail, running=False)
        case 422, {"error": {"details": str(details)}}:
            reasons = ", ".join(filter(_REASONS.fullmatch, details[:200].split(", ")))
            return Rejected(
                f"RetainDB's policy refuses this text ({reasons or 'no reason given'}); "
                "word it as a full sentence that names its subject",
                detail=detail,
            )
    return None
