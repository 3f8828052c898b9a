"""What each check is given, a `DoctorContext`, and what it reports, a `Finding`."""

import os
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, TypeVar

from memspool.config.files import read_env
from memspool.config.profile import Profile, secrets_in
from memspool.config.settings import NO_PROVIDER, Settings, own_sources, provider_names
from memspool.config.sources import HomeFiles, parse
from memspool.errors import MemspoolError, SettingsError
from memspool.journal import Database, open_journal
from memspool.journal.condition import Condition, condition_of
from memspool.providers.contract import Provider
from memspool.providers.registry import active_provider, provider_class

T = TypeVar("T")

_ESSENTIAL = ("profile", "database_url", "redis_url", "autostart")


class DoctorContext:
    def __init__(self, home: Path, hermes: Path | None, timeout: float) -> None:
        self.home = home
        self.hermes = hermes
        self.timeout = timeout
        self.failures: dict[str, MemspoolError] = {}
        self.broker_is_down = False

    @cached_property
    def profile(self) -> Profile | None:
        """After a wrong setting, it has only those that lead to the journal and the broker."""
        if profile := self._tried("settings", lambda: Profile.load(self.home)):
            return profile
        with suppress(SettingsError):  # the first failure says as much
            return _essentials(HomeFiles.read(self.home))
        return None

    @cached_property
    def provider(self) -> Provider | None:
        profile = self.profile
        return self._tried("settings", lambda: active_provider(profile)) if profile else None

    @cached_property
    def journal(self) -> Condition | None:
        profile = self.profile
        return self._tried("journal", lambda: condition_of(profile)) if profile else None

    @cached_property
    def database(self) -> Database | None:
        """Only where opening it changes nothing."""
        ready = self.journal is Condition.READY
        return open_journal(self.profile, timeout=5) if self.profile and ready else None

    @property
    def settings_are_wrong(self) -> bool:
        return self.provider is None and "settings" in self.failures

    @property
    def in_a_fleet(self) -> bool:
        return self.profile is not None and self.profile.in_fleet

    @cached_property
    def secrets(self) -> tuple[str, ...]:
        env: dict[str, str] = {}
        with suppress(SettingsError):  # reported with the settings
            env = read_env(self.home / ".env")
        keys = list(self.provider.secrets) if self.provider else []
        return secrets_in(os.environ, env, keys=keys)

    def providers_files(self) -> list[Path]:
        """Of every provider, as one that is no longer active leaves its key behind."""
        files: list[Path] = []
        profile = self.profile or Profile(HomeFiles(self.home, {}, {}), parse(Settings))
        for name in provider_names():
            with suppress(SettingsError):  # of the active one, reported with the settings
                files += provider_class(name).settings_files(profile)
        return files

    def close(self) -> None:
        if database := vars(self).get("database"):
            database.close()

    def _tried(self, what: str, look: Callable[[], T]) -> T | None:
        try:
            return look()
        except MemspoolError as error:
            self.failures[what] = error
            return None


def _essentials(files: HomeFiles) -> Profile:
    sources = (source.only(*_ESSENTIAL) for source in own_sources(files))
    return Profile(files, parse(Settings, *sources).model_copy(update={"provider": NO_PROVIDER}))


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "skipped", "warning", "problem"]
    message: str
    cure: str | None = None


def ok(message: str) -> Finding:
    return Finding("ok", message)


def skipped(reason: str) -> Finding:
    return Finding("skipped", f"Not checked, as {reason}.")


def warning(message: str, cure: str) -> Finding:
    """For what may be meant."""
    return Finding("warning", message, cure)


def problem(message: str, cure: str) -> Finding:
    return Finding("problem", message, cure)


def command(*words: str | Path) -> str:
    """Ready to paste into a shell."""
    return f"`{shlex.join(map(str, words))}`"
