"""Talks to Mem0's hosted platform, which queues a turn and names an event to poll."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from memspool.providers.contract import Steps
from memspool.providers.http import HttpApi, NotFound, segment
from memspool.providers.listing import read_pages
from memspool.providers.mem0.backend import (
    MARKER,
    QUERY_CHARS,
    Backend,
    Stored,
    ids_written,
    is_uuid,
    memories_read,
    memory_read,
    results_in,
)
from memspool.providers.mem0.settings import Mem0Settings
from memspool.providers.network import Network
from memspool.providers.outcomes import Misconfigured, Unavailable, Unfinished, Unknown, as_detail

_LONGEST_PAUSE = 15
_MOST_POLLS = 250  # about an hour
_POLLS_TO_APPEAR = 5
_LARGEST_PAGE = 200


class Platform(Backend):
    """The backend for the hosted platform."""

    merges_same_text = True

    def __init__(self, settings: Mem0Settings, network: Network) -> None:
        if not (api_key := settings.api_key):
            raise Misconfigured(
                "Mem0's platform needs a key; set MEM0_API_KEY in .env, "
                "or choose another mode with `memspool setup mem0`"
            )
        self._key = api_key
        self._agent = settings.agent_id
        self._api = HttpApi(
            "Mem0",
            settings.platform_url,
            {"Authorization": f"Token {api_key}"},
            url_setting="platform_url in mem0.json or MEM0_PLATFORM_URL",
            key_setting="api_key in mem0.json or MEM0_API_KEY",
            network=network,
        )

    def add(self, body: dict[str, Any], steps: Steps, said_at: float) -> list[str]:
        body = body | {"timestamp": int(said_at)}
        reply = self._api.write("POST", "/v3/memories/add/", json=body)
        fields = reply if isinstance(reply, dict) else {}
        if fields.get("status") == "FAILED":
            raise self._failure(fields)
        finished = "results" in fields and fields.get("status") not in ("PENDING", "RUNNING")
        if finished:
            return ids_written(reply)
        if not isinstance(fields.get("event_id"), str):  # it may be in the queue all the same
            raise Unknown("Mem0 answered a write with neither results nor an event")
        event = {"id": str(fields["event_id"]), "polls": 0}
        steps.record(_step(body["metadata"][MARKER]), event)
        raise Unfinished(1)

    def resume(self, key: str, steps: Steps) -> list[str] | None:
        if not (event := steps.get(_step(key))):
            return None
        polls = event["polls"] + 1
        fields = self._event(event["id"])
        if fields and fields["status"] == "SUCCEEDED":
            return [memory.id for memory in results_in(fields) or ()]
        if fields and fields["status"] == "FAILED":
            error = self._failure(fields)
        elif polls < (_MOST_POLLS if fields else _POLLS_TO_APPEAR):
            steps.record(_step(key), {**event, "polls": polls})
            raise Unfinished(min(polls + 1, _LONGEST_PAUSE))
        else:
            error = Unknown(f"Mem0 accepted a write, and {'never ended' if fields else 'lost'} it")
        steps.record(_step(key), None)
        raise error

    def is_running(self, key: str, steps: Mapping[str, Any]) -> bool:
        event = steps.get(_step(key))
        fields = self._event(event["id"]) if event else None
        return fields is not None and fields["status"] not in ("SUCCEEDED", "FAILED")

    def marked(self, key: str, user: str, text: str) -> list[Stored]:
        # A fact from the assistant's words has the agent's id, and not the user's.
        owners = {"OR": [{"user_id": user}, {"agent_id": self._agent}]}
        filters = {"AND": [owners, {"metadata": {MARKER: key}}]}
        return memories_read(self._list(filters, 1, _LARGEST_PAGE, include_merged=True))

    def search(self, query: str, user: str, top_k: int, rerank: bool = False) -> list[Stored]:
        return self._search(query, user, top_k=top_k, rerank=rerank, latest_only=True)

    def search_all(self, query: str, user: str, top_k: int) -> list[Stored]:
        return self._search(query, user, top_k=top_k, rerank=False, include_merged=True)

    def get(self, memory_id: str, user: str) -> Stored | None:
        if is_uuid(memory_id):
            with self._ignoring_absence(user):
                return memory_read(self._api.read("GET", f"/v1/memories/{segment(memory_id)}/"))
        return None

    def page(self, user: str, number: int, size: int) -> tuple[list[Stored], bool]:
        return self._page(user, number, size)

    def current(self, user: str, limit: int) -> list[Stored]:
        return read_pages(partial(self._page, user, latest_only=True), limit, _LARGEST_PAGE)

    def update(self, memory_id: str, text: str, user: str) -> bool:
        return self._change("PUT", memory_id, user, json={"text": text})

    def delete(self, memory_id: str, user: str) -> bool:
        return self._change("DELETE", memory_id, user)

    def close(self) -> None:
        self._api.close()

    def _event(self, event_id: str) -> dict[str, Any] | None:
        try:
            reply = self._api.read("GET", f"/v1/event/{segment(event_id)}/")
        except NotFound:
            return None
        if not isinstance(reply, dict) or not isinstance(reply.get("status"), str):
            raise Unavailable("Mem0 answered a poll with something other than an event")
        return reply

    def _failure(self, event: dict[str, Any]) -> Unknown:
        """Describe a failed event. Mem0 or this text may be at fault, and some facts may remain."""
        detail = as_detail(event.get("error") or event.get("message") or "", [self._key])
        return Unknown("Mem0 failed to process a write", detail=detail, running=False)

    def _search(self, query: str, user: str, **options: Any) -> list[Stored]:
        if not (query := query.strip()[:QUERY_CHARS]):
            return []
        body = {"query": query, "filters": {"user_id": user}, **options}
        return memories_read(self._api.read("POST", "/v3/memories/search/", json=body))

    def _page(
        self, user: str, number: int, size: int, **options: bool
    ) -> tuple[list[Stored], bool]:
        reply: Any = {"results": []}
        with self._ignoring_absence(user):
            reply = self._list({"user_id": user}, number, size, **options)
        return memories_read(reply), bool(reply.get("next"))

    def _list(self, filters: dict[str, Any], page: int, size: int, **options: bool) -> Any:
        query, body = {"page": page, "page_size": size}, {"filters": filters, **options}
        return self._api.read("POST", "/v3/memories/", params=query, json=body)

    def _change(self, method: str, memory_id: str, user: str, **request: Any) -> bool:
        if is_uuid(memory_id):
            with self._ignoring_absence(user):
                self._api.write(method, f"/v1/memories/{segment(memory_id)}/", **request)
                return True
        return False

    @contextmanager
    def _ignoring_absence(self, user: str) -> Iterator[None]:
        try:
            yield
        except NotFound:
            self._list({"user_id": user}, 1, 1)  # a wrong URL is 404 too, and fails again here


def _step(key: str) -> str:
    return f"event of {key}"
