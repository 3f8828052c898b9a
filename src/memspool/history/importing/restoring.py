"""Imports an export: into an empty journal, or beside what one holds already."""

import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby

from sqlalchemy import Text, bindparam, case, delete, func, insert, select, update

from memspool.errors import InvalidInput
from memspool.events import Kind, Mirror, Payload, Turn, decode_turn, encode
from memspool.history.export import records
from memspool.history.importing.fields import Broken
from memspool.history.importing.json_records import Record, Step
from memspool.history.importing.memory_entries import StoredEntries
from memspool.history.importing.run import Run
from memspool.history.pacing import CHARS_PER_COMMIT, EVENTS_PER_COMMIT
from memspool.history.scratch import scratch
from memspool.ingest.transcript import align, digest
from memspool.journal import Transaction
from memspool.journal.queue import jobs, streams
from memspool.journal.queue.jobs import State
from memspool.journal.records import (
    audiences,
    entries,
    erasures,
    job_actions,
    sessions,
    tombstones,
    transcripts,
)
from memspool.journal.records.events import Appender
from memspool.journal.schema import ATTEMPTS, ENTRIES, EVENTS, JOBS, RECEIPTS, SESSIONS, STREAMS
from memspool.journal.search import passages
from memspool.journal.search.passages import Passage
from memspool.text.terms import terms

_SCHEMA = """
    CREATE TABLE chats (name PRIMARY KEY);
    CREATE TABLE earlier (event INTEGER PRIMARY KEY, chat, words);
    CREATE INDEX earlier_by_words ON earlier (chat, words);
    CREATE TABLE pending (provider, stream, position, batch, event, job);
    CREATE TABLE sessions (record);
"""
_OF_A_SESSION = (Kind.TURN, Kind.END, Kind.PRE_COMPRESS)
_BY_UID = select(EVENTS.c.id, EVENTS.c.profile).filter_by(uid=bindparam("uid"))
_KIND = select(EVENTS.c.kind).filter_by(id=bindparam("event"))
_JOBS_OF = (
    select(JOBS.c.id, JOBS.c.state, JOBS.c.in_flight, STREAMS.c.provider)
    .join_from(JOBS, STREAMS)
    .where(JOBS.c.event_id == bindparam("event"))
    .order_by(JOBS.c.id)
)
_ADD_ATTEMPT = insert(ATTEMPTS)
# A caller's key that the session has used since stays with its present event.
_KEY = bindparam("key", type_=Text)
_USED = select(EVENTS.c.caller_key).filter_by(session_id=bindparam("session"), caller_key=_KEY)
_ADD = (
    insert(EVENTS)
    .values(session_id=bindparam("session"), caller_key=func.nullif(_KEY, _USED.scalar_subquery()))
    .returning(EVENTS.c.id)
)

Write = Callable[[Appender], object]


def restore(run: Run, steps: Iterable[Step]) -> None:
    """Restore the steps that follow an export's header.

    Pending jobs and open sessions come last, so that no worker acts on half of the history.
    """
    with scratch(_SCHEMA) as space:
        history = _History(run, space)
        _commit(run, history.writes(_records(run, steps)))
        if not run.dry_run:
            _commit(run, history.pending())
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
    row = {"profile": appender.profile, "session": given.origin.session_id}
    row |= {"provider": given.provider, "writes": writes}
    if not appender.tx.execute(select(RECEIPTS.c.id).filter_by(**row).limit(1)).first():
        whose = {"user_id": given.origin.user, "origin": encode(given.origin)}
        appender.tx.execute(insert(RECEIPTS), stream=given.stream, **row, **whose)


def _add_mark(given: records.Tombstone | records.IdClaim, appender: Appender) -> None:
    tx, profile = appender.tx, appender.profile
    if isinstance(given, records.Tombstone):
        tombstones.add(tx, profile, [tombstones.Tombstone(given.mark, given.up_to)])
    else:
        audiences.claim_id(tx, profile, given.digest, given.platform)


def _add_session(run: Run, session: records.Session, appender: Appender) -> None:
    tx, profile = appender.tx, appender.profile
    # A forgotten user's session comes back only with an event that was said since.
    if not (_id_of(run, tx, session) or tombstones.has_user(tx, profile, session.origin)):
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
    """Restore a session's counts, and the end that it is owed unless it has had one here."""
    tx, held = appender.tx, SESSIONS.c
    if not (id := _id_of(run, tx, session)):
        return
    context = _event_id(tx, run.profile, session.context_after or "") or 0
    this = update(SESSIONS).filter_by(id=id)
    tx.execute(
        this.values(
            turns=case((held.turns > session.turns, held.turns), else_=session.turns),
            context_from=case((held.context_from > context, held.context_from), else_=context),
            ended=held.ended | held.close_at.is_(None) if session.ended else held.ended,
        )
    )
    if session.uncommitted and not run.index_only:
        last = select(EVENTS.c.kind).filter_by(session_id=id).order_by(EVENTS.c.id.desc()).limit(1)
        if tx.execute(last).scalar() != Kind.END:
            close_at = tx.now + run.runtime.profile.settings.session_idle_seconds
            owed = {"uncommitted": session.uncommitted, "provider": session.provider}
            tx.execute(this.filter_by(close_at=None), close_at=close_at, **owed)


