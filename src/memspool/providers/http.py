"""Sends JSON over HTTP for adapters, and sorts every failure into an outcome."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import httpx

from memspool.providers.network import Network
from memspool.providers.outcomes import (
    Misconfigured,
    ProviderError,
    Rejected,
    TooLarge,
    Unavailable,
    Unknown,
    as_detail,
    only_reading,
    seconds_to_wait,
)
from memspool.providers.transport import DeadlineClient, proxy_variable

READ_SECONDS = 20.0
WRITE_SECONDS = 120.0
_LARGEST_REPLY = 32 * 1024 * 1024
_NEVER_SENT = (
    httpx.ConnectError,
    httpx.ConnectTimeout,
    httpx.PoolTimeout,
    httpx.ProxyError,
)


class NotFound(Misconfigured):
    """A 404, which means a wrong URL unless the adapter knows that a memory is missing."""


@dataclass(frozen=True)
class Failure:
    """A reply that is not a success with JSON, for an adapter's `classify` to look at."""

    status: int
    body: Any
    detail: str


def segment(value: str) -> str:
    """Quote `value` as one segment of a path, whatever it holds."""
    return quote(value, safe="").replace(".", "%2E")


class HttpApi:
    """A provider's JSON API. It follows no redirect, which could carry the key to another host."""

    def __init__(
        self,
        name: str,
        base_url: str,
        key_headers: Mapping[str, str],
        *,
        url_setting: str,
        key_setting: str,
        network: Network,
        headers: Mapping[str, str] | None = None,
        classify: Callable[[Failure], ProviderError | None] = lambda _: None,
    ) -> None:
        self._name = name
        self._url_setting = url_setting
        self._key_setting = key_setting
        self._classify = classify
        values = tuple(key_headers.values())
        self._keys = (*values, *(v.partition(" ")[2] for v in values if " " in v.strip()))
        if not all(key.isascii() and key.isprintable() for key in self._keys):
            raise Misconfigured(
                f"{name}'s key holds a character that no key has; check {key_setting}"
            )
        for header, value in (headers or {}).items():
            if not value.isprintable():
                raise Misconfigured(f"the setting for {name}'s {header} holds a control character")
        try:
            url = httpx.URL(base_url)
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.scheme not in ("http", "https") or not url.host:
            raise Misconfigured(f"{name}'s address is not an http(s) URL; check {url_setting}")
        sent = httpx.Headers({**(headers or {}), **key_headers}, encoding="utf-8")
        self._url, self._headers = url, sent
        self._network = network
        self._idle: list[DeadlineClient] = []

    def read(self, method: str, path: str, *, seconds: float = 0, **request: Any) -> Any:
        """Send a request that changes nothing, and return its JSON. It never raises `Unknown`."""
        with only_reading():
            return self._send(method, path, seconds or READ_SECONDS, request)

    def write(self, method: str, path: str, *, seconds: float = 0, **request: Any) -> Any:
        """Send a request that changes something, and return its JSON. A lost reply is `Unknown`."""
        return self._send(method, path, seconds or WRITE_SECONDS, request)

    def close(self) -> None:
        """Close the idle connections."""
        while self._idle:
            self._idle.pop().close()

    @contextmanager
    def _client(self, seconds: float) -> Iterator[httpx.Client]:
        """Lend each call its own client, as a shared one keeps polling its sockets under a lock."""
        try:
            client = self._idle.pop()
        except IndexError:
            client = self._network.client(seconds)
            client.base_url = self._url
            client.headers.encoding = self._headers.encoding
            client.headers.update(self._headers)
        client.allow(seconds)
        try:
            yield client
        finally:
            self._idle.append(client)

    def _send(self, method: str, path: str, seconds: float, request: dict[str, Any]) -> Any:
        content = bytearray()
        try:
            with (
                self._client(seconds) as client,
                client.stream(method, path, **request) as response,
            ):
                for chunk in response.iter_bytes():
                    content += chunk
                    if len(content) > _LARGEST_REPLY:
                        raise Unknown(f"{self._name}'s reply did not come to an end")
        except _NEVER_SENT as error:
            proxy = proxy_variable(self._network.variables, self._url)
            way = f" through the proxy in {proxy}" if proxy else ""
            raise Unavailable(
                f"{self._name} cannot be reached at {self._url.netloc.decode()}{way} "
                f"({str(error) or 'timed out'}); start it, or check {self._url_setting}"
            ) from None
        except httpx.RequestError as error:
            raise Unknown(f"{self._name}'s reply was lost ({type(error).__name__})") from None
        try:
            body = json.loads(content)
        except (ValueError, RecursionError):
            body = None
        if response.is_success and (body is not None or response.status_code == 204):
            return body
        detail = as_detail(content.decode(errors="replace"), self._keys)
        failure = Failure(response.status_code, body, detail)
        raise self._classify(failure) or self._outcome(failure, response.headers)

    def _outcome(self, failure: Failure, headers: httpx.Headers) -> ProviderError:
        status, detail = failure.status, failure.detail
        said = f"{self._name} answered {status}"
        if status < 300:  # a server that queues its work may have only just begun
            return Unknown(f"{said} without JSON", detail=detail)
        if status == 407:
            proxy = proxy_variable(self._network.variables, self._url) or "its address"
            return Misconfigured(f"the proxy before {self._name} answered 407; check {proxy}")
        if status in (401, 402, 403):
            return Misconfigured(f"{said}; check {self._key_setting}", detail=detail)
        if status < 400 or status in (404, 405, 410, 501):
            kind = NotFound if status == 404 else Misconfigured
            return kind(f"{said}; check {self._url_setting}", detail=detail)
        if status in (408, 409, 423, 425, 429, 503, 507):
            wait = seconds_to_wait(headers.get("retry-after", ""))
            return Unavailable(said, detail=detail, retry_after=wait)
        if status == 413:
            return TooLarge(said, detail=detail)
        if status < 500:
            return Rejected(said, detail=detail)
        # A 500 is the server's last word. A gateway's error leaves the server behind it running.
        return Unknown(said, detail=detail, running=status != 500)
