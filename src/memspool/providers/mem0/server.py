"""The wire contract of Mem0's self-hosted server."""

from typing import Any

from memspool.providers.contract import Steps
from memspool.providers.http import Failure, HttpApi, NotFound, segment
from memspool.providers.mem0.backend import (
    MARKER,
    QUERY_CHARS,
    Backend,
    Stored,
    ids_written,
    is_uuid,
    last_page,
    memories_read,
)
from memspool.providers.outcomes import Misconfigured, ProviderError, Unavailable, Unknown

_DOWN = (
    "provider_rate_limited",
    "provider_timeout",
    "provider_unavailable",
    "datastore_unavailable",
    "vector_store_unavailable",
)


class _Unexplained(Unknown):
    """The server failed for a reason it does not name. A malformed id is one such reason."""


class Server(Backend):
    longest_list = 1000  # it has no pages, and refuses to list more

    def __init__(self, host: str, api_key: str | None) -> None:
        self._api = HttpApi(
            "Mem0",
            host,
            {"X-API-Key": api_key} if api_key else {},
            url_setting="host in mem0.json or MEM0_HOST",
            key_setting="api_key in mem0.json or MEM0_API_KEY",
            classify=_classify,
        )

    def add(self, body: dict[str, Any], steps: Steps) -> list[str]:
        return ids_written(self._api.write("POST", "/memories", json=body))

    def marked(self, key: str, user: str, text: str) -> list[Stored]:
        # Only the filter matters, and a short query passes any size limit that the write met.
        query = text.strip()[:100] or key
        return self._search(query, {"user_id": user, MARKER: key}, 100, threshold=0)

    def search(self, query: str, user: str, top_k: int, rerank: bool = False) -> list[Stored]:
        return self._search(query[:QUERY_CHARS], {"user_id": user}, top_k)

    def page(self, user: str, number: int, size: int) -> tuple[list[Stored], bool]:
        listed = self._list(user, min(number * size + 1, self.longest_list))
        return last_page(listed, number, size)

    def update(self, memory_id: str, text: str, user: str) -> bool:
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
            self._api.write(method, f"/memories/{segment(memory_id)}", **request)
        except NotFound:
            self._list(user, 1)  # a wrong URL is 404 too, and fails again here
            return False
        except _Unexplained:
            if is_uuid(memory_id):
                raise
            return False
        return True


def _classify(failure: Failure) -> ProviderError | None:
    """The server reports every fault of its model or its store as 502, with a code."""
    code = failure.body.get("code") if isinstance(failure.body, dict) else None
    if failure.status != 502 or code is None:
        return None
    if code == "provider_auth_failed":
        return Misconfigured(
            "Mem0's language model refuses its key; mend that key on the Mem0 server",
            detail=failure.detail,
        )
    if code in _DOWN:
        return Unavailable(f"Mem0 answered 502 ({code})", detail=failure.detail)
    # A bad request to its model can be this payload or the server's set-up: only others can tell.
    kind = _Unexplained if code == "unknown" else Unknown
    return kind("Mem0 answered 502", detail=failure.detail, running=False)
