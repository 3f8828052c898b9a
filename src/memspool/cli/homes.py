"""Finds the profiles that one worker serves, and keeps up with them as they come and go."""

import logging
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from memspool.config.profile import Profile, resolve_home
from memspool.errors import MemspoolError, SettingsError
from memspool.hermes.profiles import profiles_beside

if TYPE_CHECKING:
    from memspool.tasks.context import ProfileContext
    from memspool.workers.worker import Worker

log = logging.getLogger(__name__)

_resolved = lru_cache(maxsize=10_000)(Path.resolve)


class Homes:
    """The homes that were named and, with `all_profiles`, every profile beside them."""

    def __init__(self, homes: Sequence[Path], *, all_profiles: bool) -> None:
        self._named = list(dict.fromkeys(map(resolve_home, homes or [resolve_home()])))
        self._all_profiles = all_profiles
        self._problems: dict[Path, str] = {}
        self._followed: dict[Path, ProfileContext] = {}
        self.profiles: list[Profile] = []
        """Those that could be served at the start. The first one's URLs hold for all."""
        if not all_profiles:
            self.profiles = [Profile.load(home) for home in self._named]
            return
        for home in self._named:
            if not home.is_dir():
                raise SettingsError(f"there is no Hermes home at {home}")
        for home in self._present():
            try:
                self.profiles.append(_check_compatible(Profile.load(home), self.profiles))
            except SettingsError as error:
                self._leave_out(home, error)
        if not self.profiles:
            raise SettingsError("; ".join(self._problems.values()))

    @property
    def essential(self) -> list[Profile]:
        """The profiles that the worker cannot do without, and that `follow` leaves alone."""
        if not self._all_profiles:
            return self.profiles
        return [profile for profile in self.profiles if profile.home in self._named]

    def follow(self, worker: "Worker") -> None:
        """Add the profiles that are new or fixed, and remove those that have gone or moved."""
        present = self._present()
        for home, context in list(self._followed.items()):
            if worker.contexts.get(context.route) is not context:
                del self._followed[home]
            elif home not in present or context.outdated or context.database.superseded:
                worker.remove(context)
        served = {each.profile.home: each.profile for each in list(worker.contexts.values())}
        for home in present:
            if home not in served and not worker.stopping.is_set():
                try:
                    profile = _check_compatible(Profile.load(home), [*served.values()])
                    _check_urls(profile, self.profiles[0])
                    self._followed[home], served[home] = worker.add(profile), profile
                except (MemspoolError, OSError) as error:  # one must not stop the others
                    self._leave_out(home, error)
                else:
                    self._problems.pop(home, None)
                    log.info("Taking up the profile %s", profile.name)

    def _present(self) -> dict[Path, None]:
        """Return the homes that exist, in order, the named ones first."""
        beside = (_resolved(each) for home in self._named for each in profiles_beside(home))
        found = dict.fromkeys(beside)
        return {home: None for home in self._named if home in found} | found

    def _leave_out(self, home: Path, error: Exception) -> None:
        if self._problems.get(home) != str(error):
            log.error("Not serving %s until this is fixed: %s", home, error)
        self._problems[home] = str(error)


def _check_compatible(profile: Profile, served: Sequence[Profile]) -> Profile:
    for other in served:
        _check_urls(profile, other)
        if profile.identity == other.identity:
            raise SettingsError(f"{other.home} has the same `profile`")
    return profile


def _check_urls(profile: Profile, other: Profile) -> None:
    if profile.settings.redis_url != other.settings.redis_url:
        raise SettingsError(f"its redis_url is not that of {other.home}")
    if profile.postgres_url != other.postgres_url:
        raise SettingsError(f"its database_url is not that of {other.home}")
