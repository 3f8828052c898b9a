"""OpenViking's envelope, authentication and errors."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from memspool.config.sources import HomeFiles
from memspool.events import Origin
from memspool.providers.daemon import Daemon, is_stopped
from memspool.providers.http import Failure, HttpApi, NotFound, segment
from memspool.providers.network import Network
from memspool.providers.openviking.settings import Connection
from memspool.providers.openviking.uris import ROOT, Places, is_within, private_peer
from memspool.providers.outcomes import (
    Misconfigured,
    ProviderError,
    Rejected,
    Unavailable,
    Unknown,
    as_detail,
)
from memspool.text.safe import storable

T = TypeVar("T")

_MESSAGE = re.compile(r'"message": ?"((?:[^"\\]|\\.)*)')
_PROGRAM = "openviking-server"


class Missing(NotFound):
    """What the request names is not there, although the route is right."""


class Forbidden(Misconfigured):
    """This place is closed to the key, which may be fine otherwise."""


class Exists(Rejected):
    """What the request would create is there already."""


class Mistake(Rejected):
    """The model named something that cannot be had. `detail` says what."""


class _NeedsIdentity(Misconfigured):
    pass


@dataclass
class _Identity:
    """What the server has revealed about our identity. All views of a `Server` share it."""

    in_headers: bool
    user: str | None = None


class Server:
    """Makes requests to OpenViking, and unwraps their results."""

    peer: str | None = None
    """The private peer of the isolated user for whom this view acts."""

    def __init__(self, connection: Connection, files: HomeFiles) -> None:
        if not connection.endpoint:
            raise Misconfigured(
                "OpenViking has no address; set OPENVIKING_ENDPOINT, "
                "or run `memspool setup openviking`"
            )
        key = connection.api_key
        self.agent = connection.agent
        self._endpoint = connection.endpoint
        self._connection = connection
        self._files = files
        self._identity = _Identity(in_headers=not key)
        self._api = HttpApi(
            "OpenViking",
            f"{connection.endpoint}/api/v1",
            {"X-API-Key": key, "Authorization": f"Bearer {key}"} if key else {},
            url_setting="OPENVIKING_ENDPOINT or url in ovcli.conf",
            key_setting="OPENVIKING_API_KEY or api_key in ovcli.conf",
            network=Network.of(files),
            classify=_classify,
        )

    def acting_for(self, origin: Origin) -> "Server":
        """Return a view of the server, on the same connections, with this origin's places."""
        view = copy(self)
        view.peer = private_peer(self.agent, origin.user_id) if origin.isolated else None
        return view

    def places(self, seconds: float = 0) -> Places:
        """Return the caller's places. The first call asks the server whose key this is."""
        if self._identity.user is None:
            try:
                user = self.read(dict, "GET", "/system/status", seconds=seconds).get("user")
            except Rejected as error:
                raise Misconfigured(
                    "OpenViking refuses this identity; check OPENVIKING_ACCOUNT, _USER and _AGENT",
                    detail=error.detail,
                ) from None
            if not user or not isinstance(user, str):
                raise Unavailable("OpenViking did not say who its user is")
            self._identity.user = user
        return Places(self._identity.user, self.agent, self.peer)

    def read(self, shape: type[T], method: str, path: str, **request: Any) -> T:
        result = self._result(False, method, path, request)
        if not isinstance(result, shape):
            raise Unavailable("OpenViking answered a read with something other than its result")
        return result

    def write(self, method: str, path: str, **request: Any) -> dict[str, Any]:
        result = self._result(True, method, path, request)
        if not isinstance(result, dict):
            raise Unknown("OpenViking answered a write without its result", running=False)
        return result

    def stat(self, uri: str, seconds: float = 0) -> dict[str, Any]:
        return self.read(dict, "GET", "/fs/stat", params={"uri": uri}, seconds=seconds)

    def exists(self, uri: str, seconds: float = 0) -> bool:
        """Tell whether the URI exists and this caller may look there."""
        try:
            self.stat(uri, seconds)
        except (Missing, Rejected):
            return False
        except Forbidden:
            self.stat(ROOT, seconds)  # a wrong key fails again here
            return False
        except NotFound:
            self.read(dict, "GET", "/system/status", seconds=seconds)  # and a wrong address here
            return False
        return True

    def text(self, uri: str, kind: str = "read", seconds: float = 0) -> str:
        found = self.read(str, "GET", f"/content/{kind}", params={"uri": uri}, seconds=seconds)
        return storable(found)

    def grep(self, uri: str, pattern: str) -> list[dict[str, Any]]:
        try:
            found = self.read(dict, "POST", "/search/grep", json={"uri": uri, "pattern": pattern})
        except Missing:
            return []
        return records(found.get("matches"), "uri")

    def task(self, task_id: str) -> dict[str, Any] | None:
        """Fetch a task, or None if the server has dropped it, as it does a day after its end."""
        try:
            return self.read(dict, "GET", f"/tasks/{segment(task_id)}")
        except Missing:
            return None

    def quote(self, words: object) -> str:
        return as_detail(words, filter(None, [self._connection.api_key]))

    @contextmanager
    def for_the_model(self) -> Iterator[None]:
        """Raise a refusal as a `Mistake`, around requests that carry the model's arguments."""
        try:
            yield
        except (Missing, Forbidden, Rejected) as error:
            raise self.mistake(error) from None

    def mistake(self, error: ProviderError) -> Mistake:
        """Turn a refusal into a `Mistake`, unless wrong settings are its cause."""
        if not isinstance(error, Rejected):
            self.stat(ROOT)  # wrong settings fail again here
        return Mistake(str(error), detail=error_message(error) or error.detail or str(error))

    def close(self) -> None:
        self._api.close()

    def _result(self, writes: bool, method: str, path: str, request: dict[str, Any]) -> object:
        send = self._api.write if writes else self._api.read
        # As the agent's peer, a request would be refused the private one.
        headers = {} if self._names_private(request) else {"X-OpenViking-Actor-Peer": self.agent}
        if named := self._identity.in_headers:
            headers["X-OpenViking-Account"] = self._connection.account
            headers["X-OpenViking-User"] = self._connection.user
        try:
            reply = send(method, path, headers=headers, **request)
        except _NeedsIdentity:
            if named:
                raise
            self._identity.in_headers = True
            return self._result(writes, method, path, request)
        except Unavailable as error:
            silent = error.detail is None
            raise (silent and start_if_stopped(self._endpoint, self._files)) or error from None
        return reply.get("result") if isinstance(reply, dict) else None

    def _names_private(self, request: dict[str, Any]) -> bool:
        fields = {**request.get("params", {}), **request.get("json", {})}
        named = fields.get("uri") or fields.get("to") or fields.get("target_uri")
        if not named or not self.peer:
            return False
        private = str(self.places().private)
        return any(
            is_within(uri, private) for uri in ([named] if isinstance(named, str) else named)
        )


