"""Writes, checks and removes `plugins/memspool/`, the folder in which Hermes finds the plugin."""

import shutil
from pathlib import Path

import yaml

from memspool.client.hermes_plugin import PYTHON_NOTE, plugin_folder
from memspool.config import installation
from memspool.config.editing import write_atomically
from memspool.config.files import read_text
from memspool.config.installation import Environment

_SHIM = Path(__file__).with_name("shim")
_MANIFEST = "plugin.yaml"
_FILES = ("__init__.py", "cli.py", "config_schema.py", _MANIFEST)


def write(home: Path) -> bool:
    """Bring the folder up to date, and return whether that changed anything."""
    texts = {name: read_text(_SHIM / name) for name in _FILES}
    # Later releases of Hermes build their own environment from this key, and 0.19 ignores it.
    if requirement := installation.requirement(installation.present_extras()):
        texts[_MANIFEST] += yaml.safe_dump({"python_dependencies": [requirement]})
    folder = plugin_folder(home)
    outdated = [name for name, text in texts.items() if read_text(folder / name) != text]
    for name in outdated:
        write_atomically(folder / name, texts[name], mode=0o644)
    return bool(outdated)


def note_python(home: Path, environment: Environment | None) -> None:
    """Record where Hermes imports Memspool from, so that `status` notices if it vanishes there."""
    note = plugin_folder(home) / PYTHON_NOTE
    if environment and environment.has("memspool"):
        write_atomically(note, environment.python, mode=0o644)
    else:
        note.unlink(missing_ok=True)


def is_outdated(home: Path) -> bool:
    """Say whether the folder was written by another release."""
    texts = {name: read_text(plugin_folder(home) / name) for name in _FILES}
    texts[_MANIFEST] = texts[_MANIFEST].partition("python_dependencies:")[0]
    return any(text != read_text(_SHIM / name) for name, text in texts.items())


def remove(home: Path) -> bool:
    """Delete the folder, and return whether there was one."""
    folder = plugin_folder(home)
    if folder.is_symlink():
        folder.unlink()
    elif folder.exists():
        shutil.rmtree(folder)
    else:
        return False
    return True