def _id_of(run: Run, tx: Transaction, session: records.Session) -> int | None:
    named = run.sessions_named(tx, session.origin.session_id)
    return next((id for id, origin in named.items() if origin.user == session.origin.user), None)


def _event_id(tx: Transaction, profile: str, uid: str) -> int | None:
    return next((id for id, owner in tx.execute(_BY_UID, uid=uid).all() if owner == profile), None)


class _History:
    """Turns records into writes. An event is known by its id, or else by its words."""

    def __init__(self, run: Run, space: sqlite3.Connection) -> None:
        self._run, self._space, self._entries = run, space, StoredEntries(run)

    def writes(self, given: Iterator[records.Record]) -> Iterator[tuple[Write, int]]:
        """Yield the writes, each with about how much text it has."""
        for record in given:
            match record:
                case records.Event():
                    yield self._prepare(record), len(str(record.payload))
                case records.Session():
                    sql = "INSERT INTO sessions VALUES (?)"
                    self._space.execute(sql, [record.model_dump_json()])
                    yield partial(_add_session, self._run, record), 0
                case _ if self._run.dry_run:
                    continue
                case records.Transcript():
                    yield partial(_add_transcript, record), 20 * len(record.digests)
                case records.Receipt():
                    yield partial(_add_receipt, record), 100 * len(record.writes)
                case records.Tombstone() | records.IdClaim():
                    yield partial(_add_mark, record), 0

    def _prepare(self, event: records.Event) -> Write:
        """Do what needs no write lock, and return the write that does the rest."""
        payload = event.content()
        excerpts = [Passage(e, " ".join(terms(e.partition(": ")[2]))) for e in event.excerpts]
        if isinstance(payload, Turn):
            self._note_earlier_turns(event.origin.session_id)
            excerpts = passages.of_turn(payload, event.origin.author) if event.indexed else []
        return partial(self._restore, event, payload, excerpts)

    def pending(self) -> Iterator[tuple[Write, int]]:
        """Yield the writes of pending jobs in order. A tried batch goes whole, to keep its key."""
        rows = self._space.execute("SELECT * FROM pending ORDER BY provider, stream, position")
        for _, batch in groupby(rows, lambda row: row["batch"] or row["event"]):
            yield partial(_queue, list(batch)), 0

    def _note_earlier_turns(self, chat: str) -> None:
        if not self._space.execute("INSERT OR IGNORE INTO chats VALUES (?)", [chat]).rowcount:
            return
        with self._run.database.read() as tx:
            for session in self._run.sessions_named(tx, chat):
                turns = select(EVENTS.c.id, EVENTS.c.payload).filter_by(session_id=session)
                stored = tx.paged(turns.filter_by(kind=Kind.TURN.value))
                rows = ((id, chat, _words(decode_turn(payload))) for id, payload in stored)
                self._space.executemany("INSERT INTO earlier VALUES (?, ?, ?)", rows)

    def _restore(
        self, event: records.Event, payload: Payload, excerpts: list[Passage], appender: Appender
    ) -> None:
        run, tx = self._run, appender.tx
        counted = event.kind is Kind.TURN or event.current
        if known := _event_id(tx, run.profile, event.uid):
            self._space.execute("DELETE FROM earlier WHERE event = ?", [known])
            run.count("known", counted)
            self._add_jobs(tx, known, event)
            return
        if run.has_lost(tx, event.origin) or tombstones.has(
            tx, run.profile, event.origin, payload, at=event.at, uid=event.uid
        ):
            run.count("forgotten", counted)
            return
        twin = self._twin(appender, event, payload)
        run.count("known" if twin else "turns" if event.kind is Kind.TURN else "entries", counted)
        if twin and tx.execute(_JOBS_OF, event=twin).all():
            return
        # A twin that was only indexed gives way to the event that providers know.
        if twin and not run.dry_run:
            _drop_event(tx, run.profile, twin)
        added = 0 if run.dry_run else self._add(appender, event, payload, excerpts)
        self._add_jobs(tx, added, event)

    def _twin(self, appender: Appender, event: records.Event, payload: Payload) -> int | None:
        if isinstance(payload, Mirror) and event.current:
            rows = self._entries.versions_of(appender, payload.target, payload.text)
            same = (row for row in rows if row.user_id == event.origin.user or row.unsent)
            return next((row.id for row in same if row.subject != event.subject), None)
        if not isinstance(payload, Turn):
            return None
        sql = (
            "DELETE FROM earlier WHERE event = "
            "(SELECT MIN(event) FROM earlier WHERE chat = ? AND words = ?) RETURNING event"
        )
        found = self._space.execute(sql, [event.origin.session_id, _words(payload)]).fetchall()
        return found[0]["event"] if found else None

    def _add(
        self, appender: Appender, event: records.Event, payload: Payload, excerpts: list[Passage]
    ) -> int:
        tx, profile = appender.tx, appender.profile
        origin, session = tombstones.cleared(tx, profile, event.origin), None
        if event.kind in _OF_A_SESSION:
            whose = replace(origin, author=None)
            session = sessions.ensure(tx, profile, appender.provider, whose).id
        if isinstance(payload, Mirror) and (subject := event.subject):
            memory = {"profile": profile, "subject": subject}
            stands = select(ENTRIES.c.id).filter_by(**memory).exists()
            later = select(EVENTS.c.id).filter_by(**memory).where(EVENTS.c.created_at > event.at)
            if tx.execute(later.where(stands).limit(1)).first():
                excerpts = []
            else:
                _drop_entry(tx, profile, subject)
                if event.current:
                    entries.add(tx, profile, origin.user, payload.target, subject, payload.text)
        columns = event.model_dump(include={"uid", "key", "subject", "indexed_for"})
        columns |= {"kind": event.kind.value, "created_at": event.at, "undone_as": event.undone}
        columns |= {"user_id": origin.user, "origin": encode(origin), "payload": encode(payload)}
        added = tx.execute(_ADD, profile=profile, session=session, **columns).scalar_one()
        passages.add(tx, added, profile, origin, session, excerpts, event.at)
        return added

    def _add_jobs(self, tx: Transaction, event_id: int, event: records.Event) -> None:
        """Add the jobs that the journal lacks, and settle those delivered elsewhere since."""
        run, held = self._run, list(tx.execute(_JOBS_OF, event=event_id))
        for job in event.jobs:
            if same := next((row for row in held if row.provider == job.provider), None):
                held.remove(same)
                waits = same.state in (State.PENDING, State.DEAD) and not same.in_flight
                if waits and job.state is State.DELIVERED and not run.dry_run:
                    job_actions.adopt_delivery(tx, run.profile, same.id, job.columns())
            elif job.state is not State.PENDING:
                if not run.dry_run:
                    _add_job(tx, run.profile, event_id, job)
            elif not run.index_only:
                run.count("queued", event.kind not in (Kind.END, Kind.PRE_COMPRESS))
                values = [job.provider, job.stream, job.position, job.batch, event_id]
                sql = "INSERT INTO pending VALUES (?, ?, ?, ?, ?, ?)"
                self._space.execute(sql, [*values, job.model_dump_json()])


