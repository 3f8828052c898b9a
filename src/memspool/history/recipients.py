"""What `forget` and `prune` need to know of a provider, whatever state its settings are in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from memspool.config.profile import Profile
from memspool.config.settings import NO_PROVIDER
from memspool.errors import SettingsError
from memspool.events import Kind, Origin, encode
from memspool.journal import Transaction, removal
from memspool.journal.queue.streams import StreamPolicy
from memspool.journal.receipts import Writes
from memspool.journal.records.audiences import unscoped
from memspool.journal.records.erasures import Place, bare
from memspool.journal.removal import Event
from memspool.providers.registry import load_provider, provider_class


@dataclass(frozen=True)
class Recipient:
    """A provider that has been sent something, whether or not it is still the active one."""

    cannot_forget: str | None
    rereads_turns: bool = True
    style: StreamPolicy = field(default_factory=StreamPolicy)
    is_shared_for: Callable[[Origin], bool] = lambda _: True


def recipient(profile: Profile, name: str) -> Recipient:
    try:
        kind = provider_class(name)
    except SettingsError as error:
        return Recipient(str(error))
    try:
        provider = load_provider(profile, name)
    except SettingsError:  # a worker holds the erasure, and says which setting to mend
        return Recipient(kind.cannot_forget, kind.rereads_turns)
    style = StreamPolicy(provider.one_stream)
    return Recipient(provider.cannot_forget, provider.rereads_turns, style, provider.is_shared_for)


def held_already(
    tx: Transaction, events: Sequence[Event], recipient_of: Callable[[str], Recipient]
) -> Writes:
    """Where indexed turns are by other means, such as Hermes's own adapter. No write names them."""
    turns = [event for event in events if event.kind is Kind.TURN]
    holders = removal.indexed_for(tx, [turn.id for turn in turns])
    places: Writes = {}
    for turn in turns:
        if (holder := holders.get(turn.id, NO_PROVIDER)) != NO_PROVIDER:
            stream = recipient_of(holder).style.name_for(Kind.TURN, turn.origin)
            places[Place(holder, stream, encode(bare(unscoped(turn.origin))))] = []
    return places
