"""Gets each write into the journal: at once if it can, else through the spool, in order and once.

Most writes are one insert into the inbox, and `inbox.py` does the rest later. One that may be
refused is applied at once, after all that came before it. Applying a write records its id, so
neither a commit whose answer was lost, nor two processes that forward one spool, repeat it.
"""

import logging
import math
import os
import time
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from itertools import groupby
from threading import Event, Lock, Thread
from typing import NamedTuple
from weakref import WeakMethod

from memspool import tracing
from memspool.config.profile import Profile
from memspool.errors import InvalidInput, JournalBusy, JournalError, describe
from memspool.events import Kind
from memspool.ingest import envelopes, inbox
from memspool.ingest.envelopes import Envelope
from memspool.ingest.inbox import Waiting
from memspool.ingest.spool import Spool
from memspool.ingest.writes import (
    EntryChange,
    InSession,
    Limits,
    NewTurn,
    Transcript,
    Write,
    no_transcript,
)
from memspool.journal import Database, open_journal
from memspool.journal.queue.streams import ReadyStream, StreamPolicy
from memspool.journal.queue.totals import Unsaved
from memspool.journal.records import entries, tombstones
from memspool.journal.records import inbox as inbox_table
from memspool.journal.records.inbox import Doubts

log = logging.getLogger(__name__)

_CATCH_UP_SECONDS = 0.3
_BACKLOG_SECONDS = 3.0  # behind a longer one, a write that cannot wait in the inbox is spooled
_RETRY_SECONDS = 1.0
_FEW = 20  # a writer forwards so many itself; more are left to the background
_LONGEST_IN_INBOX = 200_000  # characters; a hundred rows are read at once
_LONGEST_KEY_BYTES = 2000  # PostgreSQL may refuse to index more

Committed = Callable[[Sequence[ReadyStream], Kind | None], None]
"""Is told which streams a commit has made due, or the kind of write that it left in the inbox."""


class Stored(NamedTuple):
    """The id of a write that is on disk, and that of a tool's job unless it was spooled."""

    id: str
    job: int | None = None


