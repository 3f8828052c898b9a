"""Turns a job into a document. A job gives the same text on every attempt."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

from memspool.providers.contract import Job
from memspool.providers.parts import Said

MARKER = "memspool_id"
"""The metadata field that holds the id which Memspool gave the document."""
JOB = "memspool_key"
"""And the one that holds its job's key, which the parts of a long text share."""
ENTRY = "explicit_memory"
CONVERSATION = "full_session"

_as_json = partial(json.dumps, ensure_ascii=False)
_SOURCE = {"sm_source": "hermes"}  # Supermemory's app sorts documents into spaces by this
_ADDRESS = re.compile(r"\S*(://|\w\.\w)\S*")
_TYPES = {
    "preference": re.compile(r"\b(prefer\w*|(dis)?likes?|loves?|hates?|wants?|favou?rite)\b", re.I),
    "decision": re.compile(r"\b(decid\w+|decision|chose|agreed|will use|going with)\b", re.I),
    "fact": re.compile(r"\b(am|is|are|was|were|has|have)\b", re.I),
}


def id_for(container: str, key: str) -> str:
    """Return a document's id. It names the container, to be found after settings change."""
    return f"memspool-{container}-{key.replace('.', '_')}"


def container_of(id: str) -> str:
    return id.split("-")[1]


def is_note(metadata: Mapping[str, Any]) -> bool:
    """Tell whether the store tool or the mirror wrote this, be it Memspool's or Hermes's."""
    return _SOURCE.items() <= metadata.items() and metadata.get("type") != CONVERSATION


def conversation(job: Job[Any], id: str, said: Sequence[Said]) -> dict[str, Any]:
    """Build the document for some turns."""
    author = job.origin.author
    names = {"user": f"user ({author})"} if author else {}
    content = "\n\n".join(f"{names.get(each.role, each.role)}: {each.text}" for each in said)
    metadata = {
        "type": CONVERSATION,
        "partial": True,
        "session_id": job.origin.session_id,
        "message_count": len(said),
        "author": author,
    }
    return _document(job, id, content, metadata)


def note(job: Job[Any], id: str, text: str, metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Build the document for a stored note or a memory file's entry."""
    if len(text.split(maxsplit=1)) == 1 and _ADDRESS.match(text.strip()[:2000]):
        text = f"Note: {text}"  # the service would fetch a bare address, and store the page
    return _document(job, id, text, metadata)


def type_of(text: str) -> str:
    return next((name for name, words in _TYPES.items() if words.search(text)), "other")


def _document(job: Job[Any], id: str, content: str, metadata: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: _flat(value) for name, value in metadata.items() if value is not None}
    return {
        "id": id,
        "content": content,
        "date": datetime.fromtimestamp(job.created_at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "metadata": {**given, **_SOURCE, MARKER: id, JOB: job.key},
    }


def _flat(value: object) -> object:
    """Convert a value to what metadata takes: a scalar, or a list of strings."""
    if isinstance(value, list):
        return [item if isinstance(item, str) else _as_json(item) for item in value]
    return _as_json(value) if isinstance(value, dict) else value
