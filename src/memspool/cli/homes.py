"""The homes that one worker serves."""

import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from memspool.config.profile import Profile, resolve_home
from memspool.errors import SettingsError
from memspool.hermes.install import profiles_beside

log = logging.getLogger(__name__)

_LOOK_SECONDS = 2.0


class Homes:
    def __init__(self, homes: Sequence[Path], *, all_profiles: bool) -> None:
        self._named = list(dict.fromkeys(map(resolve_home, homes or [resolve_home()])))
        self._problems: dict[Path, str] = {}
        self.outdated = False
        if not all_profiles:
            self.profiles = [Profile.load(home) for home in self._named]
            return
        for home in self._named:
            if not home.is_dir():
                raise SettingsError(f"there is no Hermes home at {home}")
        self.profiles = []
        self.profiles = self._usable(self._present())
        if not self.profiles:
            raise SettingsError("; ".join(self._problems.values()))

    def watch(self, stop: Callable[[], None]) -> None:
        """Call `stop` once a profile has come, gone or been mended."""
        served = {profile.home for profile in self.profiles}
        while served <= (present := self._present()) and not self._usable(present - served):
            time.sleep(_LOOK_SECONDS)
        log.warning("Stopping, as a profile was added or removed")
        self.outdated = True
        stop()

    def _present(self) -> set[Path]:
        return {each.resolve() for home in self._named for each in profiles_beside(home)}

    def _usable(self, homes: set[Path]) -> list[Profile]:
        """One profile's wrong setting must not stop the delivery of the others."""
        profiles: list[Profile] = []
        for home in sorted(homes, key=lambda home: (home not in self._named, home)):
            try:
                profiles.append(_fitting(Profile.load(home), [*self.profiles, *profiles]))
            except SettingsError as error:
                if self._problems.get(home) != str(error):
                    log.error("Not serving %s until this is mended: %s", home, error)
                self._problems[home] = str(error)
        return profiles


def _fitting(profile: Profile, served: list[Profile]) -> Profile:
    for other in served:
        if profile.settings.redis_url != other.settings.redis_url:
            raise SettingsError(f"its redis_url is not that of {other.home}")
        if profile.postgres_url != other.postgres_url:
            raise SettingsError(f"its database_url is not that of {other.home}")
        if profile.identity == other.identity:
            raise SettingsError(f"{other.home} has the same `profile`")
    return profile
