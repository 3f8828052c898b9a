"""The lines of an export, which `docs/export.md` describes.

Every later release reads this version. A change that this reader would misread takes a new one.
"""

import json
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, FiniteFloat, TypeAdapter, ValidationError

from memspool.errors import InvalidInput
from memspool.events import (
    Kind,
    Mirror,
    Origin,
    Payload,
    PreCompress,
    Sent,
    SessionEnd,
    ToolUse,
    Turn,
)
from memspool.journal.queue.jobs import State
from memspool.text.safe import storable

FORMAT = "memspool-export"
VERSION = 2

_PAYLOADS = {cls.kind: cls for cls in (Turn, SessionEnd, PreCompress, Mirror, ToolUse)}
_JSON_COLUMNS = ("retracts", "steps", "result")

Count = Annotated[int, Field(ge=0, lt=2**62)]


class Session(BaseModel):
    """A conversation of one user."""

    type: Literal["session"] = "session"
    origin: Origin
    provider: str
    turns: Count = 0
    uncommitted: Count = 0
    ended: bool = False
    context_after: str | None = None


class Transcript(BaseModel):
    """A run of the digests of a session's messages."""

    type: Literal["transcript"] = "transcript"
    session: str
    start: Count
    digests: list[Annotated[str, Field(pattern=r"^\w+$")]]


class Try(BaseModel):
    """One attempt at a job."""

    number: Count
    finished_at: FiniteFloat
    outcome: str
    error: str | None = None
    detail: str | None = None


class Job(BaseModel):
    """An event's delivery to one provider."""

    provider: str
    stream: str
    position: Count
    state: State
    in_doubt: bool = False
    batch: str | None = None
    retracts: dict[Literal["text", "ref"], str | None] | None = None
    attempts: Count = 0
    failures: Count = 0
    strikes: Count = 0
    failed_at: FiniteFloat | None = None
    error: str | None = None
    steps: dict[str, Any] | None = None
    ref: str | None = None
    result: Any = None
    finished_at: FiniteFloat | None = None
    tries: list[Try] = []

    @classmethod
    def from_columns(cls, columns: dict[str, Any]) -> "Job":
        """Build a job from its row in the journal."""
        loaded = {name: json.loads(columns[name] or "null") for name in _JSON_COLUMNS}
        return cls.model_validate(columns | loaded)

    def columns(self) -> dict[str, Any]:
        """Return the job as the journal stores it."""
        columns = {**vars(self), "state": self.state.value}
        dumped = {n: json.dumps(columns[n]) for n in _JSON_COLUMNS if columns[n] is not None}
        return columns | dumped


class Event(BaseModel):
    """A turn or another write, with its jobs."""

    type: Literal["event"] = "event"
    uid: str
    kind: Kind
    at: Annotated[float, Field(gt=-1e10, lt=1e11)]
    origin: Origin
    payload: dict[str, Any]
    key: str | None = None
    subject: str | None = None
    undone: str | None = None
    indexed: bool = False
    indexed_for: str | None = None
    excerpts: list[str] = []
    current: bool = False
    jobs: list[Job] = []

    def content(self) -> Payload:
        """Return the payload as the class that its kind has."""
        payload: Payload = _adapter(self.kind).validate_python(self.payload)
        return payload


class Receipt(BaseModel):
    """What a provider was sent of pruned history, so that it can still be forgotten there."""

    type: Literal["receipt"] = "receipt"
    provider: str
    stream: str
    origin: Origin
    writes: list[Sent]


class Tombstone(BaseModel):
    """A digest of something forgotten or pruned."""

    type: Literal["tombstone"] = "tombstone"
    mark: str
    up_to: FiniteFloat


class IdClaim(BaseModel):
    """The platform that keeps a gateway user's id unqualified."""

    type: Literal["id_claim"] = "id_claim"
    digest: str
    platform: str


class End(BaseModel):
    """The last line, which counts the others."""

    type: Literal["end"] = "end"
    records: Count


Record = Session | Transcript | Event | Receipt | Tombstone | IdClaim | End

_RECORD: TypeAdapter[Record] = TypeAdapter(Annotated[Record, Field(discriminator="type")])


def is_header(value: object) -> bool:
    """Say whether a value is the first line of an export."""
    return isinstance(value, dict) and str(value.get("format")).strip().lower() == FORMAT


def check_version(header: dict[str, Any]) -> None:
    """Raise unless this release can read the export that has this header."""
    try:
        version = float(header["version"])
    except (KeyError, TypeError, ValueError):
        raise InvalidInput("this export's first line has no version") from None
    if not version <= VERSION:
        raise InvalidInput(
            f"this export has format version {version:g}, written by a newer version of Memspool "
            f"than this one, which reads up to {VERSION}; upgrade Memspool. Nothing was imported"
        )


def dump(record: Record) -> bytes:
    """Encode a record as one line."""
    fields = record.model_dump(exclude_defaults=True)
    text = json.dumps({"type": record.type, **fields}, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace") + b"\n"


def load(value: object) -> Record:
    """Validate a decoded line. The error names the field, and never its value."""
    try:
        record = _RECORD.validate_python(_storable(value))
        if isinstance(record, Event) and record.kind not in _PAYLOADS:
            raise InvalidInput("not a record of an export (kind)")
        if isinstance(record, Event) and record.content() == Turn(()):
            raise InvalidInput("not a record of an export (messages: there are none)")
    except ValidationError as error:
        first = error.errors()[0]
        field = next(
            (str(part) for part in reversed(first["loc"]) if isinstance(part, str)), "type"
        )
        raise InvalidInput(f"not a record of an export ({field[:40]}: {first['type']})") from None
    except RecursionError:
        raise InvalidInput("nested too deep") from None
    return record


@cache
def _adapter(kind: Kind) -> TypeAdapter[Any]:
    return TypeAdapter(_PAYLOADS[kind])


def _storable(value: Any) -> Any:
    if isinstance(value, dict):
        return {storable(key): _storable(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_storable, value))
    return storable(value) if isinstance(value, str) else value
