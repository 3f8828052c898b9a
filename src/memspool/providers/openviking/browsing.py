"""Carries out `viking_read` and `viking_browse`."""

import re
from typing import Any

from memspool.providers.openviking import tools, uris
from memspool.providers.openviking.api import Mistake, Server, records

_CHARS = {"abstract": 1200, "overview": 4000, "full": 8000}
_CHARS_AMONG_SEVERAL = 2500
_MOST_ENTRIES = 50
_MOST_FILTERED = 1000
_SUMMARY_FILE = re.compile(r"(?<=/)\.(?:abstract|overview)\.md$")


def read(server: Server, call: tools.Read) -> dict[str, Any]:
    """Return the text or the summary of each URI asked for."""
    most = _CHARS[call.level]
    if not call.uris:
        return _read_one(server, call.wanted[0], call.level, most)
    chosen = call.wanted[: tools.MOST_READ]
    if len(chosen) > 1 and call.level == "full":
        most = _CHARS_AMONG_SEVERAL
    results = []
    for uri in chosen:
        try:
            results.append(_read_one(server, uri, call.level, most))
        except Mistake as mistake:
            results.append({"uri": uri, "error": mistake.detail})
    return {"level": call.level, "results": results, "truncated": len(call.wanted) > len(chosen)}


def browse(server: Server, call: tools.Browse) -> dict[str, Any]:
    """List a directory or its tree, or describe one entry."""
    uri = locate(server, call.path)
    with server.for_the_model():
        if call.action == "stat":
            return server.stat(uri)
        route = "/fs/tree" if call.action == "tree" else "/fs/ls"
        found, cut = _visible_entries(server, route, uri)
    entries = [
        {
            "name": entry.get("rel_path") or entry["uri"].rpartition("/")[2],
            "uri": entry["uri"],
            "type": "dir" if entry.get("isDir") else "file",
            "abstract": "" if uris.is_above_private(entry["uri"]) else entry.get("abstract", ""),
        }
        for entry in found[:_MOST_ENTRIES]
    ]
    return {"path": uri, "entries": entries, "truncated": cut or len(found) > _MOST_ENTRIES}


def locate(server: Server, uri: str) -> str:
    """Resolve a URI. One without a user means the caller's, unless Hermes misfiled things there.

    Another user's private URI gets the answer that the server gives for a missing file.
    """
    in_full = server.places().in_full(uri)
    if uris.is_hidden(server.places(), uri):
        raise Mistake("the URI is another user's", detail=f"File not found: {in_full}")
    misfiled = uri != in_full and uri.startswith("viking://user/peers") and server.exists(uri)
    return uri if misfiled else in_full


def _visible_entries(server: Server, route: str, uri: str) -> tuple[list[dict[str, Any]], bool]:
    """List a directory, with the caller's private entries first, and say if the server cut it."""
    places = server.places()
    limit = _MOST_FILTERED if uris.is_above_private(uri) else _MOST_ENTRIES + 1

    def listed(directory: str) -> list[dict[str, Any]]:
        query = {"uri": directory, "node_limit": limit}
        return records(server.read(list, "GET", route, params=query), "uri")

    own, private = [], places.private
    if (counterpart := uris.private_counterpart(places, uri)) and server.exists(counterpart):
        own = listed(counterpart)
    elif private and uris.is_within(private.rpartition("/")[0], uri) and server.exists(private):
        own = [{"uri": private, "isDir": True}]  # a server with keys leaves it out
    found = listed(uri) if not own or server.exists(uri) else []
    visible = {e["uri"]: e for e in (*own, *found) if not uris.is_hidden(places, e["uri"])}
    return list(visible.values()), len(found) == limit


def _read_one(server: Server, uri: str, level: str, most: int) -> dict[str, Any]:
    place = locate(server, _SUMMARY_FILE.sub("", uri))
    if uris.is_above_private(place):
        advice = f"{place} may hold several users' files, so it has no summary. Use viking_browse."
        raise Mistake("the directory's summary may be private", detail=advice)
    with server.for_the_model():
        # Only a directory has summaries. Asked for a file's, the server gives its directory's.
        summary = "abstract" if level == "abstract" else "overview"
        text = server.text(place, summary if server.stat(place).get("isDir") else "read")
    return {"uri": uri, "level": level, "content": text[:most], "truncated": len(text) > most}
