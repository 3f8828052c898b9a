"""What `forget` and `prune` share."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from memspool.config.profile import Profile
from memspool.errors import SettingsError
from memspool.journal.streams import Style
from memspool.providers.registry import load_provider, provider_class

T = TypeVar("T")

_PER_COMMIT = 100
_PAUSE_SECONDS = 0.002  # the write lock has no queue; let others have it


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


def chunks(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """As many as make a short transaction, with a pause after each."""
    for start in range(0, len(items), _PER_COMMIT):
        yield items[start : start + _PER_COMMIT]
        time.sleep(_PAUSE_SECONDS)
