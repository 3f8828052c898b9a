"""Writes and deletes memory files. A file is named after its job, so a resend changes nothing."""

from contextlib import suppress
from typing import Any

from memspool.providers.contract import Job
from memspool.providers.openviking.api import Exists, Missing, Server
from memspool.providers.openviking.uris import is_from_hermes
from memspool.providers.outcomes import Unavailable
from memspool.providers.parts import Said, send_in_parts

# What `viking_read` shows of a file, and about what common embedders take in.
PART_CHARS = 8000
OF_TARGET = {"user": "preferences", "memory": "patterns"}


def store(server: Server, job: Job[Any], directory: str, text: str) -> list[str]:
    """Store a text, wait until it can be found, and return the URI of each part."""

    def send(key: str, part: list[Said]) -> list[str]:
        uri = server.places().memory(directory, key)
        content = "".join(said.text for said in part)
        body = {"uri": uri, "content": content, "mode": "create", "wait": True}
        try:
            reply = server.write("POST", "/content/write", json=body)
        except Exists:  # older servers do not overwrite
            return [uri]
        if reply.get("vector_status") == "failed":
            raise Unavailable(
                "OpenViking could not index a memory; check the embedding model in its ov.conf",
                detail=server.quote(reply.get("queue_status")),
            )
        return [uri]

    return send_in_parts(job, [Said("user", text)], PART_CHARS, send)


def delete(server: Server, uri: str) -> None:
    with suppress(Missing):
        server.write("DELETE", "/fs", params={"uri": uri, "recursive": False})


def mirrored_by_hermes(server: Server, directory: str, text: str) -> list[str]:
    """Find, by its exact text, the files in which Hermes's own adapter put this entry."""
    places, text = server.places(), text.strip()
    if not text:
        return []
    # Any other character stands as a dot, which no dialect of pattern can misread.
    pattern = "".join(c if c.isalnum() else "." for c in text.splitlines()[0][:200])
    roots = [f"{root}/{directory}" for root in (places.memories, places.misfiled)]
    found = {m["uri"] for root in filter(server.exists, roots) for m in server.grep(root, pattern)}
    return [
        uri for uri in sorted(filter(is_from_hermes, found)) if server.text(uri).strip() == text
    ]
