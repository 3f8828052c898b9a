"""Holds what a client's sessions share: the settings, the journal, and the way to a worker."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

from memspool.broker import Notification, route_of
from memspool.config import placement
from memspool.config.keywords import Keywords
from memspool.config.profile import Home, Profile, Watch, resolve_home, secrets_in
from memspool.config.stack import StackFiles, redis_url
from memspool.errors import JournalError, MemspoolError, SettingsError
from memspool.events import Kind, Origin, Payload
from memspool.ingest import inbox, launcher, notifier
from memspool.ingest.cleaning import Cleaner
from memspool.ingest.outbox import Outbox
from memspool.journal import Transaction, open_journal
from memspool.journal.queue import requests, workers
from memspool.journal.queue.streams import ReadyStream, StreamPolicy
from memspool.journal.records.events import Appender
from memspool.providers.contract import Provider
from memspool.providers.registry import provider_for_agent
from memspool.recall.cache import RecallCache
from memspool.recall.meaning.request import Asker
from memspool.recall.seen import Seen

log = logging.getLogger(__name__)

T = TypeVar("T")

_RESTART_SECONDS = 1.0  # between attempts to start a stack that does not stay up
_QUIET_SECONDS = 0.05  # a worker that has just heard of the inbox keeps an eye on it
_FOLLOW_SECONDS = 5.0  # between checks of the provider that a fleet's workers use


class Runtime:
    """One home's open journal, outbox and recall cache, with its current settings and provider."""

    def __init__(
        self, home: Home, keywords: Keywords | None = None, *, forwards: bool = True
    ) -> None:
        path, self._claim = resolve_home(home), None
        if keywords:
            placed = placement.place(path, keywords)
            provider_for_agent(placed)  # so that wrong provider_settings leave nothing behind
            placement.record(placed)
            path, keywords = placed.home, placed.files.keywords
            if "provider" in keywords.settings and not placed.in_fleet:
                self._claim = placement.Claim(placed)
        self._has_keywords = bool(keywords and keywords.stamp)
        self._watch = Watch(path, keywords, remember=forwards)  # read-only use records nothing
        profile = self._watch.load()
        self._secrets: tuple[str, ...] = ()
        provider, incomplete = provider_for_agent(profile, self._watch)
        self.database = open_journal(profile)
        self.cache = RecallCache(self.database, profile)
        self.seen = Seen()
        self.meaning = Asker()
        self.stack = StackFiles(profile.home)
        self.settings_problem = str(incomplete) if incomplete else None
        self.outdated = False
        """The settings now name another profile, journal or Redis. That takes a new runtime."""
        self.reads_files = True
        """Whether a tool may upload a file of this machine. The HTTP server turns it off."""
        self._started_at = -_RESTART_SECONDS
        self._quiet_until: dict[Kind, float] = {}
        self.outbox = Outbox(self.database, profile, self._notify_worker)
        self.spool = self.outbox.spool
        self._adopt(profile, provider)
        self._follows_workers = _names_no_provider(profile)
        self._follow_at = 0.0
        self._follow_workers()
        if forwards:
            self.outbox.start()
        if self.database.migrated and launcher.stop_one(profile.home):  # an earlier release's stack
            self.find_worker(start=True)
        self.replace_other_stack()

    @cached_property
    def route(self) -> str:
        """The name under which the broker routes this profile's tasks."""
        return route_of(self.database.id, self.profile.name)

    def refresh(self) -> None:
        """Reload edited settings. A bad edit must not cost a turn, so it only gets reported."""
        try:
            if profile := self._watch.reload():
                self._reload(profile)
            self._follow_workers()
        except SettingsError as error:
            self.settings_problem = str(error)
            log.warning("Keeping the former settings: %s", error)

    def catch_up(self, *, index: bool = False) -> None:
        """Apply the inbox, so that a reader sees every accepted write. `index` indexes them too."""
        inbox.catch_up(self.database, self.profile.name, index=index)

    @contextmanager
    def reading(self, *, index: bool = False) -> Iterator[Transaction]:
        """Catch up and begin a read. A journal that takes no writes is read as it is."""
        with inbox.writes_optional():
            self.catch_up(index=index)
        with self.database.read() as tx:
            yield tx

    @contextmanager
    def appending(self) -> Iterator[Appender]:
        """Open a durable transaction for appending events, and notify a worker afterwards."""
        self.catch_up()
        with self.database.write() as tx:
            appender = Appender(tx, self.profile.name, self.profile.settings.provider, self.style)
            yield appender
        self._notify_worker(appender.woken)

    def ask(
        self,
        origin: Origin,
        payload: Payload,
        lifetime: float,
        timeout: float,
        *,
        urgent: bool = True,
        provider: str | None = None,
    ) -> int:
        """Ask a worker to read from the provider, and return the request's id.

        One that is not `urgent` is left to the scheduler, as notifying takes time from the agent.
        """
        name, provider = self.profile.name, provider or self.profile.settings.provider
        with self.database.write(lock="none", durable=False, timeout=timeout) as tx:
            request = requests.ask(tx, name, provider, origin, payload, lifetime)
            self.outbox.unsaved.save(tx, name)
        self._keep_stack_running()  # in case it stopped before this commit
        if urgent:
            self._notify(Notification(payload.kind, self.route, name, provider, request=request))
        return request

    def wait_for(self, query: Callable[[Transaction], T], seconds: float) -> T:
        """Poll the journal until `query` finds something, or time is up."""

        def look() -> T:
            with self.database.read() as tx:
                return query(tx)

        return poll(look, seconds)

    def find_worker(self, *, start: bool | None = None) -> bool:
        """Say whether a worker is running or starting. Start the local stack if allowed."""
        try:
            if self.stack.running():
                return True
            with self.database.short_timeouts(), self.database.read(snapshot=False) as tx:
                if workers.alive(tx, self.profile.name):
                    return True
            wanted = self.profile.settings.autostart if start is None else start
            may_start = wanted and not self.profile.in_fleet
            if may_start and time.monotonic() - self._started_at >= _RESTART_SECONDS:
                self._started_at = time.monotonic()
                launcher.start(self.profile)
                return True
        except (MemspoolError, OSError) as error:  # the caller's write is on disk all the same
            log.warning("No worker is delivering; work waits in the journal: %s", error)
        return False

    def replace_other_stack(self) -> None:
        """Restart a local stack that runs without this client's keyword settings."""
        profile = self.profile
        if not (self._has_keywords and profile.settings.autostart and self.stack.running()):
            return
        if self.stack.stamp() != profile.files.keywords.stamp and launcher.stop_one(profile.home):
            launcher.start(profile)

    def close(self) -> None:
        """Stop forwarding the spool, and release every connection."""
        if self._claim:
            self._claim.release()
        self.outbox.stop()
        self.cache.close()
        self.meaning.close()
        self.database.close()

    def _reload(self, profile: Profile) -> None:
        self.outdated = profile.identity != self.profile.identity
        if self.outdated:
            raise SettingsError("profile, database_url or redis_url changed; restart this program")
        follows = _names_no_provider(profile)
        if follows and self._follows_workers:
            profile = _with_provider(profile, self.profile.settings.provider)
        provider, incomplete = provider_for_agent(profile, self._watch)
        if incomplete and profile.settings.provider == self.profile.settings.provider:
            raise incomplete
        self._adopt(profile, provider)
        self._follows_workers, self._follow_at = follows, 0.0
        self.settings_problem = str(incomplete) if incomplete else None

    def _follow_workers(self) -> None:
        """In a fleet, take the workers' provider if this home names none."""
        if not self._follows_workers or self.outbox.problem or time.monotonic() < self._follow_at:
            return
        try:
            with self.database.short_timeouts(), self.database.read(snapshot=False) as tx:
                name = workers.announced_provider(tx, self.profile.name)
        except JournalError as error:
            log.warning("The workers' provider cannot be looked up: %s", error)
            self._follow_at = time.monotonic() + _FOLLOW_SECONDS
            return
        if name is None:  # no worker has served this profile yet, so the next call looks again
            return
        if name != self.profile.settings.provider:
            profile = _with_provider(self.profile, name)
            self._adopt(profile, provider_for_agent(profile, self._watch)[0])
        self._follow_at = time.monotonic() + _FOLLOW_SECONDS

    def _adopt(self, profile: Profile, provider: Provider | None) -> None:
        self.provider = provider
        self.style = (
            StreamPolicy(provider.one_stream, provider.gather_turns) if provider else StreamPolicy()
        )
        # Former keys stay redacted, as the file that held them may be empty only for a moment.
        keys = (*self._secrets, *(provider.secrets if provider else ()))
        self._secrets = secrets_in(os.environ, profile.files.env, keys=keys)
        self.cleaner = Cleaner(profile.settings.max_event_bytes, self._secrets)
        self.profile = self.outbox.profile = profile
        self.outbox.style = self.style

    def _keep_stack_running(self) -> None:
        if self.profile.settings.autostart and not self.profile.in_fleet:
            self.find_worker()

    def _notify_worker(self, woken: Sequence[ReadyStream], in_inbox: Kind | None = None) -> None:
        self._keep_stack_running()
        name, provider = self.profile.name, self.profile.settings.provider
        for stream in woken:
            self._notify(Notification.for_stream(self.route, name, stream))
        if in_inbox and time.monotonic() >= self._quiet_until.get(in_inbox, 0):
            self._quiet_until[in_inbox] = time.monotonic() + _QUIET_SECONDS
            self._notify(Notification(in_inbox, self.route, name, provider))

    def _notify(self, notification: Notification) -> None:
        if url := redis_url(self.profile):
            notifier.notify(url, notification)


def poll(look: Callable[[], T], seconds: float) -> T:
    """Call `look` less and less often, until it finds something or time is up."""
    started = time.monotonic()
    while True:
        found, waited = look(), time.monotonic() - started
        if found or waited >= seconds:
            return found
        time.sleep(min(0.002 + waited / 20, 0.05, seconds - waited))


def _names_no_provider(profile: Profile) -> bool:
    return profile.in_fleet and "provider" not in profile.settings.model_fields_set


def _with_provider(profile: Profile, name: str) -> Profile:
    return replace(profile, settings=profile.settings.model_copy(update={"provider": name}))
