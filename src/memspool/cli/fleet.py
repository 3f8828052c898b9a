"""Commands that a service manager runs: a worker and the metrics."""

import logging
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

import typer

from memspool.cli.flower import flower as flower
from memspool.cli.options import UsedHomeOption
from memspool.cli.terminal import fail
from memspool.config.profile import Profile, resolve_home
from memspool.errors import SettingsError
from memspool.hermes.install import profiles_beside
from memspool.journal import open_journal
from memspool.workers import logs

log = logging.getLogger(__name__)

_LOOPBACK = "127.0.0.1"
_POLL_SECONDS = 2.0

AddressOption = Annotated[str, typer.Option(metavar="IP", help="The address of that port.")]


def _port(meaning: str) -> object:
    return typer.Option(min=0, max=65535, metavar="N", help=meaning)


def worker(
    homes: Annotated[
        list[Path] | None,
        typer.Option("--home", metavar="DIR", help="A Hermes home to serve. May be repeated."),
    ] = None,
    all_profiles: Annotated[
        bool, typer.Option("--all-profiles", help="Serve every profile of each home's Hermes.")
    ] = False,
    metrics_port: Annotated[int | None, _port("Serve /metrics, /livez and /readyz here.")] = None,
    metrics_address: AddressOption = _LOOPBACK,
    verbose: Annotated[bool, typer.Option("--verbose", help="Log each delivery too.")] = False,
) -> None:
    """Run one worker in the foreground, for a service manager to supervise."""
    from memspool.workers.worker import Worker

    if metrics_port is None and metrics_address != _LOOPBACK:
        fail("--metrics-address needs --metrics-port")
    logs.configure(logging.DEBUG if verbose else logging.INFO)
    served = Homes(homes or [], all_profiles=all_profiles)
    urls = {profile.settings.redis_url for profile in served.profiles}
    if len(urls) > 1:
        fail("the homes of one worker must have the same redis_url")
    running = Worker(served.profiles, urls.pop())
    if metrics_port is not None:
        from memspool.workers.monitoring.endpoint import Endpoint, listen
        from memspool.workers.monitoring.metrics import JournalMetrics

        journals = [(context.database, context.profile) for context in running.contexts.values()]
        checks = {"/livez": running.liveness, "/readyz": running.readiness}
        endpoint = Endpoint(listen(metrics_address, metrics_port), JournalMetrics(journals), checks)
        threading.Thread(target=endpoint.serve_forever, daemon=True).start()
    if all_profiles:
        threading.Thread(target=served.watch, args=[running.stop], daemon=True).start()
    if not running.run():
        if any(context.database.superseded for context in running.contexts.values()):
            fail("another journal has taken the place of this worker's; start the worker again")
        fail("profile, database_url or redis_url has changed; start the worker again")
    if served.outdated:
        fail("a profile was added or removed; start the worker again")


def metrics(
    home: UsedHomeOption = None,
    port: Annotated[int | None, _port("Serve them at /metrics on this port.")] = None,
    address: AddressOption = _LOOPBACK,
) -> None:
    """Print the journal's metrics for Prometheus, or serve them. It needs no worker."""
    from prometheus_client import generate_latest

    from memspool.workers.monitoring.endpoint import Endpoint, listen
    from memspool.workers.monitoring.metrics import JournalMetrics

    if port is None and address != _LOOPBACK:
        fail("--address needs --port")
    profile = Profile.load(home)
    with closing(open_journal(profile)) as database:
        collector = JournalMetrics([(database, profile)])
        if port is None:
            sys.stdout.buffer.write(generate_latest(collector))
            return
        logs.configure()
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt), Endpoint(listen(address, port), collector, {}) as server:
            server.serve_forever()


class Homes:
    """The profiles that one worker serves."""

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
        """Call `stop` once a profile has been added, removed or fixed."""
        served = {profile.home for profile in self.profiles}
        while served <= (present := self._present()) and not self._usable(present - served):
            time.sleep(_POLL_SECONDS)
        log.warning("Stopping, as a profile was added or removed")
        self.outdated = True
        stop()

    def _present(self) -> set[Path]:
        return {each.resolve() for home in self._named for each in profiles_beside(home)}

    def _usable(self, homes: set[Path]) -> list[Profile]:
        """Load the profiles that can be served. One's wrong setting must not stop the others."""
        profiles: list[Profile] = []
        for home in sorted(homes, key=lambda home: (home not in self._named, home)):
            try:
                profiles.append(_check_compatible(Profile.load(home), [*self.profiles, *profiles]))
            except SettingsError as error:
                if self._problems.get(home) != str(error):
                    log.error("Not serving %s until this is fixed: %s", home, error)
                self._problems[home] = str(error)
        return profiles


def _check_compatible(profile: Profile, served: list[Profile]) -> Profile:
    for other in served:
        if profile.settings.redis_url != other.settings.redis_url:
            raise SettingsError(f"its redis_url is not that of {other.home}")
        if profile.postgres_url != other.postgres_url:
            raise SettingsError(f"its database_url is not that of {other.home}")
        if profile.identity == other.identity:
            raise SettingsError(f"{other.home} has the same `profile`")
    return profile
