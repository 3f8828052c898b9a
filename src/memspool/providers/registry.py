"""Finds a provider by its name: one of ours, or one that another package adds."""

from importlib import import_module
from pathlib import Path

from memspool.config.profile import Profile, Watch
from memspool.config.record import SettingsIncomplete
from memspool.config.settings import (
    BUILT_IN_PROVIDERS,
    NO_PROVIDER,
    added_providers,
    provider_names,
)
from memspool.errors import SettingsError, describe
from memspool.providers.contract import Provider
from memspool.providers.destination import load_checked


def provider_class(name: str) -> type[Provider]:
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


def _load(
    profile: Profile, name: str, watch: Watch | None
) -> tuple[Provider, SettingsIncomplete | None]:
    kind = provider_class(name)
    if watch:
        watch.add(kind.settings_files(profile))
    remember = watch is not None and watch.remember
    provider, incomplete = load_checked(kind, name, profile, remember=remember)
    if incomplete and watch:
        watch.await_confirmation()
    return provider, incomplete
