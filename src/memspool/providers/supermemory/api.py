"""The wire contract of Supermemory's API v5. What Hermes calls a container is a namespace there."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from memspool.events import Origin
from memspool.providers.digests import digest
from memspool.providers.http import Failure, HttpApi, NotFound, segment
from memspool.providers.listing import epoch_seconds, read_pages
from memspool.providers.network import Network
from memspool.providers.outcomes import Misconfigured, ProviderError, Unavailable, Unknown
from memspool.providers.supermemory.documents import MARKER, is_note
from memspool.providers.supermemory.settings import FILE, PREFIX, SupermemorySettings
from memspool.text.safe import storable

_URL_SETTING = f"base_url in {FILE} or {PREFIX}BASE_URL"
_KEY_SETTING = f"{PREFIX}API_KEY in .env"
_QUERY_CHARS = 2000
_PAGE = 100
_MOST_PAGES = 100
_KEPT_OF_NAME = 60  # of the 100 characters that a name may have


class Forbidden(Misconfigured):
    """The key is good, but not for this container."""


@dataclass(frozen=True)
class Hit:
    id: str
    text: str
    similarity: float | None = None
    passage: bool = False
    """A piece of a document, as against a memory that was drawn from one."""
    note: str | None = None
    """The id of the note that it comes from."""
    updated_at: float | None = None


@dataclass(frozen=True)
class Document:
    id: str
    status: str
    content: str
    metadata: dict[str, Any]


def connect(settings: SupermemorySettings, network: Network) -> HttpApi:
    """Return a client for the API, or raise if there is no key."""
    if not settings.api_key:
        raise Misconfigured(
            f"Supermemory needs a key; set {_KEY_SETTING}, or run `memspool setup supermemory`"
        )
    return HttpApi(
        "Supermemory",
        settings.base_url,
        {"Authorization": f"Bearer {settings.api_key}"},
        url_setting=_URL_SETTING,
        key_setting=_KEY_SETTING,
        network=network,
        headers={"x-sm-source": "hermes"},
        classify=_classify,
    )


class Container:
    """Makes requests about one container's documents and memories."""

    def __init__(self, api: HttpApi, name: str, seconds: float) -> None:
        self.name = name
        self._api = api
        self._path = f"/ns/{name}"
        self._seconds = seconds

    def add(self, body: dict[str, Any]) -> str:
        """Add a document, and return its status."""
        reply = self._api.write("POST", f"{self._path}/document", json=body)
        if not _object(reply).get("id"):
            raise Unknown("Supermemory answered a write without an id", running=False)
        return str(reply.get("status"))

    def document(self, id: str) -> Document | None:
        """Fetch a document, or None. A wrong URL gives None too, and shows in the next request."""
        try:
            reply = self._api.read("GET", f"{self._path}/document/{segment(id)}")
        except NotFound:
            return None
        if not _object(_object(reply).get("system")).get("status"):
            raise Unavailable("Supermemory answered with something other than a document")
        return _document({"id": id, **reply})

    def documents(self, **metadata: str) -> Iterator[Document]:
        """Yield the documents that have this metadata."""
        equal = [{"field": k, "operator": "eq", "value": v} for k, v in metadata.items()]
        body = {"filter": {"operator": "and", "operands": equal}, "include": {"content": True}}
        for page in range(1, _MOST_PAGES + 1):
            query = {"page": page, "limit": _PAGE}
            reply = self._api.read("POST", f"{self._path}/list/documents", params=query, json=body)
            found = [_document(item) for item in _items(_object(reply).get("documents"))]
            yield from (each for each in found if metadata.items() <= each.metadata.items())
            if not found or page == _object(reply.get("pagination")).get("totalPages"):
                return

    def memories(self, limit: int) -> list[Hit]:
        """List the newest memories, less those that a later version has replaced."""

        def page(number: int, size: int) -> tuple[list[Hit], bool]:
            query = {"page": number, "limit": size, "sort": "updatedAt", "order": "desc"}
            path = f"{self._path}/list/memories"
            reply = _object(self._api.read("POST", path, params=query, json={}))
            items = _items(reply.get("memories"))
            more = bool(items) and number != _object(reply.get("pagination")).get("totalPages")
            return _hits([item for item in items if item.get("isLatest", True)]), more

        return read_pages(page, limit, _PAGE)

    def delete(self, ids: Sequence[str]) -> None:
        """Delete documents with their memories. One that is gone already is no error."""
        for start in range(0, len(ids), _PAGE):
            refused = self._remove("document", ids[start : start + _PAGE])
            if any(self.document(id) for id in refused):
                raise Unavailable("Supermemory has not deleted a document; it may be busy with it")

    def forget(self, memory: str) -> bool:
        """Delete a memory. Return False if there is no such memory."""
        return not self._remove("memories", [memory])

    def search(self, query: str, mode: str, limit: int, **more: float) -> list[Hit]:
        body = {
            "query": query[:_QUERY_CHARS],
            "searchMode": "chunks" if mode == "documents" else mode,
            "limit": limit,
            "include": {"documents": True},
            **more,
        }
        reply = self._api.read("POST", f"{self._path}/search", seconds=self._seconds, json=body)
        return _hits(_object(reply).get("results"))

    def profile(self) -> tuple[list[Hit], list[Hit]]:
        """Fetch the user's profile: the lasting memories, and the recent ones."""
        reply = self._api.read("POST", f"{self._path}/profile", seconds=self._seconds, json={})
        profile = _object(_object(reply).get("profile"))
        return _hits(profile.get("static")), _hits(profile.get("dynamic"))

    def _remove(self, route: str, ids: Sequence[str]) -> list[str]:
        """Delete these ids on a route, and return those that were not removed."""
        reply = _object(self._api.write("DELETE", f"{self._path}/{route}", json={"ids": ids}))
        if not isinstance(reply.get("errors"), list):
            raise Unknown("Supermemory answered a removal with something else", running=False)
        return [str(item["id"]) for item in _items(reply["errors"])]


