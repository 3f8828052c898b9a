"""Loads a provider, and notices if an incomplete file would send its memories elsewhere."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from memspool.config.files import is_blank, read_bytes, reading_once
from memspool.config.profile import Profile, state_dir
from memspool.config.record import Record, SettingsIncomplete, digest, given
from memspool.config.sources import HomeFiles, Source
from memspool.errors import SettingsError
from memspool.providers.contract import Provider

# Settings that say whose memories they are within one store, which `Provider.store` may leave out.
_NAMES_AN_OWNER = re.compile(r"(?:_id|agent|host)$", re.IGNORECASE)


@dataclass(frozen=True)
class _FilesAlone(HomeFiles):
    """Notes the sources that a provider asks for.

    It hides the environment, which differs among the processes that share the record.
    """

    asked: list[Source] = field(default_factory=list)

    def section(self, *keys: str) -> Source:
        self.asked.append(source := super().section(*keys))
        return source

    def dotenv(self, prefix: str) -> Source:
        self.asked.append(source := super().dotenv(prefix))
        return source

    def variables(self, prefix: str) -> tuple[Source, Source]:
        return Source({}, "the environment", prefix), self.dotenv(prefix)


def load_checked(
    kind: type[Provider], name: str, profile: Profile, *, remember: bool
) -> tuple[Provider, SettingsIncomplete | None]:
    """Return the provider and, if it must not be connected to, the reason."""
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
    if (before := record.get(part)) and (lost := _lost(before, now, values, files)):
        if _destination_digest(provider, values, profile) == before["destination"] and all(
            label.removeprefix(".env: ") in os.environ for label in lost
        ):
            return provider, None  # the environment has what `.env` had, for this process alone
        provider.captures = provider.captures and before["captures"]
        return provider, record.incomplete(str(profile.home / lost[0]))
    if remember:
        record.put(part, now if filled or values else {}, profile.files)
    return provider, None


def confirm_settings(profile: Profile, name: str) -> None:
    """Accept a provider's settings as they are now, after a command has written them."""
    Record(state_dir(profile.home)).put(f"provider {name}", {})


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
    return str(text).replace(f"{profile.home}{os.sep}", "")
