"""`viking_read` and `viking_browse`."""

import re
from typing import Any

from memspool.providers.openviking import tools
from memspool.providers.openviking.server import Mistake, Server, records

_CHARS = {"abstract": 1200, "overview": 4000, "full": 8000}
_CHARS_AMONG_SEVERAL = 2500
_MOST_ENTRIES = 50
_SUMMARY_FILE = re.compile(r"(?<=/)\.(?:abstract|overview)\.md$")


def read(server: Server, call: tools.Read) -> dict[str, Any]:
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
    uri = locate(server, call.path)
    with server.for_the_model():
        if call.action == "stat":
            return server.stat(uri)
        route = "/fs/tree" if call.action == "tree" else "/fs/ls"
        query = {"uri": uri, "node_limit": _MOST_ENTRIES + 1}
        found = records(server.read(list, "GET", route, params=query), "uri")
    entries = [
        {
            "name": entry.get("rel_path") or entry["uri"].rpartition("/")[2],
            "uri": entry["uri"],
            "type": "dir" if entry.get("isDir") else "file",
            "abstract": entry.get("abstract", ""),
        }
        for entry in found[:_MOST_ENTRIES]
    ]
    return {"path": uri, "entries": entries, "truncated": len(found) > _MOST_ENTRIES}


def locate(server: Server, uri: str) -> str:
    """A URI without the user's name means their own place, unless Hermes misfiled things there."""
    in_full = server.places().in_full(uri)
    misfiled = uri != in_full and uri.startswith("viking://user/peers") and server.exists(uri)
    return uri if misfiled else in_full


def _read_one(server: Server, uri: str, level: str, most: int) -> dict[str, Any]:
    place = locate(server, _SUMMARY_FILE.sub("", uri))
    with server.for_the_model():
        # Only a directory has summaries. Asked for a file's, the server gives its directory's.
        summary = "abstract" if level == "abstract" else "overview"
        text = server.text(place, summary if server.stat(place).get("isDir") else "read")
    return {"uri": uri, "level": level, "content": text[:most], "truncated": len(text) > most}
