"""Writes a profile's history as JSON Lines."""

import json
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from itertools import count, islice
from pathlib import Path
from typing import IO, Any, BinaryIO

from memspool.errors import JournalError, MemspoolError
from memspool.events import Kind, decode, decode_origin
from memspool.history.export import exports, records
from memspool.history.export.destination import replacing
from memspool.history.importing.run import Progress, unwatched
from memspool.history.pacing import LOCK_TIMEOUT
from memspool.ingest.runtime import Runtime
from memspool.journal import Transaction, open_journal
from memspool.journal.records import audiences, tombstones, transcripts

_DIGESTS_PER_LINE = 2000


def export_history(
    runtime: Runtime,
    destination: str | os.PathLike[str] | BinaryIO,
    *,
    progress: Progress = unwatched,
) -> dict[str, Any]:
    """To a binary file object, or to a path, which then holds all of it or is left as it was.

    Returns the counts of `sessions`, `turns`, `entries`, and of `pending` and `dead` jobs.
    """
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
        with replacing(path, runtime.profile.home) as draft:
            return _write(runtime, draft, progress)
    except OSError as error:
        raise MemspoolError(f"{path} cannot be written: {error.strerror}") from None


def _to_stream(runtime: Runtime, stream: BinaryIO, progress: Progress) -> dict[str, Any]:
    """By way of a nameless file, so that a slow reader does not hold the snapshot open."""
    with tempfile.TemporaryFile() as draft:
        counts = _write(runtime, draft, progress)
        draft.seek(0)
        shutil.copyfileobj(draft, stream)
    stream.flush()
    return counts


def _write(runtime: Runtime, file: IO[bytes], progress: Progress) -> dict[str, Any]:
    counts: Counter[str] = Counter()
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
                counts.update(job.state for job in record.jobs)
                counts.update(turns=record.kind is Kind.TURN, entries=record.current)
    file.write(records.dump(records.End(records=number)))
    return {name: int(counts[name]) for name in ("sessions", "turns", "entries", "pending", "dead")}


def _records(tx: Transaction, profile: str) -> Iterator[records.Record]:
    for digest, platform in audiences.id_claims(tx, profile).items():
        yield records.IdClaim(digest=digest, platform=platform)
    for row in exports.sessions(tx, profile):
        yield records.Session.model_validate(row._asdict() | {"origin": decode_origin(row.origin)})
    for name in exports.chats(tx, profile):
        digests = transcripts.each(tx, profile, name)
        for start in count(0, _DIGESTS_PER_LINE):
            if not (part := list(islice(digests, _DIGESTS_PER_LINE))):
                break
            yield records.Transcript(session=name, start=start, digests=part)
    yield from map(_event, exports.events(tx, profile))
    for row in exports.receipts(tx, profile):
        loaded = {"origin": decode_origin(row.origin), "writes": json.loads(row.writes)}
        yield records.Receipt.model_validate(row._asdict() | loaded)
    # Last, since they are for what comes later, and must not keep out the events above.
    after = ""
    while page := tombstones.page(tx, profile, after):
        yield from (records.Tombstone(**tombstone._asdict()) for tombstone in page)
        after = page[-1].mark


def _event(event: exports.Event) -> records.Event:
    row = event.row
    decode(Kind(row.kind), row.payload)  # raises, rather than export a later format as this one
    jobs = [
        job._asdict()
        | {"in_doubt": job.in_doubt or job.in_flight, "tries": [each._asdict() for each in tries]}
        for job, tries in event.jobs
    ]
    return records.Event(
        uid=row.uid,
        kind=row.kind,
        at=row.created_at,
        origin=decode_origin(row.origin),
        payload={name: value for name, value in json.loads(row.payload).items() if name != "v"},
        key=row.caller_key,
        subject=row.subject,
        undone=row.undone_as,
        indexed=row.indexed and row.kind == Kind.TURN,
        indexed_for=row.indexed_for,
        excerpts=event.excerpts,
        current=bool(row.stands),
        jobs=list(map(records.Job.from_columns, jobs)),
    )
