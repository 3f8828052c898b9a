"""Places a client that has keyword settings, so that no two profiles or destinations mix.

A stack, a spool and a provider's local store each belong to a home. So a profile or a journal that
the home's files do not name gets an inner home, which reads the outer one's settings files.
"""

import fcntl
import os
import re
import weakref
from dataclasses import replace
from pathlib import Path

from memspool.config.editing import write_atomically
from memspool.config.files import read_text, try_lock
from memspool.config.keywords import INNER_HOMES, RECORD, Keywords, digest_of, outer_home
from memspool.config.profile import Profile, load_profile, state_dir
from memspool.config.settings import NO_PROVIDER
from memspool.errors import SettingsError

_OWN_PROFILE = 'give this client a profile of its own, as in Client(profile="shop", ...)'


def place(home: Path, keywords: Keywords) -> Profile:
    """Check a client's keywords, and return its profile, in `home` or in an inner home."""
    profile = load_profile(home, keywords=keywords)
    given = [key for key, value in keywords.settings.items() if value is not None]
    given += ["provider"] if keywords.provider_settings else []
    settings = {key: getattr(profile.settings, key) for key in given}
    if keywords.provider_settings and settings["provider"] == NO_PROVIDER:
        raise SettingsError(f"provider_settings are given, but the provider is {NO_PROVIDER}")
    if {"profile", "database_url"} & settings.keys():
        inner = outer_home(home) / INNER_HOMES / _folder_name(profile)
        usual = _without_keywords(home)
        if inner.exists() or usual is None or _folder_name(usual) != inner.name:
            pinned = replace(keywords, settings=settings | {"profile": profile.name})
            return load_profile(inner, keywords=pinned)
    if keywords.provider_settings and profile.files.hermes_provider == "memspool":
        raise SettingsError(
            f"provider_settings would redirect Hermes's memory in {home} too; {_OWN_PROFILE}"
        )
    return load_profile(home, keywords=replace(keywords, settings=settings))


def record(profile: Profile) -> None:
    """Create an inner home, with the record by which commands open it."""
    path, text = profile.home / RECORD, profile.files.keywords.record()
    if profile.files.outer != profile.home and read_text(path) != text:
        try:
            for folder in reversed(path.parents[:5]):  # from the outer home down
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise SettingsError(f"{path} cannot be written: {error.strerror}") from None
        write_atomically(path, text)


class Claim:
    """A client's hold on its profile's destination, which one local stack can have only one of."""

    def __init__(self, profile: Profile) -> None:
        """Take the hold, or raise if an open client in any process has another destination."""
        keywords, folder = profile.files.keywords, state_dir(profile.home)
        destination = digest_of([profile.settings.provider, keywords.provider_settings])
        own = folder / f"destination-{destination}.lock"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(own, os.O_RDWR | os.O_CREAT, 0o600)
        self.release = weakref.finalize(self, os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        for path in set(folder.glob("destination-*.lock")) - {own}:
            with path.open("ab") as other:
                if not try_lock(other.fileno()):
                    self.release()
                    raise SettingsError(
                        f"another client has the profile {profile.name!r} open with another "
                        f"provider or provider_settings; close that one first, or {_OWN_PROFILE}"
                    )


def _without_keywords(home: Path) -> Profile | None:
    try:
        return load_profile(home, provider=NO_PROVIDER)
    except SettingsError:
        return None  # the keywords have overridden a wrong value, so they name another profile


def _folder_name(profile: Profile) -> str:
    """Name a profile and its journal, the same after a new password or a move of the home."""
    if url := profile.postgres_url:
        journal = re.sub(r":[^:/@]*@|[?&]password=[^&]*", "", url)
    else:
        journal = str(profile.journal_path).removeprefix(f"{profile.files.outer}{os.sep}")
    readable = re.sub(r"[^a-z0-9]+", "-", profile.name.lower()).strip("-")[:40] or "profile"
    return f"{readable}-{digest_of([profile.name, journal])}"
