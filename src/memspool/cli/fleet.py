"""Commands that a service manager runs: a worker and the metrics."""

import logging
import resource
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from memspool.cli.homes import Homes
from memspool.cli.options import UsedHomeOption
from memspool.cli.terminal import fail
from memspool.config.profile import Profile
from memspool.errors import JournalBusy, JournalUnreachable
from memspool.journal import open_journal
from memspool.workers import logs
from memspool.workers.periodic_task import PeriodicTask

if TYPE_CHECKING:
    from prometheus_client import Metric

    from memspool.workers.worker import Worker

log = logging.getLogger(__name__)

_LOOPBACK = "127.0.0.1"
_POLL_SECONDS = 2.0
# No wait will cure these. When it cannot connect, libpq gives the server's words, but no code.
_REFUSALS = ("authentication failed", "does not exist", "no password supplied")
_OPEN_FILES = 10_240  # the most that macOS grants

AddressOption = Annotated[str, typer.Option(metavar="IP", help="The address to listen on.")]


def _port(meaning: str) -> object:
    return typer.Option(min=0, max=65535, metavar="N", help=meaning)


def worker(
    homes: Annotated[
        list[Path] | None,
        typer.Option("--home", metavar="DIR", help="A home to serve. May be repeated."),
    ] = None,
    all_profiles: Annotated[
        bool, typer.Option("--all-profiles", help="Serve every profile of each home's Hermes.")
    ] = False,
    metrics_port: Annotated[
        int | None, _port("Serve /metrics, /livez and /readyz on this port.")
    ] = None,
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
    _allow_many_open_files()
    running = Worker([], urls.pop())
    running.handle_signals()
    if metrics_port is not None:
        _serve_metrics(running, metrics_address, metrics_port)
    if not _wait_for_postgres(running, served.profiles):
        log.info("Stopping, before PostgreSQL has answered")
        return
    contexts = [running.add(profile, essential=True) for profile in served.essential]
    if all_profiles:
        follow = partial(served.follow, running)
        PeriodicTask("the search for profiles", follow, _POLL_SECONDS, until=running.stopping)
    if not running.run():
        if any(context.database.superseded for context in contexts):
            fail("another journal has taken the place of this worker's; start the worker again")
        fail("profile, database_url or redis_url has changed; start the worker again")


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


def _serve_metrics(running: "Worker", address: str, port: int) -> None:
    from memspool.workers.monitoring.endpoint import Endpoint, listen
    from memspool.workers.monitoring.metrics import JournalMetrics

    class OfServedProfiles(JournalMetrics):
        def collect(self) -> Iterator["Metric"]:
            contexts = list(running.contexts.values())
            return JournalMetrics([(each.database, each.profile) for each in contexts]).collect()

    checks = {"/livez": running.liveness, "/readyz": running.readiness}
    endpoint = Endpoint(listen(address, port), OfServedProfiles([]), checks)
    threading.Thread(target=endpoint.serve_forever, daemon=True).start()


def _wait_for_postgres(running: "Worker", profiles: Sequence[Profile]) -> bool:
    """Wait until each server answers. Return False if the worker is stopped meanwhile."""
    on_servers = {profile.postgres_url: profile for profile in profiles if profile.postgres_url}
    for profile in on_servers.values():
        while not running.stopping.is_set():
            try:
                open_journal(profile, timeout=5).prepare()
                break
            except (JournalUnreachable, JournalBusy) as error:
                if any(refusal in str(error) for refusal in _REFUSALS):
                    raise
                if running.waiting_for != str(error):
                    log.warning("Waiting to start, as %s", error)
                running.waiting_for = str(error)
                time.sleep(0.5)
    running.waiting_for = None
    return not running.stopping.is_set()


def _allow_many_open_files() -> None:
    """Raise the usual limit of 1,024, as each profile on SQLite keeps a dozen files open."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
