"""Talks to Mem0's self-hosted server."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from memspool.providers.contract import Steps
from memspool.providers.http import READ_SECONDS, Failure, HttpApi, NotFound, segment
from memspool.providers.mem0.backend import (
    MARKER,
    QUERY_CHARS,
    Backend,
    Stored,
    ids_written,
    is_uuid,
    last_page,
    memories_read,
    memory_read,
    unspaced,
)
from memspool.providers.network import Network
from memspool.providers.outcomes import (
    Misconfigured,
    ProviderError,
    TooLarge,
    Unavailable,
    Unknown,
    only_reading,
)

# A token is at least a byte, and the smallest of the server's embedders takes 2,048 of them.
_BYTES_THAT_ALWAYS_FIT = 2000

_DOWN = (
    "provider_rate_limited",
    "provider_timeout",
    "provider_unavailable",
    "datastore_unavailable",
    "vector_store_unavailable",
)


class _Unexplained(Unknown):
    """The server failed for a reason it does not name. A malformed id is one such reason."""


class _BadRequest(Unknown):
    """The server's model or embedder refused a request, and the server does not say why."""


class _Null(Unknown):
    """The server answered `null`, which is how it says that no memory has an id."""


class Server(Backend):
    """The backend for a server of the user's own."""

    longest_list = 1000  # it has no pages, and refuses to list more

    def __init__(self, host: str, api_key: str | None, network: Network) -> None:
        self._api = HttpApi(
            "Mem0",
            host,
            {"X-API-Key": api_key} if api_key else {},
            url_setting="host in mem0.json or MEM0_HOST",
            key_setting="api_key in mem0.json or MEM0_API_KEY",
            network=network,
            classify=_classify,
        )

    def spelling_of(self, user_id: str) -> str | None:
        return user_id.strip() if len(user_id.split()) == 1 else None

    def add(self, body: dict[str, Any], steps: Steps, said_at: float) -> list[str]:
        body = body | {"agent_id": unspaced(body["agent_id"])}
        with _embedding("".join(message["content"] for message in body["messages"])):
            return ids_written(self._api.write("POST", "/memories", json=body))

    def marked(self, key: str, user: str, text: str) -> list[Stored]:
        # Only the filter matters, and a short query passes any size limit that the write met.
        query = text.strip()[:100] or key
        return self._search(query, {"user_id": user, MARKER: key}, 100, threshold=0)

    def search(self, query: str, user: str, top_k: int, rerank: bool = False) -> list[Stored]:
        if not (query := query.strip()[:QUERY_CHARS]):
            return []
        return self._search(query, {"user_id": user}, top_k)

    def get(self, memory_id: str, user: str) -> Stored | None:
        with only_reading():
            try:  # `read` would hide which kind of `Unknown` it met
                reply = self._api.write("GET", _path(memory_id), seconds=READ_SECONDS)
            except _Null:
                return None
            except _Unexplained:
                if is_uuid(memory_id):
                    raise
                return None
        return memory_read(reply)

    def page(self, user: str, number: int, size: int) -> tuple[list[Stored], bool]:
        listed = self._list(user, min(number * size + 1, self.longest_list))
        return last_page(listed, number, size)

    def current(self, user: str, limit: int) -> list[Stored]:
        return self._list(user, min(limit, self.longest_list))

    def update(self, memory_id: str, text: str, user: str) -> bool:
        with _embedding(text):
            return self._change("PUT", memory_id, user, json={"text": text})

    def delete(self, memory_id: str, user: str) -> bool:
        return self._change("DELETE", memory_id, user)

    def close(self) -> None:
        self._api.close()

    def _search(self, query: str, filters: dict[str, str], top_k: int, **more: Any) -> list[Stored]:
        body = {"query": query, "filters": filters, "top_k": top_k, **more}
        return memories_read(self._api.read("POST", "/search", json=body))

    def _list(self, user: str, top_k: int) -> list[Stored]:
        query = {"user_id": user, "top_k": top_k}
        return memories_read(self._api.read("GET", "/memories", params=query))

    def _change(self, method: str, memory_id: str, user: str, **request: Any) -> bool:
        try:
            self._api.write(method, _path(memory_id), **request)
        except NotFound:
            self._list(user, 1)  # a wrong URL is 404 too, and fails again here
            return False
        except _Unexplained:
            if is_uuid(memory_id):
                raise
            return False
        return True


def _path(memory_id: str) -> str:
    return f"/memories/{segment(memory_id)}"


@contextmanager
def _embedding(text: str) -> Iterator[None]:
    """Take a refusal of text that may be too long as a reason to send it in smaller parts."""
    try:
        yield
    except _BadRequest as error:
        if len(text.encode()) <= _BYTES_THAT_ALWAYS_FIT:
            raise
        problem = "Mem0's model or embedder refused a text that may be too long for it"
        raise TooLarge(problem, detail=error.detail) from None


def _classify(failure: Failure) -> ProviderError | None:
    """Sort the faults of the server's model and store, which all come as 502 with a code."""
    if (failure.status, failure.detail.strip()) == (200, "null"):
        return _Null("Mem0 answered 200 with null")
    code = failure.body.get("code") if isinstance(failure.body, dict) else None
    if failure.status != 502 or code is None:
        return None
    if code == "provider_auth_failed":
        return Misconfigured(
            "Mem0's language model refuses its key; fix that key on the Mem0 server",
            detail=failure.detail,
        )
    if code in _DOWN:
        return Unavailable(f"Mem0 answered 502 ({code})", detail=failure.detail)
    # A bad request to its model can be this payload or the server's set-up: only others can tell.
    kinds = {"unknown": _Unexplained, "provider_bad_request": _BadRequest}
    kind = kinds.get(str(code), Unknown)
    return kind("Mem0 answered 502", detail=failure.detail, running=False)
