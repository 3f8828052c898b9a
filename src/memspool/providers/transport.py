"""An httpx client that picks a proxy for each host, and ends every call at its deadline.

httpx's own time-outs start again with each byte, so a server that trickles its reply, or repeats
`102 Processing`, could keep a call open for ever.
"""

import ipaddress
import ssl
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import httpcore
import httpx

from memspool.providers.network import CERTIFICATE_VARIABLES
from memspool.providers.outcomes import Misconfigured

_CONNECT_SECONDS = 5.0
_WRITE_BYTES = 65536
_CERTIFICATE_FIX = "set SSL_CERT_FILE in the home's .env to a file with its authority's certificate"


class DeadlineClient(httpx.Client):
    """An HTTP client with a deadline. A wrong proxy or certificate raises `Misconfigured`."""

    def __init__(self, variables: Mapping[str, str], seconds: float) -> None:
        self._sockets = _DeadlineBackend()
        router = _Router(variables, self._sockets)
        super().__init__(transport=router, timeout=_CONNECT_SECONDS, trust_env=False)
        self.allow(seconds)

    def allow(self, seconds: float) -> None:
        """Set the deadline of the requests that follow."""
        self._sockets.deadline = time.monotonic() + seconds


def proxy_variable(variables: Mapping[str, str], url: httpx.URL) -> str | None:
    """Name the variable whose proxy serves this address. None means a direct connection."""
    name = next((n for n in (f"{url.scheme.upper()}_PROXY", "ALL_PROXY") if variables.get(n)), None)
    if name is None or url.host.rstrip(".").split(".")[-1] == "localhost":
        return None
    exempt = [each.strip().split("://")[-1] for each in variables.get("NO_PROXY", "").split(",")]
    names = {"no": ",".join(each.removeprefix("*.") for each in exempt)}
    if "*" in exempt or proxy_bypass_environment(url.netloc.decode(), names):
        return None
    return None if _is_exempt_address(url.host, exempt) else name


def _is_exempt_address(host: str, exempt: Iterable[str]) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    for each in exempt:
        with suppress(ValueError):  # a host's name
            if address in ipaddress.ip_network(each, strict=False):
                return True
    return address.is_loopback or address.is_unspecified


class _Router(httpx.BaseTransport):
    def __init__(self, variables: Mapping[str, str], sockets: httpcore.NetworkBackend) -> None:
        self._variables = variables
        self._sockets = sockets
        self._transports: dict[tuple[str, bytes], httpx.HTTPTransport] = {}

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        url = request.url
        if (key := (url.scheme, url.netloc)) not in self._transports:
            self._transports[key] = self._transport_to(url)
        try:
            return self._transports[key].handle_request(request)
        except httpx.ConnectError as error:
            if refusal := _certificate_error(error):
                raise Misconfigured(
                    f"the certificate of {url.netloc.decode()} is not trusted "
                    f"({refusal.verify_message.rstrip('.')}); renew it, or {_CERTIFICATE_FIX}"
                ) from None
            raise

    def close(self) -> None:
        for transport in self._transports.values():
            transport.close()

    def _transport_to(self, url: httpx.URL) -> httpx.HTTPTransport:
        name = proxy_variable(self._variables, url)
        proxy = self._variables[name] if name else ""
        secure = url.scheme == "https" or proxy.startswith("https:")
        trusted = _trusted(self._variables if secure else {})
        try:
            address = proxy if "://" in proxy else f"http://{proxy}"
            own_tls = trusted if proxy.startswith("https:") else None
            route = httpx.Proxy(address, ssl_context=own_tls) if proxy else None
            transport = httpx.HTTPTransport(verify=trusted, proxy=route)
        except (ValueError, httpx.InvalidURL):
            raise Misconfigured(
                f"{name} is not an http, https or socks5 URL; change it, or add the provider's "
                "host to NO_PROXY"
            ) from None
        except ImportError:
            raise Misconfigured(f"{name} names a SOCKS proxy; install httpx[socks]") from None
        transport._pool._network_backend = self._sockets  # httpx has no argument for it
        return transport


def _certificate_error(error: BaseException | None) -> ssl.SSLCertVerificationError | None:
    if error is None or isinstance(error, ssl.SSLCertVerificationError):
        return error
    return _certificate_error(error.__cause__ or error.__context__)


def _trusted(variables: Mapping[str, str]) -> ssl.SSLContext:
    places = []
    for name in CERTIFICATE_VARIABLES:
        if name in variables:
            try:
                places.append((name, variables[name], Path(variables[name]).stat().st_mtime_ns))
            except OSError as error:
                if name != "SSL_CERT_FILE":
                    continue  # as in OpenSSL; a certificate that needed them is then not trusted
                raise Misconfigured(
                    f"the certificates at {variables[name]} cannot be read ({error.strerror}); "
                    f"check {name}"
                ) from None
    return _load_certificates(tuple(places))


@lru_cache(maxsize=16)  # reading them costs more than many requests do
def _load_certificates(places: tuple[tuple[str, str, int], ...]) -> ssl.SSLContext:
    """Load the authorities. As in OpenSSL, the `SSL_CERT_` variables replace the usual ones."""
    replaced = any(name.startswith("SSL_CERT_") for name, _, _ in places)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if not replaced:
        context = httpx.create_ssl_context(trust_env=False)
        context.load_default_certs()  # the system's too, which later releases of Hermes trust
    for name, path, _ in places:
        try:
            context.load_verify_locations(*((None, path) if Path(path).is_dir() else (path,)))
        except OSError:
            raise Misconfigured(f"{path} holds no PEM certificate; check {name}") from None
    return context


class _DeadlineBackend(httpcore.SyncBackend):
    deadline = 0.0

    def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[Any] | None = None,
    ) -> httpcore.NetworkStream:
        seconds = self.left(httpcore.ConnectTimeout, timeout)
        stream = super().connect_tcp(host, port, seconds, local_address, socket_options)
        return _DeadlineStream(stream, self)

    def left(self, expired: type[Exception], most: float | None = None) -> float:
        """Return the seconds until the deadline, or raise if it has passed."""
        if (seconds := self.deadline - time.monotonic()) <= 0:
            raise expired
        return min(seconds, most or seconds)


class _DeadlineStream(httpcore.NetworkStream):
    """Reads and writes wait until the deadline, whatever time-out httpx passes."""

    def __init__(self, stream: httpcore.NetworkStream, backend: _DeadlineBackend) -> None:
        self._stream, self._left = stream, backend.left

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return self._stream.read(max_bytes, self._left(httpcore.ReadTimeout))

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        for start in range(0, len(buffer), _WRITE_BYTES):
            part = buffer[start : start + _WRITE_BYTES]
            self._stream.write(part, self._left(httpcore.WriteTimeout))

    def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> httpcore.NetworkStream:
        seconds = self._left(httpcore.ConnectTimeout, timeout)
        self._stream = self._stream.start_tls(ssl_context, server_hostname, seconds)
        return self

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info)

    def close(self) -> None:
        self._stream.close()
