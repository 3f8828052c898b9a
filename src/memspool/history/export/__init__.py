"""Writes a profile's history as JSON Lines, from one snapshot. `records.py` has the format."""

import fcntl
import glob
import json
import os
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import count, islice
from pathlib import Path
from typing import IO, BinaryIO

from sqlalchemy import exists, func, select

from memspool.config.profile import state_dir
from memspool.errors import InvalidInput, JournalError, MemspoolError
from memspool.events import Kind, decode, decode_origin
from memspool.history.export import records
from memspool.history.pacing import LOCK_TIMEOUT, Progress, unwatched
from memspool.ingest.runtime import Runtime
from memspool.journal import Transaction, open_journal
from memspool.journal.records import audiences, tombstones, transcripts
from memspool.journal.schema import (
    ATTEMPTS,
    ENTRIES,
    EVENTS,
    JOBS,
    PASSAGES,
    RECEIPTS,
    SESSIONS,
    STREAMS,
    TRANSCRIPTS,
)
from memspool.results import ExportReport

_DIGESTS_PER_LINE = 2000
_DRAFT = ".memspool-draft"
_OF_ANOTHER_KIND = re.compile(r"\.(db|sqlite3?|md|markdown)(-wal|-shm)?$")
_PACKED = (".gz", ".bz2", ".xz", ".zst", ".zip")


def export_history(
    runtime: Runtime,
    destination: str | os.PathLike[str] | BinaryIO,
    *,
    progress: Progress = unwatched,
) -> ExportReport:
    """Export to a binary file object, or to a path, which gets all of it or is left as it was."""
    if not runtime.outbox.forward():
        raise JournalError(
            f"nothing was exported, as spooled writes wait: {runtime.outbox.problem}"
        )
    if not isinstance(destination, str | os.PathLike):
        return _to_stream(runtime, destination, progress)
    path = Path(destination).expanduser()
    try:
        if path.exists() and not path.is_file():  # a pipe or a device
            with path.open("wb") as file:
                return _to_stream(runtime, file, progress)
        with _replacing(path, runtime.profile.home) as draft:
            return _write(runtime, draft, progress)
    except OSError as error:
        raise MemspoolError(f"{path} cannot be written: {error.strerror}") from None


def _to_stream(runtime: Runtime, stream: BinaryIO, progress: Progress) -> ExportReport:
    """Export by way of a nameless file, so that a slow reader does not hold the snapshot open."""
    with tempfile.TemporaryFile() as draft:
        counts = _write(runtime, draft, progress)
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


def _write(runtime: Runtime, file: IO[bytes], progress: Progress) -> ExportReport:
    counts: ExportReport = {"sessions": 0, "turns": 0, "entries": 0, "pending": 0, "dead": 0}
    profile, number = runtime.profile.name, 0
    with (
        closing(open_journal(runtime.profile, timeout=LOCK_TIMEOUT)) as database,
        database.read() as tx,
    ):
        header = {"format": records.FORMAT, "version": records.VERSION, "exported_at": tx.now}
        file.write(json.dumps(header | {"profile": profile}).encode() + b"\n")
        for number, record in enumerate(_records(tx, profile), 1):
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


def _records(tx: Transaction, profile: str) -> Iterator[records.Record]:
    for digest, platform in audiences.id_claims(tx, profile).items():
        yield records.IdClaim(digest=digest, platform=platform)
    its_context = (EVENTS.c.session_id == SESSIONS.c.id) & (EVENTS.c.id <= SESSIONS.c.context_from)
    last_out = select(EVENTS.c.uid).where(its_context).order_by(EVENTS.c.id.desc()).limit(1)
    sessions = select(SESSIONS, last_out.label("context_after")).filter_by(profile=profile)
    for row in tx.paged(sessions):
        yield records.Session.model_validate(row._asdict() | {"origin": decode_origin(row.origin)})
    name: str | None = ""
    first_chat = select(func.min(TRANSCRIPTS.c.session)).filter_by(profile=profile)
    while name := tx.execute(first_chat.where(TRANSCRIPTS.c.session > name)).scalar():
        digests = transcripts.each(tx, profile, name)
        for start in count(0, _DIGESTS_PER_LINE):
            if not (part := list(islice(digests, _DIGESTS_PER_LINE))):
                break
            yield records.Transcript(session=name, start=start, digests=part)
    yield from _events(tx, profile)
    for row in tx.paged(select(RECEIPTS).filter_by(profile=profile)):
        loaded = {"origin": decode_origin(row.origin), "writes": json.loads(row.writes)}
        yield records.Receipt.model_validate(row._asdict() | loaded)
    # Last, since they are for what comes later, and must not keep out the events above.
    after = ""
    while page := tombstones.page(tx, profile, after):
        yield from (records.Tombstone(**tombstone._asdict()) for tombstone in page)
        after = page[-1].mark


def _events(tx: Transaction, profile: str) -> Iterator[records.Event]:
    later = EVENTS.alias()
    stands = (
        (EVENTS.c.kind == Kind.MIRROR.value)
        & EVENTS.c.subject.in_(select(ENTRIES.c.subject).filter_by(profile=profile))
        & ~exists()
        .where(later.c.profile == profile, later.c.subject == EVENTS.c.subject)
        .where(later.c.kind == EVENTS.c.kind, later.c.id > EVENTS.c.id)
    )
    indexed = exists().where(PASSAGES.c.event_id == EVENTS.c.id)
    events = select(EVENTS, indexed.label("indexed"), stands.label("stands"))
    rows = tx.paged(events.where(EVENTS.c.profile == profile))
    while page := list(islice(rows, 100)):
        jobs, excerpts = _jobs(tx, [row.id for row in page]), defaultdict(list)
        others = [row.id for row in page if row.kind != Kind.TURN]  # a turn's follow from its text
        texts = select(PASSAGES.c.event_id, PASSAGES.c.text).where(PASSAGES.c.event_id.in_(others))
        for event_id, text in tx.execute(texts.order_by(PASSAGES.c.id)):
            excerpts[event_id].append(text)
        for row in page:
            decode(Kind(row.kind), row.payload)  # raises, rather than export a later format as this
            yield records.Event(
                uid=row.uid,
                kind=row.kind,
                at=row.created_at,
                origin=decode_origin(row.origin),
                payload={k: v for k, v in json.loads(row.payload).items() if k != "v"},
                key=row.caller_key,
                subject=row.subject,
                undone=row.undone_as,
                indexed=row.indexed and row.kind == Kind.TURN,
                indexed_for=row.indexed_for,
                excerpts=excerpts[row.id],
                current=bool(row.stands),
                jobs=jobs[row.id],
            )


def _jobs(tx: Transaction, event_ids: list[int]) -> dict[int, list[records.Job]]:
    """Return each event's jobs, with their attempts."""
    theirs, tries, jobs = JOBS.c.event_id.in_(event_ids), defaultdict(list), defaultdict(list)
    for each in tx.execute(select(ATTEMPTS).join(JOBS).where(theirs).order_by(ATTEMPTS.c.number)):
        tries[each.delivery_id].append(each._asdict())
    found = select(JOBS, STREAMS.c.provider, STREAMS.c.name.label("stream")).join(STREAMS)
    for job in tx.execute(found.where(theirs).order_by(JOBS.c.id)):
        added = {"in_doubt": job.in_doubt or job.in_flight, "tries": tries[job.id]}
        jobs[job.event_id].append(records.Job.from_columns(job._asdict() | added))
    return jobs
