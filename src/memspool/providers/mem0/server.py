"""The wire contract of Mem0's self-hosted server."""

import uuid
from dataclasses import dataclass
from typing import Any

from memspool.providers.http import Failure, HttpApi, NotFound, segment
from memspool.providers.outcomes import Misconfigured, ProviderError, Unavailable, Unknown
from memspool.text.safe import storable

LONGEST_LIST = 1000  # the server has no pages, and refuses to list more
_QUERY_CHARS = 2000
_DOWN = (
    "provider_rate_limited",
    "provider_timeout",
    "provider_unavailable",
    "datastore_unavailable",
    "vector_store_unavailable",
)


@dataclass(frozen=True)
class Stored:
    id: str
    text: str
    score: float | None
    metadata: dict[str, Any]


class _Unexplained(Unknown):
    """The server failed for a reason it does not name. A malformed id is one such reason."""


class Server:
    def __init__(self, host: str, api_key: str | None) -> None:
        self._api = HttpApi(
            "Mem0",
            host,
            {"X-API-Key": api_key} if api_key else {},
            url_setting="host in mem0.json or MEM0_HOST",
            key_setting="api_key in mem0.json or MEM0_API_KEY",
            classify=_classify,
        )

    def add(self, body: dict[str, Any]) -> list[str]:
        found = _results(self._api.write("POST", "/memories", json=body))
        if found is None:
            raise Unknown("Mem0 answered a write with something other than results", running=False)
        return [memory.id for memory in found]

    def search(self, query: str, filters: dict[str, str], top_k: int, **more: Any) -> list[Stored]:
        body = {"query": query[:_QUERY_CHARS], "filters": filters, "top_k": top_k, **more}
        return self._read("POST", "/search", json=body)

    def listing(self, user_id: str, top_k: int) -> list[Stored]:
        return self._read("GET", "/memories", params={"user_id": user_id, "top_k": top_k})

    def update(self, memory_id: str, text: str, user_id: str) -> bool:
        return self._change("PUT", memory_id, user_id, json={"text": text})

    def delete(self, memory_id: str, user_id: str) -> bool:
        return self._change("DELETE", memory_id, user_id)

    def close(self) -> None:
        self._api.close()

    def _change(self, method: str, memory_id: str, user_id: str, **request: Any) -> bool:
        """False if there is no such memory."""
        try:
            self._api.write(method, f"/memories/{segment(memory_id)}", **request)
        except NotFound:
            self.listing(user_id, 1)  # a wrong URL is 404 too, and fails again here
            return False
        except _Unexplained:
            if _is_uuid(memory_id):
                raise
            return False
        return True

    def _read(self, method: str, path: str, **request: Any) -> list[Stored]:
        found = _results(self._api.read(method, path, **request))
        if found is None:
            raise Unavailable("Mem0 answered a read with something other than results")
        return found


def _results(reply: object) -> list[Stored] | None:
    results = reply.get("results") if isinstance(reply, dict) else None
    if not isinstance(results, list) or not all(isinstance(r, dict) and "id" in r for r in results):
        return None
    return [
        Stored(
            str(item["id"]),
            storable(str(item.get("memory") or "")),
            item.get("score"),
            item["metadata"] if isinstance(item.get("metadata"), dict) else {},
        )
        for item in results
    ]


def _is_uuid(value: str) -> bool:
    try:
        uuid.UUID(value)
    except ValueError:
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
