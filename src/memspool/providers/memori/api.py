"""Reaches Memori's two hosts, by way of the vendor's SDK.

Beside the user's key, each request carries one of the vendor's own, which only its SDK has. So the
SDK gives each host's address and headers. Its transport is left out: that repeats a POST after a
5xx, follows redirects, and cannot say whether a request was ever sent.
"""

import importlib
import importlib.util
import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from memspool.config.installation import extra_command
from memspool.errors import describe
from memspool.events import Origin
from memspool.providers.digests import digest
from memspool.providers.http import Failure, HttpApi
from memspool.providers.memori.settings import USUAL_PROJECT, MemoriSettings, where
from memspool.providers.network import Network
from memspool.providers.outcomes import Misconfigured, ProviderError, Unavailable, Unknown

_PRIVATE = "memspool-user-"


class Conflict(Unavailable):
    """Memori answered 409."""


class EmptyReply(Unknown):
    """A 200 came with an empty body, which a proxy may have sent in the server's place."""


class _Accepted(Unknown):
    """A 201 or 202 came with an empty body."""


@dataclass(frozen=True)
class Hosts:
    api: HttpApi
    collector: HttpApi
    sdk_version: str


class Cloud:
    """Holds the two hosts. The SDK takes seconds to import, so that waits for the first call."""

    def __init__(self, settings: MemoriSettings, network: Network) -> None:
        for field, what in (("api_key", "a key"), ("entity_id", "an entity id")):
            if not getattr(settings, field):
                raise Misconfigured(
                    f"Memori needs {what}; set {where(field)}, or run `memspool setup memori`"
                )
        importlib.invalidate_caches()  # it may have been installed since the last look
        if importlib.util.find_spec("memori") is None:
            raise Misconfigured(f"Memori needs the vendor's SDK; run `{extra_command('memori')}`")
        self._settings = settings
        self._network = network
        self._lock = threading.Lock()
        self._hosts: Hosts | None = None

    @property
    def hosts(self) -> Hosts:
        with self._lock:
            self._hosts = self._hosts or _hosts(self._settings, self._network)
            return self._hosts

    def close(self) -> None:
        if self._hosts:
            self._hosts.api.close()
            self._hosts.collector.close()


def post(host: HttpApi, route: str, body: dict[str, Any]) -> Any:
    """Post a write and return any reply, whose form the vendor does not document."""
    with suppress(_Accepted):
        return host.write("POST", route, json=body)
    return None


def _hosts(settings: MemoriSettings, network: Network) -> Hosts:
    try:
        sdk = importlib.import_module("memori.agent")
        config = sdk.Config()
        config.api_key = settings.api_key
        config.api_url_base = settings.api_url_base and settings.api_url_base.rstrip("/")
        agent = sdk.Agent(config)
        places = [
            (host.url(""), host.headers()) for host in (agent.default_api, agent.collector_api)
        ]
        version = config.version
    except Exception as error:  # noqa: BLE001 - another package's code
        reason = str(error) if isinstance(error, ImportError) else describe(error)
        remedy = f"run `{extra_command('memori')}`"
        raise Misconfigured(f"Memori's SDK cannot be used ({reason}); {remedy}") from None
    api, collector = (
        HttpApi(
            name,
            url,
            headers,
            url_setting=where("api_url_base"),
            key_setting=where("api_key"),
            network=network,
            classify=_classify,
        )
        for name, (url, headers) in zip(("Memori", "Memori's collector"), places, strict=True)
    )
    return Hosts(api, collector, version)


def _classify(failure: Failure) -> ProviderError | None:
    if failure.status < 300 and not failure.detail:
        kind = EmptyReply if failure.status == 200 else _Accepted
        return kind(f"Memori answered {failure.status} without JSON")
    if failure.status == 409:
        return Conflict("Memori answered 409", detail=failure.detail)
    if failure.status == 433:  # the vendor's own, and not as a rule the payload's fault
        cause = "a proxy that inspects TLS may be in the way"
        return Unavailable(f"Memori answered 433; {cause}", detail=failure.detail)
    return None


@dataclass(frozen=True)
class Place:
    """An entity and project. A private one shares neither, as summaries go by project alone."""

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
    """Tell whether this project or session id is of the kind that private places have."""
    return _PRIVATE in name.casefold()
