"""Whether another Hermes profile reads and writes the same memories."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from memspool.cli.doctor.context import DoctorContext
from memspool.cli.doctor.findings import Finding, command, ok, skipped, warning
from memspool.config.profile import Profile, hermes_name
from memspool.errors import SettingsError
from memspool.hermes.install import profiles_beside
from memspool.providers.contract import Provider
from memspool.providers.registry import active_provider


def check(context: DoctorContext) -> Iterator[Finding]:
    others = [home for home in profiles_beside(context.home) if home.resolve() != context.home]
    if not others:
        yield ok("There is no other profile beside this one.")
    elif context.profile is None or context.settings_are_wrong:
        yield skipped("the settings are wrong")
    else:
        with _without_variables_of(context.profile):
            found = [
                f for home in others for f in _compare(context.profile, context.provider, home)
            ]
        yield from found or [ok("No other profile beside this one has the same store.")]


def _compare(profile: Profile, provider: Provider | None, home: Path) -> Iterator[Finding]:
    name = f"The profile {hermes_name(home) or 'default'}"
    try:
        other = Profile.load(home)
        theirs = active_provider(other)
    except SettingsError:
        cure = f"Run {command('memspool', 'doctor', '--home', home)}."
        yield warning(f"{name} cannot be compared, as Memspool cannot use its settings.", cure)
        return
    if other.identity[:2] == profile.identity[:2]:
        yield warning(
            f"{name} has the same journal, under the same name ({other.name}), "
            "so each recalls the other's conversations.",
            "Unless that is meant, give one of them another memory.memspool.profile.",
        )
    if not (provider and theirs and provider.name == theirs.name):
        return
    our_store, their_store = provider.store(), theirs.store()
    if our_store is None or their_store is None:
        yield skipped(f"{provider.name} does not say where it keeps memories")
    elif (place := _comparable(our_store[0])) == _comparable(their_store[0]):
        sure = provider.local or set(provider.secrets) == set(theirs.secrets)
        yield warning(
            f"{name} has the same {provider.name} store, {place}, so each sees the other's "
            f"memories{'' if sure else ', unless their keys belong to different accounts'}.",
            f"Unless that is meant, give one of them another {our_store[1]}. "
            "It then starts with an empty store.",
        )


def _comparable(place: str | Path) -> str:
    return str(place.resolve() if isinstance(place, Path) else place)


@contextmanager
def _without_variables_of(profile: Profile) -> Iterator[None]:
    """`hermes memspool` has loaded this home's `.env`, which the other profiles never see."""
    loaded = dict(profile.files.env.items() & os.environ.items())
    loaded.pop("HOME", None)
    for name in loaded:
        del os.environ[name]
    try:
        yield
    finally:
        os.environ.update(loaded)