def records(found: object, key: str) -> list[dict[str, Any]]:
    """Return a reply's list of items with `key`. A malformed one must not pass for empty."""
    if isinstance(found, list) and all(
        isinstance(item, dict) and isinstance(item.get(key), str) for item in found
    ):
        return found
    raise Unavailable("OpenViking answered with a list that cannot be read")


def error_message(error: ProviderError) -> str | None:
    """Return the message in OpenViking's error envelope, if the error came from one."""
    found = _MESSAGE.search(error.detail or "")
    return found[1] if found else None


def _classify(failure: Failure) -> ProviderError | None:
    error = failure.body.get("error") if isinstance(failure.body, dict) else None
    if not isinstance(error, dict):
        return None
    code, message, detail = error.get("code"), str(error.get("message")), failure.detail
    said = f"OpenViking answered {failure.status}"
    if message.startswith("Trusted mode requests must include"):
        return _NeedsIdentity(f"{said}; set OPENVIKING_ACCOUNT and OPENVIKING_USER", detail=detail)
    if message.startswith(("Upstream model", "Failed to generate embedding")):
        # The status is its model's, so a 401 says nothing about our key.
        return Unavailable(
            f"{said}, as a model of its own failed; check its ov.conf", detail=detail
        )
    if code == "NOT_FOUND" and message != "Not Found":  # the latter is for an unknown route
        return Missing(f"{said}; check OPENVIKING_ENDPOINT and OPENVIKING_USER", detail=detail)
    if code == "PERMISSION_DENIED":
        remedy = "OPENVIKING_API_KEY must be the key of a user with access, not the root key"
        return Forbidden(f"{said}; {remedy}", detail=detail)
    if code == "ALREADY_EXISTS":
        return Exists(said, detail=detail)
    return None


def start_if_stopped(endpoint: str, files: HomeFiles) -> ProviderError | None:
    """Start a stopped local server, and return the error to raise meanwhile; else None."""
    url = urlsplit(endpoint)
    host, port = url.hostname, url.port or 80
    if url.scheme != "http" or url.path or host not in ("localhost", "127.0.0.1", "::1"):
        return None
    if not is_stopped(host, port):
        return None
    path = files.env.get("PATH") or os.environ.get("PATH", os.defpath)
    program = shutil.which(_PROGRAM, path=f"{path}{os.pathsep}{Path(sys.executable).parent}")
    if program is None:
        return Unavailable(
            f"OpenViking cannot be reached at {host}:{port}, and {_PROGRAM} is not on PATH; "
            "start it, install it (uv tool install openviking), or check OPENVIKING_ENDPOINT"
        )
    # Its ov.conf may be named in the home's .env, and may refer to keys there.
    command = [program, "--host", host, "--port", str(port)]
    return Daemon(files.home, _PROGRAM).start(command, {**files.env, **Network.of(files).variables})
