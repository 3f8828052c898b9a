"""Finds a provider by its name: one of ours, or one that another package adds."""

from importlib import import_module

from memspool.config.profile import Profile, Watch
from memspool.config.settings import (
    BUILT_IN_PROVIDERS,
    NO_PROVIDER,
    added_providers,
    provider_names,
)
from memspool.errors import SettingsError, describe
from memspool.providers.contract import Provider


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
    kind = provider_class(name)
    if watch:
        watch.add(kind.settings_files(profile))
    return kind(profile)


def active_provider(profile: Profile, watch: Watch | None = None) -> Provider | None:
    """None if memory is turned off."""
    name = profile.settings.provider
    return None if name == NO_PROVIDER else load_provider(profile, name, watch)
