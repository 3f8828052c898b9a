"""Finds and loads a provider, and notices if a cut-off file would send its memories elsewhere."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from memspool.config.files import is_blank, read_bytes, reading_once
from memspool.config.profile import Profile, Watch, state_dir
from memspool.config.record import Record, SettingsIncomplete, digest, given
from memspool.config.settings import (
    BUILT_IN_PROVIDERS,
    NO_PROVIDER,
    added_providers,
    provider_names,
)
from memspool.config.sources import HomeFiles, Source
from memspool.errors import SettingsError, describe
from memspool.providers.contract import Provider

# Settings that say whose memories they are within one store, which `Provider.store` may leave out.
_NAMES_AN_OWNER = re.compile(r"(?:_id|agent|host)$", re.IGNORECASE)


def provider_class(name: str) -> type[Provider]:
    """Import a provider by its name: one of ours, or one that another package adds."""
    if name in BUILT_IN_PROVIDERS:
        ours: type[Provider] = import_module(f"memspool.providers.{name}").load
        return ours
    if (point := added_providers().get(name)) is None:
        raise SettingsError(
            f"Memspool has no provider {name[:40]!r}; it has {', '.join(provider_names())}"
        )
    try:
        found = point.load()
    except Exception as error:  # noqa: BLE001 - another package's code
        reason = str(error) if isinstance(error, ImportError) else describe(error)
        raise SettingsError(f"the provider {name!r} cannot be imported: {reason}") from None
    if not (isinstance(found, type) and issubclass(found, Provider)):
        raise SettingsError(f"the entry point {point.value} is no subclass of Provider")
    return found


def load_provider(profile: Profile, name: str, watch: Watch | None = None) -> Provider:
    """Read a provider's settings, and `watch` its files. This makes no request."""
    provider, incomplete = _load(profile, name, watch)
    if incomplete:
        raise incomplete
    return provider


def active_provider(profile: Profile) -> Provider | None:
    """Return the provider, or None if memory is turned off. Incomplete settings are an error."""
    provider, incomplete = provider_for_agent(profile)
    if incomplete:
        raise incomplete
    return provider


def provider_for_agent(
    profile: Profile, watch: Watch | None = None
) -> tuple[Provider | None, SettingsIncomplete | None]:
    """Return the active provider, and what its settings have lost.

    An agent only journals writes under the provider's name, so it can start while a file is cut.
    """
    name = profile.settings.provider
    provider, incomplete = (None, None) if name == NO_PROVIDER else _load(profile, name, watch)
    return provider, profile.incomplete or incomplete


def record_settings(home: Path) -> None:
    """Record the settings that a command has written, before any agent has read them."""
    watch = Watch(home)
    provider_for_agent(watch.load(), watch)


def confirm_settings(profile: Profile, name: str) -> None:
    """Accept a provider's settings as they are now, after a command has written them."""
    Record(state_dir(profile.home)).put(f"provider {name}", {})


@dataclass(frozen=True)
class _FilesAlone(HomeFiles):
    """Records the sources that a provider reads, and hides each process's own environment."""

    asked: list[Source] = field(default_factory=list)
    given: list[Source] = field(default_factory=list)

    def provider_settings(self, provider: str, known: Collection[str]) -> Source:
        self.given.append(source := super().provider_settings(provider, known))
        return source

    def section(self, *keys: str) -> Source:
        self.asked.append(source := super().section(*keys))
        return source

    def dotenv(self, prefix: str) -> Source:
        self.asked.append(source := super().dotenv(prefix))
        return source

    def variables(self, prefix: str) -> tuple[Source, Source]:
        return Source({}, "the environment", prefix), self.dotenv(prefix)


def _load(
    profile: Profile, name: str, watch: Watch | None
) -> tuple[Provider, SettingsIncomplete | None]:
    """Return the provider and, if it must not be connected to, the reason."""
    kind = provider_class(name)
    if watch:
        watch.add(kind.settings_files(profile))
    record, part = Record(state_dir(profile.home)), f"provider {name}"
    files = _FilesAlone(**vars(profile.files))
    with reading_once():
        paths = kind.settings_files(replace(profile, files=files))
        filled = [_relative(path, profile) for path in paths if not is_blank(read_bytes(path))]
        provider = kind(profile)
        try:
            alone = kind(replace(profile, files=files))
        except SettingsError:  # the environment overrides a wrong value
            alone = provider
    by_keyword = any(source.values for source in files.given)
    keywords = profile.files.keywords
    if keywords.provider_settings and keywords.settings["provider"] == name and not by_keyword:
        raise SettingsError(f"the provider {name!r} takes no provider_settings")
    values = {
        _relative(source.label(key), profile): value
        for source in files.asked
        for key in source.values
        if (value := given(source, key)) is not None
    }
    now = {
        "destination": _destination_digest(alone, values, profile),
        "captures": alone.captures,
        "files": filled,
        "lengths": {label: len(value) for label, value in values.items()},
    }
    before = record.get(part)
    if by_keyword:
        now["by_keyword"] = True
    elif before.get("by_keyword") and before["destination"] != now["destination"]:
        if watch:
            watch.await_confirmation()
        return provider, SettingsIncomplete(
            f"{name}'s settings were last given by keyword, and without them memory would go "
            f"elsewhere; run the program that gives them or, if the change is meant, delete "
            f"{record.path}"
        )
    if before and (lost := _lost(before, now, values, files)):
        if _destination_digest(provider, values, profile) == before["destination"] and all(
            label.removeprefix(".env: ") in os.environ for label in lost
        ):
            return provider, None  # the environment has what `.env` had, for this process alone
        provider.captures = provider.captures and before["captures"]
        if watch:
            watch.await_confirmation()
        return provider, record.incomplete(str(profile.files.outer / lost[0]))
    if watch and watch.remember:
        record.put(part, now if filled or values or by_keyword else {}, profile.files)
    return provider, None


def _lost(
    before: Mapping[str, Any], now: Mapping[str, Any], values: Mapping[str, str], files: HomeFiles
) -> list[str]:
    """List the emptied files, and the lost settings on which the destination may depend."""
    moved = before["destination"] != now["destination"]
    return [name for name in before["files"] if name not in now["files"]] + [
        label
        for label, length in before["lengths"].items()
        if moved or _NAMES_AN_OWNER.search(label)
        if label not in values or (len(values[label]) < length and files.ends_in(values[label]))
    ]


def _destination_digest(provider: Provider, values: Mapping[str, str], profile: Profile) -> str:
    """Sum up where memories go. The keys count, as they choose the account at a service."""
    try:
        store = provider.store()
    except SettingsError:  # `connect` reports it
        store = None
    place = str(store[0]) if store else sorted(values.items())
    return digest(_relative([place, sorted(provider.secrets), provider.captures], profile))


def _relative(text: object, profile: Profile) -> str:
    """Leave out the home's path, so that the record holds wherever the home is mounted."""
    inside = str(text).replace(f"{profile.home}{os.sep}", "")
    return inside.replace(f"{profile.files.outer}{os.sep}", "")