class Outbox:
    """Hands an agent's writes to the journal, and spools them while it takes none."""

    def __init__(self, database: Database, profile: Profile, committed: Committed) -> None:
        """Call the method `committed` after each commit, without keeping its object alive."""
        self.profile, self.style = profile, StreamPolicy()  # the runtime keeps both current
        self.spool = Spool(profile.home)
        self.unsaved = Unsaved()
        self._just_forgot: dict[str, bool] = {}
        self._failure: Exception | None = None
        self._database = database
        self._committed = WeakMethod(committed)
        self._forwarders: dict[int, _Forwarder] = {}

    @property
    def problem(self) -> str | None:
        """Why the journal did not take the last write. While there is one, none waits for it."""
        return describe(failure) if (failure := self._failure) else None

    @property
    def out_of_reach(self) -> bool:
        """Whether the problem is such that a read would only wait, and fail."""
        failure = self._failure
        return failure is not None and not (
            isinstance(failure, JournalError) and failure.writes_only
        )

    def put(self, write: Write, connection: object = None) -> Stored:
        """Commit a write, or else spool it. With `connection`, add it to that one's transaction."""
        profile, database = self.profile, self._database
        envelope = Envelope(
            os.urandom(16).hex(),
            profile.name,
            profile.settings.provider,
            self.style,
            time.time(),
            Limits.of(profile.settings),
            tracing.current(),
        )
        if connection is not None:
            self._put_through(connection, envelope, write)
            return Stored(envelope.id)
        with database.short_timeouts():
            if not self.spool.exists() or self._caught_up():
                try:
                    waits = self._add_to_inbox(envelope, write)
                    at_once = [Waiting(envelope, write)]
                    job = None if waits else self._apply(database, at_once, _BACKLOG_SECONDS)
                except JournalError as error:
                    if not (database.shared or isinstance(error, JournalBusy)):
                        raise
                    self._record_failure(error)
                else:
                    self._failure = None
                    return Stored(envelope.id, job)
        self.spool.add(envelope, write)
        self.start()
        return Stored(envelope.id)

    def _add_to_inbox(self, envelope: Envelope, write: Write) -> bool:
        """Add a write to the inbox, or return False if it has to be applied at once."""
        if not write.can_wait or (self._database.shared and _has_long_key(write)):
            return False
        if isinstance(write, NewTurn) and self._just_forgot.pop(write.origin.session_id, False):
            return False
        doubts = _doubts_about(write)
        if isinstance(write, NewTurn) and doubts.turn:  # its transcript is slow to digest
            write = replace(write, transcript=no_transcript)
        row = _row(envelope, write)
        if len(row.body) > _LONGEST_IN_INBOX:
            return False
        with self._database.write(lock="none") as tx:
            added = inbox_table.add(tx, row, doubts)
            self.unsaved.save(tx, envelope.profile)
        if added:
            self._report([], write.kind)
        return added

    def expect_forgotten_words(self, session_id: str) -> None:
        """Keep a session's next turn out of the inbox, as that would store it unchanged."""
        self._just_forgot[session_id] = True

    def _put_through(self, connection: object, envelope: Envelope, write: Write) -> None:
        database = self._database
        if not database.shared:
            raise InvalidInput("connection= needs a journal on PostgreSQL; set database_url")
        if _has_long_key(write):
            raise InvalidInput("an id or a key is too long for PostgreSQL to index")
        if self.spool.exists() and not self.forward():
            raise JournalBusy(f"earlier writes still wait in the spool: {self.problem}")
        if isinstance(write, EntryChange) and not write.can_wait:
            inbox.catch_up(database, envelope.profile)
            with database.read() as tx:
                entries.check(tx, envelope.profile, write.origin, write.change)
        from memspool.journal.db.postgres.borrowed import add_to_inbox

        row = _row(replace(envelope, late=True), write)
        add_to_inbox(connection, database.id, row._asdict())
        self._report([], None)  # it is not committed yet, so a scheduler will find it

    def _apply(
        self, database: Database, writes: list[Waiting], backlog_seconds: float = math.inf
    ) -> int | None:
        """Apply one profile's writes after its inbox, and return the last one's job."""
        profile = writes[0].envelope.profile
        inbox.catch_up(database, profile, seconds=backlog_seconds)
        while True:
            with database.write(lock=writes[0].write.lock) as tx:
                spooled = [each.envelope.id for each in writes if each.envelope.late]
                repeats = inbox_table.already_applied(tx, spooled) if spooled else ()
                checked = [each._replace(repeat=each.envelope.id in repeats) for each in writes]
                progress = inbox.apply(tx, profile, checked)
            if database is self._database:
                self._report(progress.woken, None)
            if not (writes := writes[progress.count :]):
                return progress.job
            time.sleep(0.005)  # the write lock has no queue; let others have it

    def _report(self, woken: Sequence[ReadyStream], in_inbox: Kind | None) -> None:
        if committed := self._committed():
            committed(woken, in_inbox)

    def forward(self, seconds: float = math.inf, *, gives_way: bool = False) -> bool:
        """Move what the spool has to the journal, and return whether it is now empty.

        With `gives_way`, leave a long spool to whoever else is at it, as two are no faster.
        """
        deadline = time.monotonic() + seconds
        try:
            while self.spool.exists():
                names = self.spool.names()
                # Only by sharing commits does a long one shrink while agents go on writing.
                step = _FEW if len(names) > _FEW else 1
                for start in range(0, len(names), step):
                    first = self._forward(names[start : start + step])
                    self._failure = None
                    if (gives_way and step > 1 and not first) or time.monotonic() > deadline:
                        return self.spool.remove_if_empty()
                    time.sleep(0.001)  # let live writers have the journal
                if self.spool.remove_if_empty():
                    break
        except (JournalError, OSError) as error:
            self._record_failure(error)
            return False
        self._failure = None
        return True

    def start(self) -> None:
        """Forward in the background, for as long as the spool has anything."""
        if self.spool.exists():
            # A forked child has a thread and a lock of its own.
            forwarder = self._forwarders.setdefault(os.getpid(), _Forwarder())
            forwarder.wake(partial(self.forward, gives_way=True))

    def stop(self) -> None:
        """Stop forwarding in the background."""
        self._failure = None
        if forwarder := self._forwarders.pop(os.getpid(), None):
            forwarder.stop()

    def _caught_up(self) -> bool:
        too_far_behind = self.problem or self.spool.has_more_than(_FEW)
        return not too_far_behind and self.forward(_CATCH_UP_SECONDS)

    def _forward(self, names: list[str]) -> bool:
        """Apply these spool files and delete them. Return False if another forwarder was first."""
        paths = [self.spool.directory / name for name in names]
        try:
            found = (self._spooled(*each) for each in map(self.spool.read, paths) if each)
            for profile, writes in groupby(found, lambda each: each.envelope.profile):
                with self._journal_of(profile) as database:
                    self._apply(database, list(writes))
        except InvalidInput as error:
            if len(names) > 1:  # which one was it?
                return min(self._forward([name]) for name in names)
            self.spool.set_aside(paths[0])
            log.error("A spooled write was refused, and is in %s: %s", self.spool.refused, error)
        return min(map(self.spool.remove, paths))  # `all` would stop at one that was gone

    def _spooled(self, envelope: Envelope, write: Write) -> Waiting:
        limits = envelope.limits or Limits.of(self.profile.settings)
        return Waiting(replace(envelope, limits=limits, late=True), write, envelope.at)

    def _journal_of(self, name: str) -> "closing[Database] | nullcontext[Database]":
        """Open a profile's journal. A cloned or renamed home has another profile's spool."""
        profile = self.profile
        if name == profile.name or not self._database.shared:
            return nullcontext(self._database)
        return closing(open_journal(profile.with_settings(profile=name)))

    def _record_failure(self, error: Exception) -> None:
        if self._failure is None:
            log.warning("Writes wait in %s: %s", self.spool.directory, describe(error))
        self._failure = error


