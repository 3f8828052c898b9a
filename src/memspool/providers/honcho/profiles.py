"""Host blocks for Hermes's profiles: one workspace and user peer, and an AI peer for each."""

from pathlib import Path
from typing import Any

from memspool.config.profile import hermes_name, hermes_root
from memspool.config.sources import HomeFiles, Model, parse
from memspool.providers.honcho.settings import Settings, load_settings

_NOT_INHERITED = ("aipeer", "apikey", "oauth", "workspace")


class _Choice(Model):
    provider: str = ""


def others(home: Path) -> list[HomeFiles]:
    """The named profiles beside this one."""
    homes = sorted((hermes_root(home) / "profiles").glob("[!.]*/"))
    return [HomeFiles.read(other) for other in homes if other != home]


def identity(settings: Settings) -> dict[str, Any]:
    """The values that would change by the mere presence of a file or a block."""
    options = settings.options
    return {
        "workspace": options.workspace,
        "aiPeer": options.ai_peer,
        "observationMode": options.observation_mode,
    }


def has_past(files: HomeFiles) -> bool:
    """Hermes has talked to Honcho from this home. It leaves `state.db` out of a clone."""
    chosen = parse(_Choice, files.section("memory"), files.section("memory", "memspool"))
    return chosen.provider.lower() == "honcho" and (files.home / "state.db").exists()


def first_block(files: HomeFiles) -> dict[str, Any]:
    """For a profile that has none. One with a past keeps the names that its memories are under."""
    settings, name = load_settings(files), hermes_name(files.home)
    if name is None or has_past(files):
        return identity(settings)
    default = settings.file.default
    shared = default.block
    given = default.hosts[default.block_name] if shared else {}
    block = {key: value for key, value in given.items() if key.lower() not in _NOT_INHERITED}
    if shared.get("apikey") and not shared.get("oauth"):  # a refresh token cannot be shared
        block["apiKey"] = shared["apikey"]
    workspace = shared.get("workspace") or default.top.get("workspace") or default.host
    return block | {"workspace": workspace, "aiPeer": name}