def _classify(failure: Failure) -> ProviderError | None:
    said, detail = f"Supermemory answered {failure.status}", failure.detail
    if failure.status == 402:
        return Misconfigured(f"{said}: the credits are used up; add some", detail=detail)
    if failure.status == 403:
        remedy = (
            f"the key may not use this container; check {_KEY_SETTING}. "
            "Each named user has containers of their own, unless isolate_users is false"
        )
        return Forbidden(f"{said}: {remedy}", detail=detail)
    if failure.status == 404:
        remedy = f"check {_URL_SETTING}. A server of your own must be 0.0.9 or later, for API v5"
        return NotFound(f"{said}; {remedy}", detail=detail)
    return None


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _items(value: object) -> list[dict[str, Any]]:
    if not isinstance(value, list) or not all(_object(item).get("id") for item in value):
        raise Unavailable("Supermemory answered with something other than results")
    return value


def _document(item: dict[str, Any]) -> Document:
    status = str(_object(item.get("system")).get("status"))
    content = str(item.get("content") or "")
    return Document(str(item["id"]), status, content, _object(item.get("metadata")))


def _hits(value: object) -> list[Hit]:
    return [hit for hit in map(_hit, _items(value)) if hit.text]


def _hit(item: dict[str, Any]) -> Hit:
    source = _object(_object(item.get("included")).get("document"))
    metadata = _object(source.get("metadata") or item.get("metadata"))
    note = (metadata.get(MARKER) or source.get("id")) if is_note(metadata) else None
    similarity = item.get("similarity")
    return Hit(
        storable(str(item["id"])),
        storable(str(item.get("memory") or item.get("chunk") or "")).strip(),
        similarity if isinstance(similarity, int | float) and 0 <= similarity <= 1 else None,
        passage=not item.get("memory"),
        note=storable(str(note)) if note else None,
        updated_at=epoch_seconds(_object(item.get("system")).get("updatedAt")),
    )


def private_name(shared: str, origin: Origin) -> str:
    """Name the user's own container. No setting or argument can, as `as_tag` never gives `__`."""
    return f"{shared[:_KEPT_OF_NAME]}__{digest(shared, origin.user)}"


def names_for(shared: str, origin: Origin) -> list[str]:
    """List the containers that an origin reads. It writes to the first."""
    return [private_name(shared, origin), shared] if origin.isolated else [shared]


def search(
    containers: Sequence[Container], query: str, mode: str, limit: int, **more: float
) -> list[Hit]:
    """Search each container, and keep the most similar hits of all."""
    hits = [hit for each in containers for hit in each.search(query, mode, limit, **more)]
    if len(containers) == 1:
        return hits
    return sorted(hits, key=lambda hit: -(hit.similarity or 0))[:limit]
