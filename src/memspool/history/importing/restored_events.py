"""Adds an export's events, each unless the journal has it: by its id, or else by its words."""

import sqlite3
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby

from memspool.events import Kind, Mirror, Payload, Turn, decode_turn
from memspool.history.export import records
from memspool.history.importing import restores
from memspool.history.importing.run import Run
from memspool.ingest.transcript import digest
from memspool.journal import Transaction, imports
from memspool.journal.queue.jobs import State
from memspool.journal.records import entries, job_actions, sessions, tombstones
from memspool.journal.records.events import Appender
from memspool.journal.search import passages
from memspool.journal.search.passages import Passage
from memspool.text.terms import terms

SCHEMA = """
    CREATE TABLE chats (name PRIMARY KEY);
    CREATE TABLE earlier (event INTEGER PRIMARY KEY, chat, words);
    CREATE INDEX earlier_by_words ON earlier (chat, words);
    CREATE TABLE pending (provider, stream, position, batch, event, job);
"""
_OF_A_SESSION = (Kind.TURN, Kind.END, Kind.PRE_COMPRESS)

Write = Callable[[Appender], object]


class Events:
    def __init__(self, run: Run, space: sqlite3.Connection) -> None:
        self._run, self._space = run, space
        with run.database.read() as tx:
            self._entries = imports.StoredEntries(tx, run.profile)

    def prepare(self, event: records.Event) -> Write:
        """Does what can be done without the write lock."""
        payload = event.content()
        excerpts = [
            Passage(text, " ".join(terms(text.partition(": ")[2]))) for text in event.excerpts
        ]
        if isinstance(payload, Turn):
            self._note_earlier_turns(event.origin.session_id)
            excerpts = passages.of_turn(payload, event.origin.author) if event.indexed else []
        return partial(self._restore, event, payload, excerpts)

    def pending(self) -> Iterator[Write]:
        """In their streams' order. A batch that was tried goes in whole, to keep its key."""
        rows = self._space.execute("SELECT * FROM pending ORDER BY provider, stream, position")
        for _, batch in groupby(rows, lambda row: row["batch"] or row["event"]):
            yield partial(_queue, list(batch))

    def _note_earlier_turns(self, chat: str) -> None:
        if not self._space.execute("INSERT OR IGNORE INTO chats VALUES (?)", [chat]).rowcount:
            return
        with self._run.database.read() as tx:
            for session in imports.sessions_named(tx, self._run.profile, chat):
                turns = restores.turns(tx, session)
                rows = ((turn.id, chat, _words(decode_turn(turn.payload))) for turn in turns)
                self._space.executemany("INSERT INTO earlier VALUES (?, ?, ?)", rows)

    def _restore(
        self, event: records.Event, payload: Payload, excerpts: list[Passage], appender: Appender
    ) -> None:
        run, tx = self._run, appender.tx
        counted = event.kind is Kind.TURN or event.current
        if known := restores.event_id(tx, run.profile, event.uid):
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
        if twin and restores.jobs_of(tx, twin):
            return
        # A twin that was only indexed gives way to the event that providers know.
        added = 0 if run.dry_run else self._add(appender, event, payload, excerpts, twin)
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
        self,
        appender: Appender,
        event: records.Event,
        payload: Payload,
        excerpts: list[Passage],
        twin: int | None,
    ) -> int:
        tx, profile = appender.tx, appender.profile
        if twin:
            restores.drop_event(tx, profile, twin)
        origin, session = tombstones.cleared(tx, profile, event.origin), None
        if event.kind in _OF_A_SESSION:
            session = sessions.ensure(
                tx, profile, appender.provider, replace(origin, author=None)
            ).id
        if isinstance(payload, Mirror) and event.subject:
            if restores.changed_since(tx, profile, event.subject, event.at):
                excerpts = []
            else:
                restores.drop_entry(tx, profile, event.subject)
                if event.current:
                    entries.add(
                        tx, profile, origin.user, payload.target, event.subject, payload.text
                    )
        columns = event.model_dump(include={"uid", "key", "subject", "at", "undone", "indexed_for"})
        added = restores.add_event(tx, profile, origin, payload, session_id=session, **columns)
        passages.add(tx, added, profile, origin, session, excerpts, event.at)
        return added

    def _add_jobs(self, tx: Transaction, event_id: int, event: records.Event) -> None:
        """Those that the journal lacks. One that has been delivered elsewhere is settled."""
        run, held = self._run, list(restores.jobs_of(tx, event_id))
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
    tx = appender.tx
    for row in rows:
        held = restores.jobs_of(tx, row["event"])  # a second import may be running
        if all(each.provider != row["provider"] or each.state == State.DISCARDED for each in held):
            _add_job(
                tx, appender.profile, row["event"], records.Job.model_validate_json(row["job"])
            )


def _add_job(tx: Transaction, profile: str, event_id: int, job: records.Job) -> None:
    tries = {each.number: vars(each) for each in job.tries}
    restores.add_job(tx, profile, event_id, job.columns(), list(tries.values()))


def _words(turn: Turn) -> str:
    return f"{digest(turn.messages[0])} {digest(turn.messages[-1])}"
