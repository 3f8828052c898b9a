"""Reads and writes the settings that the dashboard of later Hermes releases shows."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from memspool.config.editing import edited_yaml, update_yaml
from memspool.config.files import as_mapping
from memspool.config.profile import Profile
from memspool.config.settings import load_settings
from memspool.config.sources import HomeFiles
from memspool.errors import InvalidInput, SettingsError

FIELDS = {
    "recall_chars": ("The most characters of recall for one message", "number"),
    "recall_wait": ("Seconds that a message waits for the provider's recall", "number"),
    "recall_history": ("Recall earlier conversations", "bool"),
}
"""Each setting's label and kind. Those that say where memory goes are for `memspool setup`."""


def read(home: Path) -> dict[str, Any]:
    """Return the values that are set, and as placeholders those that are in force."""
    profile = Profile.load(home)
    stored = profile.files.section("memory", "memspool").only(*FIELDS).values
    in_force = {key: str(getattr(profile.settings, key)) for key in FIELDS}
    return {"values": dict(stored), "placeholders": in_force}


def write(home: Path, values: Mapping[str, Any]) -> None:
    """Store the values, where None removes one. A wrong one raises, and changes nothing."""
    if unknown := sorted(values.keys() - FIELDS.keys()):
        raise InvalidInput(f"{unknown[0]} cannot be set here; use `memspool setup`")
    config = home / "config.yaml"
    changes = {f"memory.memspool.{key}": value for key, value in values.items()}
    try:
        edited = as_mapping(yaml.safe_load(edited_yaml(config, changes)), str(config))
        load_settings(replace(HomeFiles.read(home), config=edited))
    except SettingsError as error:  # the dashboard shows only a ValueError's message
        raise InvalidInput(str(error)) from None
    update_yaml(config, changes)
