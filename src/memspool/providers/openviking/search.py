"""Searches, for recall and for `viking_search`. Both take in the memories that Hermes misfiled."""

import time
from dataclasses import dataclass
from typing import Any

from memspool.events import Origin
from memspool.providers.contract import Memory
from memspool.providers.openviking import tools, uris
from memspool.providers.openviking.api import Missing, Server, records
from memspool.providers.openviking.settings import RecallSettings
from memspool.providers.openviking.uris import ROOT, session_name
from memspool.providers.outcomes import Rejected, Unavailable
from memspool.text.safe import storable
from memspool.text.terms import fold

_KINDS = {"memories": "memory", "resources": "resource", "skills": "skill"}
_FILE = 2  # levels 0 and 1 are summaries of directories
_QUERY_CHARS = 4000
_SHORTEST_QUERY = 5  # bytes, as two Chinese characters can be a question
_ABSTRACT_CHARS = 1200
_LEAST_SECONDS = 0.25


@dataclass(frozen=True)
class _Hit:
    uri: str
    kind: str
    is_file: bool
    score: float
    abstract: str
    misfiled: bool
    """The server took it for a document, so its abstract is a model's summary and not the fact."""


def search(server: Server, call: tools.Search, origin: Origin) -> dict[str, Any]:
    """Return the answer of `viking_search`."""
    places, limit = server.places(), min(call.limit, tools.MOST_RESULTS)
    body: dict[str, Any] = {"query": call.query[:_QUERY_CHARS], "limit": limit}
    scope = call.scope and places.in_full(call.scope)
    session = session_name(origin.session_id, server.peer)
    deep = {"session_id": session} if call.mode == "deep" else {}
    with server.for_the_model():
        hits = _visible_hits(server, body | deep, scope)
    # A search of the whole server has taken in the misfiled memories already.
    if (scope or server.peer) and uris.is_within(places.memories, scope or ROOT):
        hits += _misfiled(server, body, places.misfiled)
    elif scope and scope.startswith(f"{places.memories}/"):
        hits += _misfiled(server, body, scope.replace(places.memories, places.misfiled, 1))
    results = [
        {
            "uri": hit.uri,
            "type": hit.kind,
            "score": round(hit.score, 3),
            "abstract": (_whole(server, hit) if hit.misfiled else hit.abstract)[:_ABSTRACT_CHARS],
        }
        for hit in _best_first(hits)[:limit]
    ]
    return {"results": results, "total": len(results)}


def recall(server: Server, settings: RecallSettings, query: str, origin: Origin) -> list[Memory]:
    """Return the best memories for a message, within the limits of time and length."""
    if len(query.strip().encode()) < _SHORTEST_QUERY:
        return []
    deadline = time.monotonic() + settings.timeout_seconds

    def seconds() -> float:
        left = min(settings.request_timeout_seconds, deadline - time.monotonic())
        return max(left, _LEAST_SECONDS)

    places = server.places(seconds())
    limit = int(settings.limit)
    body = {"query": query[:_QUERY_CHARS], "limit": max(4 * limit, 20), "score_threshold": 0}
    hits = _misfiled(server, body, places.misfiled, seconds())
    body["context_type"] = ["memory", "resource"] if settings.resources else "memory"
    session = session_name(origin.session_id, server.peer)
    try:
        hits += _visible_hits(server, {**body, "session_id": session}, None, seconds())
    except (Unavailable, Rejected, Missing):  # it needs the server's model; a plain search does not
        hits += _visible_hits(server, body, None, seconds())

    memories: dict[str, Memory] = {}
    reads = 0 if settings.prefer_abstract else settings.full_read_limit
    room = int(settings.max_injected_chars)
    for hit in _best_first(hits):
        if len(memories) == limit or hit.score < settings.score_threshold:
            break
        # A directory's summary may still tell of a memory that is gone.
        if not hit.is_file:
            continue
        text = hit.abstract
        if (hit.misfiled or reads > 0 or not text) and time.monotonic() < deadline:
            text, reads = _whole(server, hit, seconds()), reads - 1
        if text and (hit.kind != "memory" or len(text) > room):
            text = _with_pointer(text, hit.uri, room)
        if text and fold(text) not in memories:
            memories[fold(text)] = Memory(text, hit.uri)
            room -= len(text)
    return list(memories.values())


def _visible_hits(
    server: Server, body: dict[str, Any], scope: str | None, seconds: float = 0
) -> list[_Hit]:
    """Search what the caller may see within `scope`: the shared places, and their private one."""
    places = server.places()
    if scope and uris.is_hidden(places, scope):
        return []
    roots = uris.visible_roots(places, scope)
    target: str | list[str] | None = scope
    if scope and (counterpart := uris.private_counterpart(places, scope)):
        target = [scope, counterpart]
    elif places.private in roots:
        target = roots
    hits = _ask(server, body | ({"target_uri": target} if target else {}), seconds)
    # A server without keys searches everything, so others' hits may have crowded out the caller's.
    if roots and target != roots and any(uris.is_hidden(places, hit.uri) for hit in hits):
        hits += _ask(server, body | {"target_uri": roots}, seconds)
    return [
        hit
        for hit in hits
        if not uris.is_hidden(places, hit.uri) and not uris.is_above_private(hit.uri)
    ]


def _misfiled(server: Server, body: dict[str, Any], uri: str, seconds: float = 0) -> list[_Hit]:
    if not server.exists(uri, seconds):
        return []
    return [hit for hit in _ask(server, {**body, "target_uri": uri}, seconds) if hit.is_file]


def _ask(server: Server, body: dict[str, Any], seconds: float = 0) -> list[_Hit]:
    path = "/search/search" if "session_id" in body else "/search/find"
    found = server.read(dict, "POST", path, json=body, seconds=seconds)
    if "memories" not in found:
        raise Unavailable("OpenViking answered a search with something other than hits")
    misfiled = f"{server.places().misfiled}/"
    hits = []
    for group, kind in _KINDS.items():
        for item in records(found.get(group, []), "uri"):
            uri, is_file = storable(str(item["uri"])), item.get("level", _FILE) == _FILE
            is_misfiled = is_file and uri.startswith(misfiled)
            abstract = storable(str(item.get("abstract") or "")).strip()
            score = float(item.get("score") or 0)
            hits.append(
                _Hit(uri, "memory" if is_misfiled else kind, is_file, score, abstract, is_misfiled)
            )
    return hits


def _best_first(hits: list[_Hit]) -> list[_Hit]:
    best = {hit.uri: hit for hit in sorted(hits, key=lambda hit: hit.score)}
    return sorted(best.values(), key=lambda hit: -hit.score)


def _whole(server: Server, hit: _Hit, seconds: float = 0) -> str:
    try:
        return server.text(hit.uri, seconds=seconds).strip()
    except Missing:  # deleted since it was found
        return ""


def _with_pointer(text: str, uri: str, room: int) -> str:
    pointer = f" (more at {uri})"
    return text[: room - len(pointer)] + pointer if room > len(pointer) else ""
