"""One profile as a worker serves it: its journal, its current settings and its adapters."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from memspool.broker import route_of
from memspool.config.profile import Profile, Watch
from memspool.config.record import SettingsIncomplete
from memspool.config.settings import DEFAULT_PROVIDER, NO_PROVIDER
from memspool.errors import JournalBusy, JournalUnreachable, SettingsError
from memspool.journal import Transaction, open_journal
from memspool.journal.db.database import Lock
from memspool.journal.queue import providers, workers
from memspool.journal.queue.jobs import Lease
from memspool.journal.queue.limits import Limits
from memspool.journal.search.recall_state import JournalNotes
from memspool.providers.contract import Adapter, Provider
from memspool.providers.outcomes import Misconfigured
from memspool.providers.registry import load_provider
from memspool.recall.cache import RecallCache
from memspool.tasks.commits import SharedCommits
from memspool.tasks.ownership import Ownership

log = logging.getLogger(__name__)

T = TypeVar("T")

_TIMEOUT_SECONDS = 10
_OUTAGE_SECONDS = 600


class ProfileContext:
    """What all of a worker's tasks for one profile share. It is safe across threads."""

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.name = profile.name
        self.database = open_journal(profile, timeout=_TIMEOUT_SECONDS)
        self.commits = SharedCommits()
        self.route = route_of(self.database.id, self.name)
        self.cache = RecallCache(self.database, profile)
        self.leases: set[Lease] = set()
        """The leases in hand, which the worker keeps renewing."""
        self.listens = True
        """This worker can serve the active provider, and so should hear agents' notifications."""
        self.runs = 0
        """How many delivery tasks have ended."""
        self.delivered_at = 0.0
        """When a task last delivered a job, by the monotonic clock."""
        self.outdated = False
        """The settings now name another profile, journal or Redis. That takes a new worker."""

        self._lock = threading.RLock()
        self._watch = Watch(profile.home, profile.files.keywords)
        self._settings_read = False
        self._has_had_home = profile.home.is_dir()  # variables alone may configure a worker
        self._unrecorded: Profile | None = None
        """New settings that the journal has yet to hear of, if writing to it failed."""
        self._default_was_used = False
        self._providers: dict[str, Provider] = {}
        self._adapters: dict[str, Adapter] = {}
        self._retired: list[Adapter] = []
        self._users = 0
        self._ownership: dict[str, Ownership] = {}

    def refresh(self) -> None:
        """Reload the settings if a file has changed, and then try held work again."""
        self._reload()
        if (profile := self._unrecorded) is None:
            return
        with self.database.write() as tx:
            providers.forget_refusals(tx, self.name)
            providers.retry_now(tx, self.name)
            if self.database.shared:
                workers.announce_provider(tx, self.name, profile.settings.provider)
                self._default_was_used = workers.ever_announced(tx, self.name, DEFAULT_PROVIDER)
        if self._unrecorded is profile:
            self._unrecorded = None

    def _reload(self) -> None:
        with self._lock:
            try:
                if not self._watch.has_changed() or self._home_is_gone():
                    return
                if (profile := self._watch.reload()) is None:
                    return
            except SettingsError as error:
                log.error("Keeping the former settings: %s", error)
                return
            if profile.identity != self.profile.identity:
                self.outdated = True
                return
            self.profile = profile
            self._providers = {
                name: former
                for name, former in self._providers.items()
                if self._is_incomplete(name)
            }
            for name in self._adapters.keys() - self._providers.keys():
                self._retired.append(self._adapters.pop(name))
        if self._settings_read:
            log.info("Took up the new settings of %s", self.name)
        self._settings_read, self._unrecorded = True, profile
        self._has_had_home = self._has_had_home or profile.home.is_dir()

    def _home_is_gone(self) -> bool:
        """Say whether the home was removed. Reading its settings or its stores would create it."""
        return self._has_had_home and not self.profile.home.is_dir()

    def _is_incomplete(self, name: str) -> bool:
        """Say whether an incomplete file would redirect this provider's memories."""
        try:
            load_provider(self.profile, name, self._watch)
        except SettingsIncomplete as error:
            log.error("%s", error)
            return True
        except SettingsError:
            return False  # the next use of the provider holds the work, and records why
        return False

    def provider(self, name: str) -> Provider:
        """Return a provider with the current settings, or raise `Misconfigured`."""
        # Callers may be in a transaction, and must not wait for an adapter that is connecting.
        if loaded := self._providers.get(name):
            return loaded
        with self._lock:
            if name not in self._providers:
                if self._home_is_gone():
                    raise Misconfigured(f"the home {self.profile.home} has been removed")
                try:
                    provider = load_provider(self.profile, name, self._watch)
                except SettingsError as error:
                    raise Misconfigured(str(error)) from None
                self._refuse_unchosen_default(name, provider)
                self._providers[name] = provider
            return self._providers[name]

    def usable_provider(self, name: str) -> Provider | None:
        """Return a provider, or None if its settings are wrong, which each use of it records."""
        try:
            return None if name == NO_PROVIDER else self.provider(name)
        except Misconfigured:
            return None

    def _refuse_unchosen_default(self, name: str, provider: Provider) -> None:
        """Make no new store for an agent that fell back on the default before any worker ran."""
        active = self.profile.settings.provider
        if (
            self.profile.in_fleet
            and name == DEFAULT_PROVIDER != active
            and not self._default_was_used
        ):
            store = provider.store()
            if store and not Path(store[0]).exists():
                raise Misconfigured(
                    f"an agent wrote to {name}, which is the default, but the workers use {active} "
                    f"and have no {name} store; run `memspool switch {active} --replay` in "
                    "the agent's home"
                )

    def limits(self, name: str) -> Limits:
        """Return the limits on writes to a provider."""
        settings = self.profile.settings
        try:
            one_at_a_time = self.provider(name).one_stream
        except Misconfigured:
            one_at_a_time = False  # nothing will be sent
        concurrent = 1 if one_at_a_time else settings.max_concurrent_writes
        return Limits(concurrent, settings.max_writes_per_minute)

    @contextmanager
    def adapter(self, name: str) -> Iterator[Adapter]:
        """Lend a provider's adapter. One that new settings replace is closed once it is unused."""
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
        """Say whether this worker may use a provider. A local store may be another's."""
        if self._home_is_gone():
            return False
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
        if not self._home_is_gone():
            for ownership in list(self._ownership.values()):
                ownership.claim()
        self.listens = self.serves(self.profile.settings.provider)

    def record(self, work: Callable[[Transaction], T], lock: Lock = "rows") -> T:
        """Record what a provider has done, in a transaction of its own."""

        def transaction() -> T:
            with self.database.write(lock=lock) as tx:
                return work(tx)

        return self.persistently(transaction)

    def persistently(self, transaction: Callable[[], T]) -> T:
        """Run a transaction, waiting out a lock or an outage, so that nothing is sent again."""
        deadline = time.monotonic() + _OUTAGE_SECONDS
        while True:
            try:
                return transaction()
            except (JournalBusy, JournalUnreachable) as error:
                in_doubt = isinstance(error, JournalUnreachable) and error.in_doubt
                if in_doubt or time.monotonic() > deadline:
                    raise
            time.sleep(0.2)

    def close(self) -> None:
        """Close the adapters, the cache and the journal, and give up the local stores."""
        with self._lock:
            for adapter in (*self._retired, *self._adapters.values()):
                adapter.close()
            for ownership in self._ownership.values():
                ownership.release()
        self.cache.close()
        self.database.close()
