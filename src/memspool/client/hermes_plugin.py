"""Notices that Hermes is set to use Memspool, but cannot load it and so runs without memory."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from memspool.config.files import read_text
from memspool.config.installation import Environment, present_extras
from memspool.config.profile import Profile

PYTHON_NOTE = "python.txt"
"""The file in the plugin's folder that names the Python which runs Hermes."""


def plugin_folder(home: Path) -> Path:
    """Return the folder in which Hermes looks for the plugin."""
    return home / "plugins" / "memspool"


def plugin_problems(profile: Profile) -> Iterator[tuple[str, str]]:
    """Yield a cause and its remedy if the plugin, or the package behind it, has gone."""
    if profile.files.hermes_provider != "memspool":
        return
    folder = plugin_folder(profile.home)
    if python := read_text(folder / PYTHON_NOTE).strip():
        hermes = Environment(python)
        # Seen from another machine or container, the environment is not there at all.
        if hermes.has("hermes_agent") and not hermes.has("memspool"):
            yield (
                f"Memspool has gone from {hermes.prefix}, so Hermes runs without memory.",
                f"Run `{hermes.command(present_extras())}`.",
            )
    # A fleet's workers are given the settings, and have no use for the plugin.
    if not (profile.in_fleet or (folder / "__init__.py").exists()):
        yield (
            f"The plugin is missing from {folder}, so Hermes runs without memory.",
            f"Run `memspool hermes install --home {shlex.quote(str(profile.home))}`.",
        )
