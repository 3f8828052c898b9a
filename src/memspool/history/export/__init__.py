"""Writes a profile's history as JSON Lines, from one snapshot. `records.py` has the format."""

import fcntl
import glob
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO, BinaryIO

from memspool.config.profile import state_dir
from memspool.errors import InvalidInput, JournalError, MemspoolError
from memspool.events import Kind
from memspool.history.deleted_sessions import erase_deleted
from memspool.history.export import records, snapshot
from memspool.history.export.snapshot import Audience
from memspool.history.pacing import LOCK_TIMEOUT, Progress, unwatched
from memspool.ingest import arguments
from memspool.ingest.runtime import Runtime
from memspool.journal import open_journal
from memspool.results import ExportReport

_DRAFT = ".memspool-draft"
_OF_ANOTHER_KIND = re.compile(r"\.(db|sqlite3?|md|markdown)(-wal|-shm)?$")
_PACKED = (".gz", ".bz2", ".xz", ".zst", ".zip")


def export_history(
    runtime: Runtime,
    destination: str | os.PathLike[str] | BinaryIO,
    *,
    user_id: str | None = None,
    progress: Progress = unwatched,
) -> ExportReport:
    """Export to a binary file object, or to a path, which gets all of it or is left as it was.

    With `user_id`, the export has that user's history and nothing of anyone else's.
    """
    audience = Audience(arguments.user_id(user_id))
    if not runtime.outbox.forward():
        raise JournalError(
            f"nothing was exported, as spooled writes wait: {runtime.outbox.problem}"
        )
    runtime.catch_up()
    erase_deleted(runtime)
    if not isinstance(destination, str | os.PathLike):
        return _to_stream(runtime, destination, audience, progress)
    path = Path(destination).expanduser()
    try:
        if path.exists() and not path.is_file():  # a pipe or a device
            with path.open("wb") as file:
                return _to_stream(runtime, file, audience, progress)
        with _replacing(path, runtime.profile.files.outer) as draft:
            return _write(runtime, draft, audience, progress)
    except OSError as error:
        raise MemspoolError(f"{path} cannot be written: {error.strerror}") from None


def _to_stream(
    runtime: Runtime, stream: BinaryIO, audience: Audience, progress: Progress
) -> ExportReport:
    """Export by way of a nameless file, so that a slow reader does not hold the snapshot open."""
    with tempfile.TemporaryFile() as draft:
        counts = _write(runtime, draft, audience, progress)
        draft.seek(0)
        shutil.copyfileobj(draft, stream)
    stream.flush()
    return counts


@contextmanager
def _replacing(path: Path, home: Path) -> Iterator[IO[bytes]]:
    """Put a file in its place whole or not at all, and never where it would do harm."""
    place = path.resolve()
    if cause := _objection(place, home):
        raise InvalidInput(f"{path} {cause}")
    _drop_abandoned(place)
    descriptor, draft = tempfile.mkstemp(_DRAFT, f"{place.name}.", place.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield file
            file.flush()
            os.fsync(descriptor)
            Path(draft).replace(place)
    finally:
        Path(draft).unlink(missing_ok=True)


def _objection(path: Path, home: Path) -> str | None:
    """Say why no export may go here. A database is known by name: opening it drops our locks."""
    if _OF_ANOTHER_KIND.search(path.name.lower()):
        return "is named as a database or a memory file; an export needs a name such as x.jsonl"
    if path.suffix.lower() in _PACKED:
        return "would not be compressed; pipe the export, as in `memspool export | gzip > x.gz`"
    if path.is_relative_to(state_dir(home).resolve()):
        return "is among Memspool's own files, where `forget` must leave no text; choose another"
    if path in (home / ".env", home / "config.yaml"):
        return "is where the home's settings are read from; name another"
    if path.is_relative_to(home) and path.exists():
        with path.open("rb") as file:
            start = file.read(40)
        if start and records.FORMAT.encode() not in start:
            return "is a file of the home, and no export; name another"
    return None


def _drop_abandoned(path: Path) -> None:
    """Delete the drafts of killed exports, which hold conversations and are not locked."""
    for draft in path.parent.glob(f"{glob.escape(path.name)}.*{_DRAFT}"):
        with suppress(BlockingIOError, FileNotFoundError), draft.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            draft.unlink()


def _write(
    runtime: Runtime, file: IO[bytes], audience: Audience, progress: Progress
) -> ExportReport:
    counts: ExportReport = {"sessions": 0, "turns": 0, "entries": 0, "pending": 0, "dead": 0}
    profile, number = runtime.profile.name, 0
    with (
        closing(open_journal(runtime.profile, timeout=LOCK_TIMEOUT)) as database,
        database.read() as tx,
    ):
        header = {"format": records.FORMAT, "version": records.VERSION, "exported_at": tx.now}
        file.write(json.dumps(header | {"profile": profile}).encode() + b"\n")
        for number, record in enumerate(snapshot.records_of(tx, profile, audience), 1):
            file.write(records.dump(record))
            progress("records written", number)
            counts["sessions"] += isinstance(record, records.Session)
            if isinstance(record, records.Event):
                counts["turns"] += record.kind is Kind.TURN
                counts["entries"] += record.current
                counts["pending"] += sum(job.state == "pending" for job in record.jobs)
                counts["dead"] += sum(job.state == "dead" for job in record.jobs)
    file.write(records.dump(records.End(records=number)))
    return counts
