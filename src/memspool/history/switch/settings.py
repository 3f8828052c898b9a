"""Says which provider is active, and changes that in a home's files."""

from pathlib import Path

from memspool.config.editing import restored_on_error, update_env, update_yaml
from memspool.config.profile import Profile, load_profile, state_dir
from memspool.config.record import Record
from memspool.config.settings import NO_PROVIDER, PREFIX
from memspool.config.sources import environment
from memspool.errors import SettingsError

_VARIABLE = f"{PREFIX}PROVIDER"


def active_in(home: Path) -> str | None:
    """Return the provider, or None if the files are incomplete or name one that Memspool lacks."""
    try:
        profile = load_profile(home)
    except SettingsError:
        load_profile(home, provider=NO_PROVIDER)  # any other mistake is raised again
        return None
    return None if profile.incomplete else profile.settings.provider


def profile_with(home: Path, name: str) -> Profile:
    return load_profile(home, provider=name)


def refuse_if_overridden(name: str) -> None:
    chosen = str(environment(PREFIX).values.get("provider", "")).strip().lower()
    if chosen not in ("", name):
        raise SettingsError(
            f"{_VARIABLE} in the environment keeps {chosen[:40]} active; unset it, for agents too. "
            "If Hermes took it from .env, run `memspool` and not `hermes memspool`"
        )


def activate(home: Path, name: str) -> list[Path]:
    """Returns the files that changed."""
    refuse_if_overridden(name)
    config, dotenv = home / "config.yaml", home / ".env"
    record = Record(state_dir(home))
    with restored_on_error([config, dotenv, record.path]):
        changed = update_yaml(config, {"memory.memspool.provider": name})
        record.confirm_provider()
        if incomplete := profile_with(home, name).incomplete:  # more than the provider was lost
            raise incomplete
        if active_in(home) != name:
            changed += update_env(dotenv, {_VARIABLE: name})
    return changed
