"""Records which settings chose a home's destination, so that a cut file cannot change it.

A file that is empty, missing or half-written looks like one from which settings were removed. So a
removal that would send memory elsewhere is not taken up until the user confirms it. Each process
reads the record, which makes this hold for one that starts while the file is incomplete. The record
holds no key: of a provider's settings and of a URL with a password, it has lengths and digests.
"""

import hashlib
import json
import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from memspool.config.editing import write_atomically
from memspool.config.files import read_json
from memspool.config.keywords import URL_WITH_PASSWORD
from memspool.config.settings import DEFAULT_PROVIDER, PREFIX, Settings
from memspool.config.sources import HomeFiles, Source, environment
from memspool.errors import SettingsError

log = logging.getLogger(__name__)

_OWN = "memspool"
_DESTINATION = ("provider", "profile", "database_url", "redis_url", "isolate_users")
_UNFILLED = re.compile(r"\$\{|^\$$")

_unwritable: dict[Path, dict[str, Any]] = {}
"""The records of homes that this process cannot write to."""


class SettingsIncomplete(SettingsError):
    """A file has lost a setting that says where memory goes."""


class Record:
    """The last valid settings, with one part for Memspool's own and one for each provider's."""

    def __init__(self, state_dir: Path) -> None:
        self.path = state_dir / "last-settings.json"

    def get(self, part: str) -> dict[str, Any]:
        """Return a copy of one part, which is empty if it was never recorded."""
        return dict(self._read().get(part, {}))

    def put(self, part: str, content: Mapping[str, Any], files: HomeFiles | None = None) -> None:
        """Replace a part, unless the `files` that it describes have changed since."""
        record = self._read()
        if record.get(part, {}) == content or (
            files and HomeFiles.read(files.home, files.keywords) != files
        ):
            return
        record = {**record, part: dict(content)}
        try:
            write_atomically(self.path, json.dumps(record, indent=2) + "\n")
        except SettingsError as error:
            log.warning("Only this process will notice an incomplete settings file: %s", error)
            _unwritable[self.path] = record
        else:
            _unwritable.pop(self.path, None)

    def confirm_provider(self) -> None:
        """Accept whichever provider the files name now, after a command has changed it."""
        self.put(_OWN, {key: old for key, old in self.get(_OWN).items() if key != "provider"})

    def incomplete(self, lost: str) -> SettingsIncomplete:
        """Return the error that reports a lost setting, and how to confirm its removal."""
        return SettingsIncomplete(
            f"{lost} is gone or cut short, which could send memory elsewhere, so the former "
            f"settings are kept; restore it or, if the change is meant, delete {self.path}"
        )

    def _read(self) -> dict[str, Any]:
        if self.path in _unwritable:
            return _unwritable[self.path]
        try:
            return read_json(self.path)
        except SettingsError as error:
            log.warning("Starting a new record of the settings: %s", error)
            return {}


def kept_settings(files: HomeFiles, record: Record) -> tuple[Source, SettingsIncomplete | None]:
    """Compare Memspool's own settings with the record.

    If the destination depends on a lost setting, return the former values of all lost settings and
    the problem to report. Raise the problem instead if a value that is needed was not recorded.
    """
    lost = _lost(files, record)
    overridden = {key for key, value in environment(PREFIX).values.items() if value.strip()}
    overridden |= {key for key, value in files.keywords.settings.items() if value is not None}
    needed = [key for key in _DESTINATION if key in lost and key not in overridden]
    if not needed:
        return Source({}, ""), None
    problem = record.incomplete(_sources(files)[lost[needed[0]]["source"]].label(needed[0]))
    if any(lost[key]["value"] is None for key in needed):
        raise problem
    return Source({key: old["value"] for key, old in lost.items()}, str(record.path)), problem


def remember_settings(files: HomeFiles, record: Record) -> None:
    """Record Memspool's own settings.

    A lost one stays on record, as another process may lack the variable that overrides it here.
    """
    lost = {key: old for key, old in _lost(files, record).items() if key in _DESTINATION}
    record.put(_OWN, _in_force(files) | lost, files)


def given(source: Source, key: str) -> str | None:
    """Return a setting as text. None if it is absent, or names a variable that is."""
    value = source.values.get(key)
    return None if value is None or _UNFILLED.search(str(value)) else str(value).strip()


def digest(text: str) -> str:
    """Return a hash by which a setting can be recognized without being stored."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def _sources(files: HomeFiles) -> list[Source]:
    """Return the sources that are files, in rising order of precedence."""
    hermes = files.section("memory").only("provider")
    return [hermes, files.section("memory", "memspool"), files.dotenv(PREFIX)]


def _in_force(files: HomeFiles) -> dict[str, dict[str, Any]]:
    """Describe each setting that the files give, as the source that wins has it."""
    found = {}
    for number, source in enumerate(_sources(files)):
        for key in Settings.model_fields:
            if value := given(source, key):
                if number == 0 and value.lower() == "memspool":
                    value = DEFAULT_PROVIDER
                found[key] = {
                    "source": number,
                    "value": None if URL_WITH_PASSWORD.search(value) else value,
                    "length": len(value),
                    "digest": digest(value),
                }
    return found


def _lost(files: HomeFiles, record: Record) -> dict[str, dict[str, Any]]:
    now, before = _in_force(files), record.get(_OWN)
    return {key: old for key, old in before.items() if _is_lost(files, key, old, now.get(key))}


def _is_lost(files: HomeFiles, key: str, old: dict[str, Any], new: dict[str, Any] | None) -> bool:
    if new:
        if new["source"] > old["source"] or new["digest"] == old["digest"]:
            return False
    elif key == "provider" and old["value"] == DEFAULT_PROVIDER:
        return False
    source = _sources(files)[old["source"]]
    if (value := given(source, key)) is None:
        return True
    is_start = len(value) < old["length"] and (old["value"] or value).startswith(value)
    return is_start and files.ends_in(value)
