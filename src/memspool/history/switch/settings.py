"""Says which provider is active, and changes that in a home's files."""

from pathlib import Path

from memspool.config.editing import restored_on_error, update_env, update_yaml
from memspool.config.profile import Profile
from memspool.config.settings import NO_PROVIDER, PREFIX, load_settings
from memspool.config.sources import HomeFiles, environment
from memspool.errors import SettingsError

_VARIABLE = f"{PREFIX}PROVIDER"


def active_in(home: Path) -> str | None:
    """None if the settings name one that Memspool does not have."""
    files = HomeFiles.read(home)
    try:
        return load_settings(files).provider
    except SettingsError:
        load_settings(files, provider=NO_PROVIDER)  # any other mistake is raised again
        return None


def profile_with(home: Path, name: str) -> Profile:
    files = HomeFiles.read(home)
    return Profile(files, load_settings(files, provider=name))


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
    with restored_on_error([config, dotenv]):
        changed = update_yaml(config, {"memory.memspool.provider": name})
        if active_in(home) != name:
            changed += update_env(dotenv, {_VARIABLE: name})
    return changed
