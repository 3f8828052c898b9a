"""Reads a profile's proxies and trusted certificates, from `.env` over the environment."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from memspool.config.files import expand_user
from memspool.config.sources import HomeFiles

if TYPE_CHECKING:
    from memspool.providers.transport import DeadlineClient

CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE")
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_LOOPBACK = "localhost,127.0.0.1,::1"


@dataclass(frozen=True)
class Network:
    """The proxies and certificates through which a profile reaches its provider."""

    variables: Mapping[str, str] = field(repr=False)
    """The variables for proxies and certificates. Put them over a child process's environment."""

    @classmethod
    def of(cls, files: HomeFiles) -> "Network":
        """Read the home's settings. Loopback addresses never go through a proxy."""
        found: dict[str, str] = {}
        for source in (os.environ, files.env):
            for name in (*_PROXY_VARIABLES, *map(str.lower, _PROXY_VARIABLES)):
                if name in source:  # as in other programs, the lower-case name wins
                    found[name.upper()] = source[name].strip()
        ours = any(map(files.env.get, CERTIFICATE_VARIABLES))
        for name in CERTIFICATE_VARIABLES:
            if path := (files.env if ours else os.environ).get(name, "").strip():
                found[name] = str(files.home / expand_user(path, name))
        if found.keys() & _PROXY_VARIABLES and found.get("NO_PROXY") != "*":
            found["NO_PROXY"] = ",".join(filter(None, (found.get("NO_PROXY"), _LOOPBACK)))
        lower = {name.lower(): found[name] for name in _PROXY_VARIABLES if name in found}
        return cls(found | lower)

    def client(self, seconds: float) -> "DeadlineClient":
        """Make an HTTP client for this network, whose requests end within `seconds` from now."""
        from memspool.providers.transport import DeadlineClient  # agents need not load httpx

        return DeadlineClient(self.variables, seconds)
