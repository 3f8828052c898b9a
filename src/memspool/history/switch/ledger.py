"""Follows each memory through its writes, to its present text and to that which a provider holds.

A memory is an entry of MEMORY.md or USER.md, or a fact that a tool wrote. A tool names it by its
id at one provider, so the ids of each of its copies are followed too.
"""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import select

from memspool.config.profile import Profile
from memspool.config.settings import provider_names
from memspool.errors import InvalidInput, SettingsError
from memspool.events import FORGET, Mirror, ToolUse
from memspool.history import stored
from memspool.history.scratch import scratch
from memspool.history.stored import Event, Job
from memspool.journal import Database
from memspool.journal.queue.jobs import State
from memspool.journal.records.versions import FACT, ids_in_ref, ids_in_result, is_refusal
from memspool.journal.schema import ENTRIES, EVENTS
from memspool.providers.registry import provider_class
from memspool.providers.tools import Tool

ENTRY = "entry:"

_WRITES_A_PAGE = 20  # one may hold an upload
_SCHEMA = """
    CREATE TABLE memories (subject PRIMARY KEY, target DEFAULT 'memory', text, event,
        held DEFAULT '', held_by, stream, given_up);
    CREATE TABLE ids (provider, id, user, isolated, subject, PRIMARY KEY (provider, id, user));
    CREATE TABLE writes (event, subject, restated);
    CREATE TABLE copies (subject, provider, text, PRIMARY KEY (subject, provider));
"""


@contextmanager
def read_ledger(database: Database, profile: Profile) -> Iterator["Ledger"]:
    """Read all of a profile's memory writes into a ledger for its provider."""
    with scratch(_SCHEMA) as space:
        ledger = Ledger(space, profile.settings.provider)
        while ledger.read_page(database, profile.name):
            pass
        yield ledger


class Ledger:
    """Each memory's present text and one provider's copy of it, in a temporary database."""

    def __init__(self, space: sqlite3.Connection, provider: str) -> None:
        self.seen_up_to = 0
        self.left_behind = 0
        """The number of uploads, and of calls that no installed provider can read."""
        self._space, self._provider = space, provider
        self._tools: dict[str, Tool[Any]] = {}
        for name in provider_names():
            with suppress(SettingsError):  # its calls are counted as left behind
                self._tools |= {tool.name: tool for tool in provider_class(name).tools}

    def read_page(self, database: Database, profile: str) -> bool:
        """Follow the next few mirror and tool writes. Return False if there are no more."""
        writes = EVENTS.c.session_id.is_(None) & (EVENTS.c.profile == profile)
        entries = select(ENTRIES.c.subject, ENTRIES.c.text).filter_by(profile=profile)
        with database.read() as tx:
            page = stored.events(tx, writes, EVENTS.c.id > self.seen_up_to, limit=_WRITES_A_PAGE)
            all_jobs = stored.jobs(tx, [event.id for event in page])
            theirs = ENTRIES.c.subject.in_([event.subject for event in page if event.subject])
            texts = {row.subject: row.text for row in tx.execute(entries.where(theirs))}
        for event in page:
            jobs = [job for job in all_jobs if job.event_id == event.id]
            if isinstance(change := event.payload, Mirror) and (subject := event.subject):
                if not event.is_restated:
                    text = texts.get(subject, "")
                    self._set(subject, target=change.target, text=text, event=event.id)
                self._note_copies(subject, event, jobs, change.text)
            elif isinstance(change, ToolUse):
                self._follow_tool(event, change, jobs)
            self.seen_up_to = event.id
        return bool(page)

    def differing(self) -> Iterator[sqlite3.Row]:
        """Yield the memories to send, oldest first, but no dead or discarded write again."""
        return self._space.execute(
            "SELECT * FROM memories WHERE text <> held AND text IS NOT given_up ORDER BY rowid"
        )

    def of_replayed_facts(self) -> set[int]:
        """Return the writes to each fact that a replay has copied and a provider still holds."""
        rows = self._space.execute(
            "SELECT event FROM writes WHERE subject NOT LIKE ? "
            "AND subject IN (SELECT subject FROM writes WHERE restated) "
            "AND subject IN (SELECT subject FROM copies WHERE text <> '')",
            [f"{ENTRY}%"],
        )
        return {event for (event,) in rows}

    def _follow_tool(self, event: Event, use: ToolUse, jobs: Sequence[Job]) -> None:
        """Follow any provider's tool call, even an undelivered one: the model was told "saved"."""
        result: dict[str, Any] = next((json.loads(job.result) for job in jobs if job.result), {})
        if is_refusal(result) or use.name == FORGET:
            return
        try:
            tool = self._tools[use.name]
            write = tool.write(tool.parse(use.arguments))
        except (KeyError, InvalidInput):
            self.left_behind += 1
            return
        if not (write and (write.remembers or write.retracts)):
            self.left_behind += use.file_name is not None
            return
        ids = [*([write.ref] if write.ref else []), *ids_in_result(result)]
        provider = jobs[0].provider if jobs else ""
        allowed = any(job.state == State.DELIVERED for job in jobs)
        found = (self._known(provider, each, event.origin.user, of_others=allowed) for each in ids)
        known = next(filter(None, found), None)
        if known and (write.retracts or known["text"] == write.remembers):
            subject = known["subject"]
        else:
            subject = event.subject or FACT + event.uid
        self._set(subject, text=write.remembers, event=event.id)
        self._note_copies(subject, event, jobs, write.remembers, ids)

    def _note_copies(
        self, subject: str, event: Event, jobs: Sequence[Job], text: str, ids: Sequence[str] = ()
    ) -> None:
        write = event.id, subject, event.is_restated
        self._space.execute("INSERT INTO writes VALUES (?, ?, ?)", write)
        if event.indexed_for == self._provider:
            self._set(subject, held=text)
        owner = event.origin.user, bool(event.origin.isolated)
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
