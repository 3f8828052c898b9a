"""What each check is given, a `DoctorContext`, and what it reports, a `Finding`."""

import errno
import os
import shlex
import shutil
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import Literal, TypeVar

from memspool.config.files import read_env
from memspool.config.profile import Profile, secrets_in
from memspool.config.settings import NO_PROVIDER, Settings, own_sources, provider_names
from memspool.config.sources import HomeFiles, parse
from memspool.errors import MemspoolError, SettingsError
from memspool.journal import Database, open_journal
from memspool.journal.db.sqlite.database import SqliteDatabase
from memspool.journal.db.sqlite.files import explain
from memspool.journal.records import identity
from memspool.providers.contract import Provider
from memspool.providers.registry import active_provider, provider_class

T = TypeVar("T")

_ESSENTIAL = ("profile", "database_url", "redis_url", "autostart")
_LOCK_SECONDS = 5
_LEAST_ROOM = 1024 * 1024


class Condition(Enum):
    """What the next use of a journal would find."""

    UNPREPARED = auto()
    """Its next use creates it, or brings its format up to date."""
    RELOCATED = auto()
    """Copied or moved here, and not used since."""
    READY = auto()


class DoctorContext:
    """The home being checked. Each fact is looked up once, and a failure is kept for its check."""

    def __init__(self, home: Path, hermes: Path | None, timeout: float) -> None:
        self.home = home
        self.hermes = hermes
        self.timeout = timeout
        self.failures: dict[str, MemspoolError] = {}
        self.broker_is_down = False

    @cached_property
    def profile(self) -> Profile | None:
        """The profile. If a setting is wrong, only its journal and broker settings are kept."""
        if profile := self._attempt("settings", lambda: Profile.load(self.home)):
            return profile
        with suppress(SettingsError):  # the first failure says as much
            return _essentials(HomeFiles.read(self.home))
        return None

    @cached_property
    def provider(self) -> Provider | None:
        """The active provider, or None if memory is off or the settings are wrong."""
        profile = self.profile
        return self._attempt("settings", lambda: active_provider(profile)) if profile else None

    @cached_property
    def journal(self) -> Condition | None:
        """The condition of the journal, or None if it cannot be found out."""
        profile = self.profile
        return self._attempt("journal", lambda: _condition_of(profile)) if profile else None

    @cached_property
    def database(self) -> Database | None:
        """The open journal, or None if opening it would change anything."""
        ready = self.journal is Condition.READY
        return open_journal(self.profile, timeout=_LOCK_SECONDS) if self.profile and ready else None

    @property
    def settings_are_wrong(self) -> bool:
        return self.provider is None and "settings" in self.failures

    @property
    def in_fleet(self) -> bool:
        return self.profile is not None and self.profile.in_fleet

    @cached_property
    def secrets(self) -> tuple[str, ...]:
        """The keys that must not be printed."""
        env: dict[str, str] = {}
        with suppress(SettingsError):  # reported with the settings
            env = read_env(self.home / ".env")
        keys = list(self.provider.secrets) if self.provider else []
        return secrets_in(os.environ, env, keys=keys)

    def providers_files(self) -> list[Path]:
        """List every provider's settings files, as an inactive one leaves its key behind."""
        files: list[Path] = []
        profile = self.profile or Profile(HomeFiles(self.home, {}, {}), parse(Settings))
        for name in provider_names():
            with suppress(SettingsError):  # of the active one, reported with the settings
                files += provider_class(name).settings_files(profile)
        return files

    def close(self) -> None:
        """Close the journal, if it was opened."""
        if database := vars(self).get("database"):
            database.close()

    def _attempt(self, what: str, look: Callable[[], T]) -> T | None:
        try:
            return look()
        except MemspoolError as error:
            self.failures[what] = error
            return None


class _RollBack(Exception):
    """Undoes a trial write."""


def _condition_of(profile: Profile) -> Condition:
    """Look at a journal without creating, migrating or adopting it, as opening it would.

    Raise `JournalError` if it cannot be read, is damaged, or would take no write.
    """
    if profile.postgres_url:
        with closing(open_journal(profile, timeout=_LOCK_SECONDS)) as server:
            if not server.is_prepared():
                server.check_may_prepare()
                return Condition.UNPREPARED
            server.verify()
            return _after_trial_write(server)
    path = profile.journal_path
    with closing(SqliteDatabase(path, _LOCK_SECONDS)) as database:
        if not database.is_prepared():
            return Condition.UNPREPARED
        database.verify(afresh=True)
        with database.read() as tx:
            if identity.is_from_elsewhere(tx, profile):
                return Condition.RELOCATED
        if shutil.disk_usage(path).free < _LEAST_ROOM:
            raise explain(OSError(errno.ENOSPC, "no room"), path)
        return _after_trial_write(database)


def _after_trial_write(database: Database) -> Condition:
    with (
        suppress(_RollBack),
        database.short_timeouts(),
        database.write(lock="none", durable=False) as tx,
    ):
        identity.touch(tx)
        raise _RollBack
    return Condition.READY


def _essentials(files: HomeFiles) -> Profile:
    sources = (source.only(*_ESSENTIAL) for source in own_sources(files))
    return Profile(files, parse(Settings, *sources).model_copy(update={"provider": NO_PROVIDER}))


@dataclass(frozen=True)
class Finding:
    """One result of a check."""

    level: Literal["ok", "skipped", "warning", "problem"]
    message: str
    cure: str | None = None  # the remedy, under its key in the JSON output


def ok(message: str) -> Finding:
    """Report that all is well."""
    return Finding("ok", message)


def skipped(reason: str) -> Finding:
    """Report why a check could not be made."""
    return Finding("skipped", f"Not checked, as {reason}.")


def warning(message: str, remedy: str) -> Finding:
    """Report something that looks wrong, but may be intended."""
    return Finding("warning", message, remedy)


def problem(message: str, remedy: str) -> Finding:
    """Report something that is wrong."""
    return Finding("problem", message, remedy)


def quote(*words: str | Path) -> str:
    """Format a command so that it can be pasted into a shell."""
    return f"`{shlex.join(map(str, words))}`"
