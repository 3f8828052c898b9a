"""The adapter contract and one package for each provider."""

from importlib import import_module

from memspool.config.profile import Profile
from memspool.config.settings import PROVIDER_NAMES
from memspool.errors import SettingsError
from memspool.providers.contract import Provider

SETTINGS_FILES = ("mem0.json",)
"""The providers' own files in a home, watched for changes beside `config.yaml` and `.env`."""


def load_provider(profile: Profile, name: str) -> Provider:
    """Read a provider's settings. This opens no store and makes no request."""
    if name not in PROVIDER_NAMES:
        raise SettingsError(f"this version of Memspool has no provider {name!r}; upgrade it")
    provider: Provider = import_module(f"{__name__}.{name}").load(profile)
    return provider
