"""The settings that a program gives to `Client` by keyword, and how other processes learn them.

The local stack inherits them in a variable, so a key is on no command line and in no file. A
profile that keywords have named has a home of its own inside the given one. A file there records
the few settings that commands need in order to open it.
"""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from memspool.config.files import read_json
from memspool.errors import SettingsError

VARIABLE = "MEMSPOOL_KEYWORDS"
INNER_HOMES = "memspool/clients"
RECORD = "memspool/keywords.json"

_RECORDED = ("profile", "provider", "database_url", "isolate_users")
URL_WITH_PASSWORD = re.compile(r"://[^/]*:[^/]*@|password", re.IGNORECASE)
_CLIENTS_OWN = (
    *("autostart", "embedding_wait", "first_recall_wait", "recall_chars", "recall_history"),
    *("recall_wait", "tool_wait"),
)


@dataclass(frozen=True, repr=False)
class Keywords:
    """Settings by name, which override files and variables."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    provider_settings: Mapping[str, Any] = field(default_factory=dict)
    """The settings of the provider that `settings` names."""
    ignore_variables: bool = False
    """`MEMSPOOL_` variables do not count, as in an agent's tests."""

    @classmethod
    def given(cls, settings: Mapping[str, Any], provider_settings: object) -> "Keywords":
        """Copy a caller's keywords as plain values."""
        if not isinstance(provider_settings, Mapping | None):
            raise SettingsError("provider_settings should be a dict of the provider's settings")
        own = {key: _plain(value, f"the keyword {key}") for key, value in settings.items()}
        if blank := [key for key, value in own.items() if not str(value).strip()]:
            raise SettingsError(f"the keyword {blank[0]} is empty; leave it out, or give None")
        theirs = {
            str(key).lower(): _plain(value, f"provider_settings: {key}")
            for key, value in (provider_settings or {}).items()
        }
        return cls(own, theirs)

    @classmethod
    def of(cls, home: Path) -> "Keywords":
        """Return what this process has inherited for a home, or else what the home has recorded."""
        inherited = json.loads(os.environ.get(VARIABLE) or "{}")
        if inherited.pop("home", None) == str(home):
            return cls(**inherited)
        if outer_home(home) == home:
            return cls()
        recorded = read_json(home / RECORD)
        if recorded.get("database_url", "") is None and not os.environ.get("MEMSPOOL_DATABASE_URL"):
            raise SettingsError(
                f"the database_url of {home} was given by keyword, and is not recorded as it has "
                "a password; set MEMSPOOL_DATABASE_URL"
            )
        return cls(recorded)

    def variable(self, home: Path) -> dict[str, str]:
        """Return the variable from which `of` reads these keywords in a child process."""
        return {VARIABLE: json.dumps({"home": str(home), **asdict(self)})} if self.stamp else {}

    def record(self) -> str:
        """Return the text of an inner home's record. A URL with a password is null in it."""
        values = {key: self.settings[key] for key in _RECORDED if key in self.settings}
        if URL_WITH_PASSWORD.search(values.get("database_url", "")):
            values["database_url"] = None
        return json.dumps(values, indent=2) + "\n"

    @property
    def stamp(self) -> str:
        """A digest of the keywords that a worker goes by, or "" if there are none."""
        shared = {key: value for key, value in self.settings.items() if key not in _CLIENTS_OWN}
        return digest_of([shared, self.provider_settings]) if shared else ""


def outer_home(home: Path) -> Path:
    """Return the home whose settings files apply: this one, or the one that it lies inside."""
    return home.parents[2] if home.parent.match(INNER_HOMES) else home


def digest_of(value: object) -> str:
    """Return a short hash of a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _plain(value: object, label: str) -> Any:
    try:
        return json.loads(json.dumps(value, default=os.fspath))
    except (TypeError, ValueError, RecursionError):
        raise SettingsError(f"{label} should be text, a number, a path, a list or a dict") from None
