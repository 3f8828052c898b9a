"""A profile: one Hermes home with its settings."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from memspool.config.files import expand_user
from memspool.config.keywords import Keywords, outer_home
from memspool.config.record import Record, SettingsIncomplete, kept_settings, remember_settings
from memspool.config.settings import POSTGRES, Settings, load_settings
from memspool.config.sources import HomeFiles
from memspool.errors import SettingsError
from memspool.text.redact import is_credential

Home = str | os.PathLike[str] | None

_SHORTEST_SECRET = 12


def resolve_home(home: Home = None) -> Path:
    """Return the absolute path of `home`, or else of `$HERMES_HOME` or `~/.hermes`."""
    chosen = home or os.environ.get("HERMES_HOME", "").strip() or "~/.hermes"
    path = expand_user(chosen, "the home").resolve()
    if os.path.isfile(path):  # noqa: PTH113 - unlike Path.is_file, it never raises
        raise SettingsError(f"the home {path} is a file, not a directory")
    return path


def hermes_name(home: Path) -> str | None:
    """Return what `hermes -p` calls this home, or None for the default profile."""
    return home.name if home.parent.name == "profiles" else None


def hermes_root(home: Path) -> Path:
    """Return the default profile's home, which holds the others."""
    return home.parent.parent if hermes_name(home) else home


def state_dir(home: Path) -> Path:
    """Return the folder in which Memspool keeps its own files."""
    return home / "memspool"


@dataclass(frozen=True)
class Profile:
    """A home's files, and the settings parsed from them."""

    files: HomeFiles = field(repr=False)
    settings: Settings
    incomplete: SettingsIncomplete | None = None
    """Set if the files have lost a setting, and `settings` has its former value."""

    @classmethod
    def load(cls, home: Home = None) -> "Profile":
        """Read the profile of a home, by default the one that `resolve_home` finds."""
        return load_profile(resolve_home(home))

    @property
    def home(self) -> Path:
        return self.files.home

    @cached_property
    def name(self) -> str:
        """The name under which the journal keeps this profile's data."""
        return self.settings.profile or hermes_name(self.files.outer) or "default"

    @property
    def postgres_url(self) -> str | None:
        """The journal's URL, or None if it is on SQLite."""
        url = self.settings.database_url
        return url if url and url.startswith(POSTGRES) else None

    @property
    def in_fleet(self) -> bool:
        """Whether an operator runs the workers, so that no command starts one unasked."""
        asked = "autostart" in self.settings.model_fields_set and self.settings.autostart
        return self.postgres_url is not None and not asked

    @cached_property
    def journal_path(self) -> Path:
        """The journal's path, or the one that it would have if it were not on PostgreSQL."""
        if (url := self.settings.database_url) and not self.postgres_url:
            path = expand_user(url.removeprefix("sqlite:///"), "the path in database_url")
            return (self.files.outer / path).resolve()
        return state_dir(self.files.outer) / "journal.db"

    @property
    def has_journal(self) -> bool:
        """Whether Memspool has ever been used in this home."""
        return self.postgres_url is not None or self.journal_path.exists()

    @property
    def identity(self) -> tuple[object, ...]:
        """The settings that a running process cannot change."""
        return self.name, self.postgres_url or self.journal_path, self.settings.redis_url

    def with_settings(self, **changes: object) -> "Profile":
        """Return a copy with some settings replaced. The new values are not checked."""
        return replace(self, settings=self.settings.model_copy(update=changes))


def load_profile(
    home: Path,
    *,
    provider: str | None = None,
    remember: bool = False,
    keywords: Keywords | None = None,
) -> Profile:
    """Read a home's settings. With `remember`, valid ones are recorded as the last known."""
    files, record = HomeFiles.read(home, keywords), Record(state_dir(home))
    kept, incomplete = kept_settings(files, record)
    profile = Profile(files, load_settings(files, kept, provider=provider), incomplete)
    if remember and not incomplete:
        remember_settings(files, record)
    return profile


def secrets_in(*environments: Mapping[str, str], keys: Iterable[str] = ()) -> tuple[str, ...]:
    """Return the user's own keys, for redaction. Short ones could be words, and are left out."""
    variables = (variable for environment in environments for variable in environment.items())
    found = {*keys, *(value for name, value in variables if is_credential(name, value))}
    return tuple(sorted((key for key in found if len(key) >= _SHORTEST_SECRET), key=len)[::-1])


class Watch:
    """Notices edits to a home's settings files."""

    def __init__(
        self, home: Path, keywords: Keywords | None = None, *, remember: bool = True
    ) -> None:
        """With `remember`, the settings that it loads are recorded as the last known."""
        self._home = home
        self._keywords = keywords
        self.remember = remember
        self._record = str(Record(state_dir(home)).path)
        self._record_stamp: object = None
        outer = outer_home(home)
        self._seen: dict[str, object] = dict.fromkeys((f"{outer}/config.yaml", f"{outer}/.env"))

    def add(self, paths: Iterable[Path]) -> None:
        """Watch these files too. Call this before reading them."""
        self._seen = {path: _stamp(path) for path in map(str, paths)} | self._seen

    def await_confirmation(self) -> None:
        """Watch the record of the last settings too, as a change to it confirms a removal."""
        self._seen = self._seen | {self._record: self._record_stamp}

    def has_changed(self) -> bool:
        """Say whether a file has changed since the last `load`."""
        return self._stamps() != self._seen

    def reload(self) -> Profile | None:
        """Return the profile if its files have changed. A wrong or incomplete one raises, once."""
        if not self.has_changed():
            return None
        profile = self.load()
        if profile.incomplete:
            raise profile.incomplete
        return profile

    def load(self) -> Profile:
        """Read the profile, and remember the state of its files for `reload`."""
        self._record_stamp = _stamp(self._record)
        self._seen = {path: stamp for path, stamp in self._stamps().items() if path != self._record}
        try:
            profile = load_profile(self._home, remember=self.remember, keywords=self._keywords)
        except SettingsIncomplete:
            self.await_confirmation()
            raise
        if profile.incomplete:
            self.await_confirmation()
        return profile

    def _stamps(self) -> dict[str, object]:
        return {path: _stamp(path) for path in self._seen}


def _stamp(path: str) -> object:
    try:
        status = os.stat(path)  # noqa: PTH116 - runs on every write, where pathlib is slow
    except OSError as error:
        return error.errno
    return status.st_ino, status.st_ctime_ns, status.st_size