def _row(envelope: Envelope, write: Write) -> inbox_table.Accepted:
    origin, body = write.origin, envelopes.encode(envelope, write)
    sender = envelope.profile, envelope.id, envelope.provider, type(write).__name__
    return inbox_table.Accepted(*sender, origin.user, origin.group, origin.session_id, body)


def _doubts_about(write: Write) -> Doubts:
    origin = write.origin
    title = origin.title and tombstones.of_title(origin.session_id, origin.title)
    key = write.caller_key if isinstance(write, InSession) else None
    doubts = Doubts(title=title, key=key and tombstones.of_key(origin, key))
    if isinstance(write, NewTurn) and write.transcript is not no_transcript:
        return doubts._replace(turn=True, branched=bool(write.parents))
    return doubts._replace(transcript=isinstance(write, Transcript) and bool(write.messages))


def _has_long_key(write: Write) -> bool:
    key = write.caller_key if isinstance(write, InSession) else None
    names = write.origin.user, write.origin.group, write.origin.session_id, key
    return sum(len(name.encode()) for name in names if name) > _LONGEST_KEY_BYTES


class _Forwarder:
    """A thread that lives until `forward` has succeeded after the last `wake`."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._stopped = Event()
        self._running = self._woken = False

    def wake(self, forward: Callable[[float], bool]) -> None:
        with self._lock:
            self._woken = True
            if not self._running:
                name = "memspool-forwarder"
                try:
                    Thread(target=self._run, args=[forward], name=name, daemon=True).start()
                except RuntimeError as error:  # the interpreter is exiting, or out of threads
                    log.warning("Leaving the spool to the next start: %s", error)
                else:
                    self._running = True

    def stop(self) -> None:
        self._stopped.set()

    def _run(self, forward: Callable[[float], bool]) -> None:
        while not self._stopped.is_set():
            self._woken, began = False, time.monotonic()
            try:
                done = forward(_RETRY_SECONDS)
            except Exception as error:  # noqa: BLE001 - this thread's outer edge
                log.error("The spool cannot be forwarded: %s", describe(error))
                done, began = False, began + 60
            with self._lock:
                if done and not self._woken:
                    self._running = False
                    return
            self._stopped.wait(0 if done else began + _RETRY_SECONDS - time.monotonic())
