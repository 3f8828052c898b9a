"""Follows each memory through its writes, to its present text and to that which a provider holds.

A memory is an entry of MEMORY.md or USER.md, or a fact that a tool wrote. A tool names it by its
id at one provider, so the ids of each of its copies are followed too.
"""

import sqlite3
from collections.abc import Iterator, Sequence

from memspool.events import Kind, Mirror, ToolUse, decode, decode_origin
from memspool.history.switch.tools import Change, Tools
from memspool.journal import Database, replays
from memspool.journal.db.database import Row
from memspool.journal.queue.jobs import State
from memspool.journal.records import job_actions
from memspool.journal.records.versions import FACT, ids_in_ref

ENTRY = "entry:"

SCHEMA = """
    CREATE TABLE memories (subject PRIMARY KEY, target DEFAULT 'memory', text, event,
        held DEFAULT '', held_by, stream, given_up);
    CREATE TABLE ids (provider, id, user, isolated, subject, PRIMARY KEY (provider, id, user));
    CREATE TABLE writes (event, subject, restated);
    CREATE TABLE copies (subject, provider, text, PRIMARY KEY (subject, provider));
"""


class Ledger:
    def __init__(self, space: sqlite3.Connection, provider: str) -> None:
        self.tools = Tools()
        self.seen_up_to = 0
        self._space, self._provider = space, provider

    def read(self, database: Database, profile: str) -> None:
        while True:
            with database.read() as tx:
                page = replays.writes(tx, profile, self.seen_up_to)
                subjects = [event.subject for event, _ in page if event.subject]
                entries = replays.entry_texts(tx, profile, subjects)
            if not page:
                return
            for event, jobs in page:
                payload = decode(Kind(event.kind), event.payload)
                if isinstance(payload, Mirror):
                    self._mirrored(event, jobs, payload, entries.get(event.subject, ""))
                elif isinstance(payload, ToolUse) and (change := self.tools.change(payload, jobs)):
                    self._called(event, jobs, change)
            self.seen_up_to = page[-1][0].id

    def differing(self) -> Iterator[sqlite3.Row]:
        """Oldest first. A write that is dead or discarded at this provider is not made again."""
        return self._space.execute(
            "SELECT * FROM memories WHERE text <> held AND text IS NOT given_up ORDER BY rowid"
        )

    def of_replayed_facts(self) -> set[int]:
        """The writes to each fact that a replay has copied, and that some provider still holds."""
        rows = self._space.execute(
            "SELECT event FROM writes WHERE subject NOT LIKE ? "
            "AND subject IN (SELECT subject FROM writes WHERE restated) "
            "AND subject IN (SELECT subject FROM copies WHERE text <> '')",
            [f"{ENTRY}%"],
        )
        return {event for (event,) in rows}

    def _mirrored(self, event: Row, jobs: Sequence[Row], change: Mirror, now: str) -> None:
        if not _is_restated(event):
            self._set(event.subject, target=change.target, text=now, event=event.id)
        self._note_copies(event.subject, event, jobs, change.text)

    def _called(self, event: Row, jobs: Sequence[Row], change: Change) -> None:
        provider = jobs[0].provider if jobs else ""
        user = decode_origin(event.origin).user
        allowed = any(job.state == State.DELIVERED for job in jobs)
        found = (self._known(provider, each, user, of_others=allowed) for each in change.ids)
        known = next(filter(None, found), None)
        if known and (change.replaces or known["text"] == change.text):
            subject = known["subject"]
        else:
            subject = event.subject or FACT + event.uid
        self._set(subject, text=change.text, event=event.id)
        self._note_copies(subject, event, jobs, change.text, change.ids)

    def _note_copies(
        self, subject: str, event: Row, jobs: Sequence[Row], text: str, ids: Sequence[str] = ()
    ) -> None:
        write = event.id, subject, _is_restated(event)
        self._space.execute("INSERT INTO writes VALUES (?, ?, ?)", write)
        if event.indexed_for == self._provider:
            self._set(subject, held=text)
        origin = decode_origin(event.origin)
        owner = origin.user, bool(origin.isolated)
        for job in jobs:
            copies = (
                (job.provider, each, *owner, subject) for each in (*ids, *ids_in_ref(job.ref))
            )
            self._space.executemany("INSERT OR REPLACE INTO ids VALUES (?, ?, ?, ?, ?)", copies)
            if arrives := job.state in (State.PENDING, State.DELIVERED):
                copy = subject, job.provider, text
                self._space.execute("INSERT OR REPLACE INTO copies VALUES (?, ?, ?)", copy)
            if job.provider != self._provider:
                continue
            if arrives:
                self._set(subject, held=text, held_by=event.id, stream=job.stream, given_up=None)
            else:
                self._set(subject, stream=job.stream, given_up=text)

    def _known(self, provider: str, id: str, user: str, *, of_others: bool) -> sqlite3.Row | None:
        """Find the user's own memory of this id or, with `of_others`, a shared one."""
        row: sqlite3.Row | None = self._space.execute(
            "SELECT subject, text FROM ids JOIN memories USING (subject) "
            "WHERE provider = :provider AND id = :id "
            "AND (user = :user OR (:of_others AND NOT isolated)) ORDER BY user = :user DESC",
            {"provider": provider, "id": id, "user": user, "of_others": of_others},
        ).fetchone()
        return row

    def _set(self, subject: str, **columns: object) -> None:
        self._space.execute("INSERT OR IGNORE INTO memories (subject) VALUES (?)", [subject])
        changes = ", ".join(f"{name} = :{name}" for name in columns)
        sql = f"UPDATE memories SET {changes} WHERE subject = :subject"
        self._space.execute(sql, {"subject": subject, **columns})


def _is_restated(event: Row) -> bool:
    return bool((event.caller_key or "").startswith(job_actions.RESTATED))
