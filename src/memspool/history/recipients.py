"""What `forget` and `prune` need to know of a provider, whatever state its settings are in."""

from dataclasses import dataclass, field

from memspool.config.profile import Profile
from memspool.errors import SettingsError
from memspool.journal.streams import Style
from memspool.providers.registry import load_provider, provider_class


@dataclass(frozen=True)
class Recipient:
    """A provider that has been sent something, whether or not it is still the active one."""

    cannot_forget: str | None
    rereads_turns: bool = True
    style: Style = field(default_factory=Style)


def recipient(profile: Profile, name: str) -> Recipient:
    try:
        kind = provider_class(name)
    except SettingsError as error:
        return Recipient(str(error))
    try:
        provider = load_provider(profile, name)
    except SettingsError:  # a worker holds the erasure, and says which setting to mend
        return Recipient(kind.cannot_forget, kind.rereads_turns)
    return Recipient(provider.cannot_forget, provider.rereads_turns, Style(provider.one_stream))
