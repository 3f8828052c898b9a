"""Gets each write into the journal: at once if it can, else through the spool, in order and once.

`Outbox.put` opens a transaction and calls the write's `apply`, in `writes.py`. A journal on a
server records each write's id in that transaction. So neither a commit whose answer was lost, nor
two processes that forward one spool, can apply a write twice.
"""

import logging
import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from itertools import groupby
from threading import Event, Lock, Thread
from weakref import WeakMethod

from memspool.config.profile import Profile
from memspool.errors import InvalidInput, JournalBusy, JournalError, describe
from memspool.ingest.spool import Envelope, Spool
from memspool.ingest.writes import Applied, Write
from memspool.journal import Database, Transaction, open_journal
from memspool.journal.queue.streams import ReadyStream, StreamPolicy
from memspool.journal.queue.totals import Unsaved
from memspool.journal.records import events, tombstones
from memspool.journal.records.events import Appender

log = logging.getLogger(__name__)

_CATCH_UP_SECONDS = 0.3
_RETRY_SECONDS = 1.0
_TRANSACTION_SECONDS = 0.1
_FEW = 20  # a writer forwards so many itself; more are left to the background


class Outbox:
    """Applies an agent's writes to the journal, and spools them while it takes none."""

    def __init__(
        self, database: Database, profile: Profile, committed: Callable[[list[ReadyStream]], None]
    ) -> None:
        """Call the method `committed` after each commit, without keeping its object alive."""
        self.profile, self.style = profile, StreamPolicy()  # the runtime keeps both current
        self.spool = Spool(profile.home)
        self.unsaved = Unsaved()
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

    def put(self, write: Write) -> int | None:
        """Commit a write, or else spool it. Return the id of a tool's job, unless spooled."""
        profile, database = self.profile, self._database
        provider = profile.settings.provider
        envelope = Envelope(os.urandom(16).hex(), profile.name, provider, self.style, time.time())
        with database.short_timeouts():
            if not self.spool.exists() or self._caught_up():
                try:
                    job = self._apply(database, [(envelope, write)], spooled=False)
                except JournalError as error:
                    if not (database.shared or isinstance(error, JournalBusy)):
                        raise
                    self._record_failure(error)
                else:
                    self._failure = None
                    return job
        self.spool.add(envelope, write)
        self.start()
        return None

    def _apply(
        self, database: Database, writes: Iterable[tuple[Envelope, Write]], *, spooled: bool
    ) -> int | None:
        """Apply writes in order, in short transactions, and return the last one's job."""
        left = deque(writes)
        while True:
            woken: list[ReadyStream] = []
            with database.write() as tx:
                closes_at = time.monotonic() + _TRANSACTION_SECONDS
                applied = Applied()
                while left and applied.whole and time.monotonic() < closes_at:
                    applied = self._apply_one(tx, *left[0], woken, spooled=spooled)
                    if applied.whole:
                        left.popleft()
            if database is self._database and (committed := self._committed()):
                committed(woken)
            if not left:
                return applied.job
            time.sleep(0.005)  # the write lock has no queue; let others have it

    def _apply_one(
        self,
        tx: Transaction,
        envelope: Envelope,
        write: Write,
        woken: list[ReadyStream],
        *,
        spooled: bool,
    ) -> Applied:
        at, profile = (envelope.at if spooled else None), envelope.profile
        if spooled and events.was_applied(tx, envelope.id):
            return Applied()
        if spooled and tombstones.has_all_of(tx, profile, write.origin, envelope.at):
            return Applied()
        appender = Appender(tx, profile, envelope.provider, envelope.style, woken, at)
        applied = write.apply(appender, self.profile.settings)
        if applied.whole and (spooled or self._database.shared):
            events.mark_applied(tx, profile, envelope.id)
        if not spooled:
            self.unsaved.save(tx, profile)
        return applied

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
            found = filter(None, map(self.spool.read, paths))
            for profile, writes in groupby(found, lambda each: each[0].profile):
                with self._journal_of(profile) as database:
                    self._apply(database, writes, spooled=True)
        except InvalidInput as error:
            if len(names) > 1:  # which one was it?
                return min(self._forward([name]) for name in names)
            self.spool.set_aside(paths[0])
            log.error("A spooled write was refused, and is in %s: %s", self.spool.refused, error)
        return min(map(self.spool.remove, paths))  # `all` would stop at one that was gone

    def _journal_of(self, name: str) -> "closing[Database] | nullcontext[Database]":
        """Open a profile's journal. A cloned or renamed home has another profile's spool."""
        profile = self.profile
        if name == profile.name or not self._database.shared:
            return nullcontext(self._database)
        settings = profile.settings.model_copy(update={"profile": name})
        return closing(open_journal(replace(profile, settings=settings)))

    def _record_failure(self, error: Exception) -> None:
        if self._failure is None:
            log.warning("Writes wait in %s: %s", self.spool.directory, describe(error))
        self._failure = error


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
