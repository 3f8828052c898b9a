"""Decides who may see Flower: anyone on this machine, or else whoever has the password."""

import base64
import hmac
import ipaddress
from collections.abc import Mapping
from urllib.parse import urlsplit

from pydantic import Field

from memspool.config.profile import Profile
from memspool.config.sources import Model, environment, parse
from memspool.errors import SettingsError

_USER = "memspool"
_PREFIX = "MEMSPOOL_FLOWER_"

Refusal = tuple[int, str]


class Access(Model):
    """Flower's access settings."""

    password: str | None = Field(None, repr=False)

    @classmethod
    def load(cls, profile: Profile, address: str) -> "Access":
        """Read the password, which is required unless `address` is a loopback address."""
        access = parse(cls, profile.files.dotenv(_PREFIX), environment(_PREFIX))
        if access.password is None and not _is_loopback(address):
            raise SettingsError(
                f"Flower listens on {address!r} only with a password; set {_PREFIX}PASSWORD in "
                f"the environment or in {profile.home / '.env'}"
            )
        return access

    def refusal(self, headers: Mapping[str, str]) -> Refusal | None:
        """Return the status and reason with which to refuse a request, or None to allow it."""
        if self.password is None:
            # A web page can point a name of its own at 127.0.0.1, and then read what is there.
            if _is_loopback(_host(headers.get("Host", "localhost"))):
                return None
            return 403, f"Open Flower as localhost or 127.0.0.1, or set {_PREFIX}PASSWORD."
        scheme, _, given = headers.get("Authorization", "").partition(" ")
        wanted = base64.b64encode(f"{_USER}:{self.password}".encode(errors="surrogateescape"))
        if scheme.lower() == "basic" and hmac.compare_digest(given.strip().encode(), wanted):
            return None
        return 401, f"Sign in as {_USER}, with the password in {_PREFIX}PASSWORD."


def _host(header: str) -> str:
    try:
        return urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
