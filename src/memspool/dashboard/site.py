"""What all requests share: the way to the journal, and the latest summary of it."""

import asyncio
import secrets
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from memspool.client import status
from memspool.client.operations import Chosen
from memspool.config.profile import Profile
from memspool.dashboard import summary
from memspool.dashboard.history import History
from memspool.dashboard.summary import Summary
from memspool.errors import InvalidInput, JournalBusy, SettingsError
from memspool.journal import Database, Transaction, open_journal
from memspool.workers.monitoring.threads import in_thread
from memspool.workers.monitoring.waiting import database_of

T = TypeVar("T")

JOURNAL_SECONDS = 8.0
"""How long a page waits for the journal before it reports that as a problem."""

_FRESH_SECONDS = 1.0
_USABLE_SECONDS = 15.0
_PROPOSALS_KEPT = 8


class Site:
    """The state of Memspool's pages. No call to the journal runs on the event loop."""

    def __init__(self, profile: Profile, *, may_act: bool) -> None:
        self.profile = profile
        self.may_act = may_act
        self.form_token = secrets.token_urlsafe()
        """Every form sends this back. Another site cannot read it, and so cannot forge a form."""
        # On SQLite each has one reader, and a long search must not hold up the Queue page.
        self._for_summary, self._for_jobs = open_journal(profile), open_journal(profile)
        self._history = History()
        self._reading: asyncio.Future[Summary] | None = None
        self._latest: Summary | None = None
        self._read_at = self._fresh_until = self._changed_at = 0.0
        self._proposals: dict[str, dict[str, Chosen]] = {}

    async def summary(self) -> Summary:
        """Return a summary of the journal. All viewers share one, and one reading at a time."""
        while self._latest is None or time.monotonic() > self._fresh_until:
            if self._reading is None:
                self._reading = asyncio.ensure_future(self._read_summary())
                self._reading.add_done_callback(_mark_as_seen)
            # A huge backlog takes a while to count. Meanwhile, the last count will do.
            is_usable = time.monotonic() - self._read_at < _USABLE_SECONDS
            if self._latest and is_usable:
                await asyncio.wait([self._reading], timeout=0.2)
                if self._latest:
                    break
            else:
                await within_time(self._reading)
        return self._latest

    async def read(self, query: Callable[[Transaction], T]) -> T:
        """Run a query in a thread, and raise a `JournalError` if it fails or takes too long."""

        def run() -> T:
            with self._for_jobs.read() as tx:
                return query(tx)

        return await within_time(in_thread(run))

    def database_of(self, name: str) -> Database:
        """Return the database through which to change a profile's jobs."""
        return database_of(self.profile, self._for_jobs, name)

    def changed(self) -> None:
        """Drop the summary, so that the next page shows what an action has done."""
        self._latest, self._changed_at = None, time.monotonic()

    def propose(self, chosen: dict[str, Chosen]) -> str:
        """Keep a choice of jobs until it is confirmed, so that no later job joins it unseen."""
        key = secrets.token_urlsafe()
        self._proposals = dict([*self._proposals.items(), (key, chosen)][-_PROPOSALS_KEPT:])
        return key

    def confirm(self, key: str) -> dict[str, Chosen]:
        """Return the jobs that were proposed under this key, once."""
        if key not in self._proposals:
            raise InvalidInput("that confirmation has expired; choose the jobs again")
        return self._proposals.pop(key)

    async def _read_summary(self) -> Summary:
        started = time.monotonic()
        try:
            found = await in_thread(self._summarize)
        except Exception:
            self._latest = None
            raise
        finally:
            self._reading = None
        if started > self._changed_at:
            self._latest, self._read_at = found, time.monotonic()
            # Resting for three times the reading's length leaves the journal to the workers.
            rest = min(3 * (self._read_at - started), _USABLE_SECONDS / 2)
            self._fresh_until = self._read_at + max(rest, _FRESH_SECONDS)
        return found

    def _summarize(self) -> Summary:
        """Read the journal under the home's present settings, as a switch changes the provider."""
        problems = []
        try:
            if (profile := Profile.load(self.profile.home)).identity != self.profile.identity:
                raise SettingsError("profile, database_url or redis_url changed; restart Flower")
            self.profile = profile
        except SettingsError as error:
            problems.append(status.cause_and_remedy(error))
        found = summary.read(self.profile, self._for_summary, self._history)
        return replace(found, problems=problems + found.problems)


async def within_time(call: asyncio.Future[T]) -> T:
    """Wait for a call to the journal, but not for ever. One that is too slow runs on."""
    call.add_done_callback(_mark_as_seen)
    await asyncio.wait([call], timeout=JOURNAL_SECONDS)
    if not call.done():
        raise JournalBusy(
            f"the journal has not answered for {JOURNAL_SECONDS:g} s; look at its server and disk"
        )
    return call.result()


def _mark_as_seen(call: asyncio.Future[T]) -> None:
    """Keep asyncio from logging an error that came too late. The next request meets it anew."""
    if not call.cancelled():
        call.exception()