def _queue(rows: list[sqlite3.Row], appender: Appender) -> None:
    for row in rows:
        event, job = row["event"], records.Job.model_validate_json(row["job"])
        held = appender.tx.execute(_JOBS_OF, event=event).all()  # a second import may be running
        if all(each.provider != job.provider or each.state == State.DISCARDED for each in held):
            _add_job(appender.tx, appender.profile, event, job)


def _add_job(tx: Transaction, profile: str, event_id: int, job: records.Job) -> None:
    """Add a job at the end of its stream, unless its event has been forgotten meanwhile."""
    if (kind := tx.execute(_KIND, event=event_id).scalar()) is None:
        return
    if job.state is State.PENDING:
        stream_id, position, _ = streams.extend(tx, profile, job.provider, job.stream, Kind(kind))
    else:
        stream_id, position, *_ = streams.next_position(tx, profile, job.provider, job.stream)
    columns = {n: value for n, value in job.columns().items() if n in JOBS.c and n != "position"}
    job_id = jobs.enqueue(tx, event_id, stream_id, position, **columns)
    tries = {each.number: {"delivery_id": job_id, **vars(each)} for each in job.tries}
    tx.execute_many(_ADD_ATTEMPT, list(tries.values()))


def _drop_event(tx: Transaction, profile: str, event_id: int) -> None:
    """Delete an event that has no job, and the entry that it wrote."""
    dropped = delete(EVENTS).returning(*EVENTS.c["kind", "subject", "session_id"])
    for kind, subject, session in tx.execute(dropped.filter_by(id=event_id)).all():
        if subject:
            _drop_entry(tx, profile, subject)
        if kind == Kind.TURN:
            tx.execute(update(SESSIONS).filter_by(id=session).values(turns=SESSIONS.c.turns - 1))


def _drop_entry(tx: Transaction, profile: str, subject: str) -> None:
    if tx.execute(delete(ENTRIES).filter_by(profile=profile, subject=subject)).rowcount:
        passages.remove_subject(tx, profile, subject)


def _words(turn: Turn) -> str:
    return f"{digest(turn.messages[0])} {digest(turn.messages[-1])}"
