"""Wraps a write with what it takes to apply it later, and stores the two as JSON.

The inbox and the spool both keep this format. Give a new field a default.
"""

import json
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from memspool.errors import InvalidInput, JournalTooNew
from memspool.ingest.writes import BY_NAME, Limits, Write
from memspool.journal.queue.streams import StreamPolicy

_FORMAT = 1


@dataclass(frozen=True)
class Envelope:
    """A write's id, and the profile, provider, time and settings with which it was accepted."""

    id: str
    profile: str
    provider: str
    style: StreamPolicy
    at: float
    limits: Limits | None = None
    """None in an earlier release's spool."""
    trace: str | None = None
    late: bool = False
    """It may reach the journal after a `forget` that came later, and must then stay out."""


def encode(envelope: Envelope, write: Write) -> str:
    """Return the JSON of a write."""
    kind = type(write)
    parts = _adapter(Envelope).dump_json(envelope), _adapter(kind).dump_json(write)
    template = b'{"format":%d,"kind":"%b","envelope":%b,"write":%b}'
    return (template % (_FORMAT, kind.__name__.encode(), *parts)).decode()


def decode(data: str | bytes) -> tuple[Envelope, Write]:
    """Read a write. Raise `InvalidInput` if it is damaged, or else `JournalTooNew`."""
    try:
        record = json.loads(data)
        if record["format"] > _FORMAT:
            raise JournalTooNew("a waiting write is from a newer version of Memspool; upgrade")
        write = _adapter(BY_NAME[record["kind"]]).validate_python(record["write"])
        return _adapter(Envelope).validate_python(record["envelope"]), write
    except (ValueError, KeyError, TypeError):  # their messages may quote the text
        raise InvalidInput("it is damaged") from None


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
