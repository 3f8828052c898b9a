"""One profile as a worker serves it: its journal, its current settings and its adapters."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from memspool.broker import route_of
from memspool.config.profile import Profile, Watch
from memspool.errors import JournalUnreachable, SettingsError
from memspool.journal import Transaction, open_journal, providers
from memspool.journal.limits import Limits
from memspool.journal.streams import Lease
from memspool.providers.contract import Adapter, Provider
from memspool.providers.outcomes import Misconfigured
from memspool.providers.registry import load_provider
from memspool.recall.cache import RecallCache
from memspool.tasks.commits import SharedCommits
from memspool.tasks.notes import JournalNotes
from memspool.tasks.ownership import Ownership

log = logging.getLogger(__name__)

T = TypeVar("T")

_PATIENCE_SECONDS = 10
_OUTAGE_SECONDS = 600


class Site:
    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.name = profile.name
        self.database = open_journal(profile, patience=_PATIENCE_SECONDS)
        self.commits = SharedCommits(self.database)
        self.route = route_of(self.database.id, self.name)
        self.cache = RecallCache(self.database, profile)
        self.leases: set[Lease] = set()
        """Those in hand, which the worker keeps renewing."""
        self.listens = True
        """This worker can serve the active provider, and so should hear agents' rings."""
        self.runs = 0
        """Grows whenever a task lets go of a stream."""
        self.outdated = False
        """The settings now name another profile, journal or Redis. That takes a new worker."""

        self._lock = threading.RLock()
        self._watch = Watch(profile.home)
        self._settings_read = False
        self._providers: dict[str, Provider] = {}
        self._adapters: dict[str, Adapter] = {}
        self._retired: list[Adapter] = []
        self._users = 0
        self._ownership: dict[str, Ownership] = {}

    def refresh(self) -> None:
        """If a settings file changed, take it up and try held work again."""
        with self._lock:
            try:
                if (profile := self._watch.reload()) is None:
                    return
            except SettingsError as error:
                log.error("Keeping the former settings: %s", error)
                return
            if profile.identity != self.profile.identity:
                self.outdated = True
                return
            self.profile = profile
            self._retired += self._adapters.values()
            self._providers, self._adapters = {}, {}
        if self._settings_read:
            log.info("Took up the new settings of %s", self.name)
        self._settings_read = True
        with self.database.write() as tx:
            providers.forget_refusals(tx, self.name)
            providers.hasten(tx, self.name)

    def provider(self, name: str) -> Provider:
        with self._lock:
            if name not in self._providers:
                try:
                    self._providers[name] = load_provider(self.profile, name, self._watch)
                except SettingsError as error:
                    raise Misconfigured(str(error)) from None
            return self._providers[name]

    def limits(self, name: str) -> Limits:
        settings = self.profile.settings
        try:
            one_at_a_time = self.provider(name).one_stream
        except Misconfigured:
            one_at_a_time = False  # nothing will be sent
        concurrent = 1 if one_at_a_time else settings.max_concurrent_writes
        return Limits(concurrent, settings.max_writes_per_minute)

    @contextmanager
    def adapter(self, name: str) -> Iterator[Adapter]:
        with self._lock:
            if name not in self._adapters:
                self._close_retired()  # first, as a store may admit only one opener
                self._adapters[name] = made = self.provider(name).connect()
                if not hasattr(made, "notes"):  # another package's adapter may use the name
                    made.notes = JournalNotes(self.database, self.name, name)
            adapter = self._adapters[name]
            self._users += 1
        try:
            yield adapter
        finally:
            with self._lock:
                self._users -= 1
                self._close_retired()

    def _close_retired(self) -> None:
        while self._retired and not self._users:
            self._retired.pop().close()

    def serves(self, name: str) -> bool:
        """False of a store on local disk that another worker owns."""
        with self._lock:
            try:
                if not self.provider(name).local:
                    return True
            except Misconfigured:
                return True  # so that a delivery puts the reason on record
            if name not in self._ownership:
                self._ownership[name] = Ownership(self.database, self.profile, name)
        return self._ownership[name].claim()

    def keep_stores(self) -> None:
        """Hold on to the local stores that are ours, and take the active one if it is free."""
        for ownership in list(self._ownership.values()):
            ownership.claim()
        self.listens = self.serves(self.profile.settings.provider)

    def record(self, work: Callable[[Transaction], T]) -> T:
        """Write down what a provider has done. To give up on that would mean sending it again."""
        deadline = time.monotonic() + _OUTAGE_SECONDS
        while True:
            try:
                return self.commits.run(work)
            except JournalUnreachable as error:
                if error.in_doubt or time.monotonic() > deadline:
                    raise
            time.sleep(0.2)

    def close(self) -> None:
        with self._lock:
            for adapter in (*self._retired, *self._adapters.values()):
                adapter.close()
            for ownership in self._ownership.values():
                ownership.release()
        self.cache.close()
        self.database.close()
