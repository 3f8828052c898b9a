"""Imports an export: into an empty journal, or beside what one holds already."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from functools import partial

from memspool.errors import InvalidInput
from memspool.history.export import records
from memspool.history.importing import restores
from memspool.history.importing.items import Broken
from memspool.history.importing.json_stream import Record, Step
from memspool.history.importing.restored_events import SCHEMA, Events, Write
from memspool.history.importing.run import Run
from memspool.history.pacing import CHARS_PER_COMMIT, EVENTS_PER_COMMIT
from memspool.history.scratch import scratch
from memspool.ingest.transcript import align
from memspool.journal import imports
from memspool.journal.records import audiences, erasures, sessions, tombstones, transcripts
from memspool.journal.records.events import Appender

_SCHEMA = "CREATE TABLE sessions (record);"


def restore(run: Run, steps: Iterable[Step]) -> None:
    """`steps` are those after the header.

    Pending jobs and open sessions come last, so that no worker acts on half of the history.
    """
    with scratch(SCHEMA + _SCHEMA) as space:
        events = Events(run, space)
        _commit(run, _history(run, space, events, _records(run, steps)))
        if not run.dry_run:
            _commit(run, ((write, 0) for write in events.pending()))
            rows = space.execute("SELECT record FROM sessions")
            given = (records.Session.model_validate_json(record) for (record,) in rows)
            _commit(run, ((partial(_resume, run, session), 0) for session in given))


def _records(run: Run, steps: Iterable[Step]) -> Iterator[records.Record]:
    number, ended, broken = 0, False, run.counts["broken"]
    for step in steps:
        if isinstance(step, Broken):
            run.report(step)
        if not isinstance(step, Record):
            continue
        if records.is_header(step.value):  # of a second export in the same file
            records.check_version(step.value)
            number, ended = 0, False
            continue
        try:
            record = records.load(step.value)
        except InvalidInput as error:
            run.report(Broken(step.place, str(error)))
            continue
        if not isinstance(record, records.End):
            number += 1
            yield record
            continue
        ended = True
        if number < record.records and broken == run.counts["broken"]:
            run.report(Broken(step.place, f"{record.records - number} lines before it are missing"))
    if not ended:
        run.report(Broken("at its end", "the export is cut short; copy it again, and import that"))


def _history(
    run: Run, space: sqlite3.Connection, events: Events, given: Iterator[records.Record]
) -> Iterator[tuple[Write, int]]:
    """The writes, with about how much text each has."""
    for record in given:
        match record:
            case records.Event():
                yield events.prepare(record), len(str(record.payload))
            case records.Session():
                space.execute("INSERT INTO sessions VALUES (?)", [record.model_dump_json()])
                yield partial(_add_session, run, record), 0
            case records.Transcript() if not run.dry_run:
                yield partial(_add_transcript, record), 20 * len(record.digests)
            case records.Receipt() if not run.dry_run:
                yield partial(_add_receipt, record), 100 * len(record.writes)
            case records.Tombstone() if not run.dry_run:
                yield partial(_add_tombstone, record), 0
            case records.IdClaim() if not run.dry_run:
                yield partial(_add_id_claim, record), 0


def _commit(run: Run, writes: Iterator[tuple[Write, int]]) -> None:
    while True:
        batch, size = [], 0
        for write, chars in writes:
            batch.append(write)
            size += chars
            if len(batch) >= EVENTS_PER_COMMIT or size >= CHARS_PER_COMMIT:
                break
        if not batch:
            return
        with run.appending() as appender:
            for write in batch:
                write(appender)


def _add_receipt(given: records.Receipt, appender: Appender) -> None:
    writes = json.dumps(erasures.dump_writes(given.writes), separators=(",", ":"))
    where = {"provider": given.provider, "stream": given.stream}
    restores.add_receipt(appender.tx, appender.profile, given.origin, writes=writes, **where)


def _add_tombstone(given: records.Tombstone, appender: Appender) -> None:
    tombstones.add(appender.tx, appender.profile, [tombstones.Tombstone(given.mark, given.up_to)])


def _add_id_claim(given: records.IdClaim, appender: Appender) -> None:
    audiences.claim_id(appender.tx, appender.profile, given.digest, given.platform)


def _add_session(run: Run, session: records.Session, appender: Appender) -> None:
    tx, profile = appender.tx, appender.profile
    # A forgotten user's session comes back only with an event that was said since.
    if not _session_id(appender, session) and not tombstones.has_user(tx, profile, session.origin):
        run.count("sessions")
        if not run.dry_run:
            origin = tombstones.cleared(tx, profile, session.origin)
            sessions.ensure(tx, profile, session.provider, origin)
            audiences.claim_id_of(tx, profile, origin)


def _add_transcript(part: records.Transcript, appender: Appender) -> None:
    chat = appender.tx, appender.profile, part.session
    held = transcripts.part(*chat, part.start, len(part.digests))
    if held == part.digests[: len(held)]:
        transcripts.insert(*chat, part.digests[len(held) :])
    elif (alignment := align(transcripts.whole(*chat), part.digests)).new:
        merged = [m if isinstance(m, str) else part.digests[m] for m in alignment.merged]
        transcripts.replace(*chat, merged)


def _resume(run: Run, session: records.Session, appender: Appender) -> None:
    tx, profile = appender.tx, appender.profile
    owed = session.uncommitted and not run.index_only
    if not (session_id := _session_id(appender, session)):
        return
    restores.resume_session(
        tx,
        session_id,
        run.runtime.profile.settings.session_idle_seconds if owed else None,
        context=restores.event_id(tx, profile, session.context_after or "") or 0,
        **session.model_dump(include={"provider", "turns", "uncommitted", "ended"}),
    )


def _session_id(appender: Appender, session: records.Session) -> int | None:
    named = imports.sessions_named(appender.tx, appender.profile, session.origin.session_id)
    return next((id for id, origin in named.items() if origin.user == session.origin.user), None)
