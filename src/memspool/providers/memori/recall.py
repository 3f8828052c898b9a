"""Reads from Memori, for recall and for the tools."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from memspool.events import Origin, ToolUse
from memspool.providers.contract import Memory, Notes
from memspool.providers.http import NotFound
from memspool.providers.memori import tools
from memspool.providers.memori.api import Cloud, Place, is_private, places_of
from memspool.providers.memori.settings import MemoriSettings
from memspool.providers.outcomes import Rejected, Unavailable
from memspool.providers.tools import Tool
from memspool.text.safe import storable
from memspool.text.terms import query_terms, terms

_QUERY_BYTES = 2000  # it goes in the URL, where each byte may take three
_FRESH_SECONDS = 600
_MOST_RECALLED = 10
_RECALL = "agent/recall"
_READS: dict[str, tuple[Tool[Any], str]] = {
    tools.RECALL.name: (tools.RECALL, _RECALL),
    tools.SUMMARY.name: (tools.SUMMARY, "agent/recall/summary"),
    tools.COMPACTION.name: (tools.COMPACTION, "agent/compaction"),
}
_LISTS = ("facts", "results", "memories", "data")  # the vendor's clients expect any of these
_MALFORMED = "Memori answered a read with something other than results"
_UNKNOWN = "Memori knows no such project or session."


class Reader:
    """Answers the read tools, and ranks Memori's memories for recall."""

    def __init__(self, settings: MemoriSettings, cloud: Cloud) -> None:
        self._settings = settings
        self._cloud = cloud

    def tool(self, use: ToolUse, origin: Origin) -> dict[str, Any]:
        if use.name == tools.QUOTA.name:
            return self._get("sdk/quota")
        tool, route = _READS[use.name]
        given = tool.parse(use.arguments).parameters()
        if any(is_private(given.get(name, "")) for name in ("project_id", "session_id")):
            return {"error": _UNKNOWN}
        places = places_of(self._settings, origin, given.get("project_id"))
        try:
            replies = [reply for place in places if (reply := self._look_up(route, place, given))]
        except Rejected as error:
            return {"error": f"{error}: {error.detail}"}
        if not replies:
            return {"error": _UNKNOWN}
        if tool is tools.RECALL and all(reply.keys() & _LISTS for reply in replies):
            items = [item for reply in replies for item in _items(reply)]
            order = best_first(scores(given["query"], _texts(items)))
            return replies[0] | {_list_name(replies[0]): [items[position] for position in order]}
        own, *shared = replies
        return own | {"shared": shared[0]} if shared else own

    def recall(self, query: str, origin: Origin, notes: Notes) -> list[Memory]:
        """Rank the place's list here. Each fetch of it spends quota, so it is kept for a while."""
        first = notes.count(f"recalls:{(origin.user, origin.session_id)}") == 1
        texts = []
        for place in places_of(self._settings, origin):
            kept = None if first else notes.cached(_note_name(place))
            if not kept or not 0 <= time.time() - kept["at"] < _FRESH_SECONDS:
                kept = notes.refresh(_note_name(place), partial(self.fetch_list, place))
            texts += kept["texts"]
        scored = scores(query, texts)
        best = best_first(scored)[:_MOST_RECALLED]
        return [Memory(texts[position]) for position in best if scored[position]]

    def fetch_list(self, place: Place) -> dict[str, Any]:
        """Fetch a place's memories without a query, so that they serve for any message."""
        reply = self._look_up(_RECALL, place, {})
        texts = _texts(_items(reply)) if reply else []
        return {"at": time.time(), "texts": list(map(storable, texts))}

    def _look_up(self, route: str, place: Place, given: dict[str, Any]) -> dict[str, Any] | None:
        """Fetch a route for a place. Return None if Memori does not know what was named."""
        query = given | {"project_id": place.project}
        if "session_id" in given:
            query["session_id"] = place.session(given["session_id"])
        if "query" in given:
            query["query"] = _shortened(given["query"])
        if route == _RECALL:
            query["entity_id"] = place.entity
        try:
            return self._get(route, params=query)
        except NotFound:
            if not place.private:  # the shared place is asked next
                self._get("sdk/quota")  # a wrong URL is 404 too, and fails again here
            return None

    def _get(self, route: str, **request: Any) -> dict[str, Any]:
        reply = self._cloud.hosts.api.read("GET", route, seconds=30, **request)
        if not reply or not isinstance(reply, dict):
            raise Unavailable(_MALFORMED)
        return reply


def drop_list(notes: Notes, place: Place) -> None:
    """Make the next recall fetch the place's memories again."""
    notes.refresh(_note_name(place), lambda: None)


def _note_name(place: Place) -> str:
    return f"list:{(place.entity, place.project)}"


def _list_name(reply: dict[str, Any]) -> str:
    names = [name for name in _LISTS if isinstance(reply.get(name), list)]
    if not names:
        raise Unavailable(_MALFORMED)
    return next((name for name in names if reply[name]), names[0])


def _items(reply: dict[str, Any]) -> list[Any]:
    return list(reply[_list_name(reply)])


def _texts(items: list[Any]) -> list[str]:
    texts: list[Any] = [item.get("content") if isinstance(item, dict) else item for item in items]
    if not all(isinstance(text, str) for text in texts):
        raise Unavailable(_MALFORMED)
    return texts


def _shortened(query: str) -> str:
    """Cut a long query down to its start and its end."""
    data, half = query.encode(), _QUERY_BYTES // 2
    if len(data) <= _QUERY_BYTES:
        return query
    return f"{data[:half].decode(errors='ignore')} {data[-half:].decode(errors='ignore')}"


def scores(query: str, texts: Sequence[str]) -> list[float]:
    """Score each text by the query's terms in it, rare ones most. Zero means that it has none."""
    wanted = set(query_terms(query))
    shared = [wanted.intersection(terms(text)) for text in texts]
    frequency = Counter(term for found in shared for term in found)
    return [math.fsum(math.log1p(len(texts) / frequency[t]) for t in found) for found in shared]


def best_first(scored: Sequence[float]) -> list[int]:
    """Order the positions by score. Equal ones keep Memori's order."""
    return sorted(range(len(scored)), key=lambda position: -scored[position])
