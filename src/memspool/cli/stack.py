"""Commands that start and stop the local stack, and that flush, pause and resume delivery."""

import time
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from memspool.cli.options import HomeOption, JsonOption, UsedHomeOption
from memspool.cli.status import show
from memspool.cli.terminal import fail, say
from memspool.client import client
from memspool.client import status as health
from memspool.config.profile import resolve_home
from memspool.config.stack import StackFiles, redis_url
from memspool.errors import MemspoolError
from memspool.ingest import launcher
from memspool.ingest.runtime import Runtime
from memspool.journal.queue import providers, workers
from memspool.workers import logs

_START_SECONDS = 60


def up(
    home: HomeOption = None,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Run in the background.")] = False,
) -> None:
    """Start the local stack: a worker and, if one is installed, a private Redis."""
    with closing(Runtime(home)) as runtime:
        if runtime.profile.settings.redis_url and not runtime.cache.redis_answers():
            fail(" ".join(health.NO_REDIS))
        if not detach and (lock := runtime.stack.claim()) is not None:
            from memspool.workers.local.supervisor import Supervisor

            logs.configure()
            Supervisor(runtime.profile.home, exit_when_idle=False).run(lock)
            return
        started = launcher.start(runtime.profile)
        wait_for_worker(runtime)
        say(f"The stack is {'' if started else 'already '}running, on {transport(runtime)}.")


def down(home: HomeOption = None) -> None:
    """Stop the local stack. Pending work stays in the journal."""
    from memspool.workers.local.private_redis import shut_down

    files = StackFiles(resolve_home(home))
    was_running = launcher.stop(files.home)
    if (left := files.last_info()) and left.redis_socket and not files.running():
        shut_down(Path(left.redis_socket))  # the whole stack was killed, but for its Redis
    say("The stack has stopped." if was_running else "No stack is running.")


def flush(
    home: UsedHomeOption = None,
    timeout: Annotated[
        float | None,
        typer.Option(
            min=0, metavar="S", help="Seconds to wait. By default 30, or 3600 with --index."
        ),
    ] = None,
    index: Annotated[
        bool,
        typer.Option(
            "--index",
            help="Also wait until the embedding model is loaded and everything is indexed.",
        ),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Deliver now, starting the local stack if need be. Exits with 1 if work is left.

    Work that is waiting for a retry or is held is tried at once. Dead letters do not count as
    work that is left. In a fleet it starts no stack.
    """
    if timeout is None:
        timeout = 3600 if index else 30
    with closing(Runtime(home)) as runtime:
        done = client.flush(runtime, timeout, start=True, index=index)
        report = health.report(runtime)
    show(report, as_json)
    if not done:
        why = "while paused" if report["paused"] else f"after {timeout:g} s"
        left = (report["pending"] or 0) + report["spooled"]
        if report["pending"] is None and not left:
            fail("the journal is out of reach, so it is unknown what is pending")
        if index and not left:
            fail(f"the index is not complete after {timeout:g} s; a running worker goes on with it")
        fail(f"still pending {why}: {left}; nothing is lost")


def wait_for_worker(runtime: Runtime) -> list[int]:
    """Wait until the local stack has a worker, and return the workers' process ids."""
    deadline = time.monotonic() + _START_SECONDS
    while runtime.stack.running() and time.monotonic() < deadline:
        alive = runtime.wait_for(lambda tx: workers.alive(tx, runtime.profile.name), 0.2)
        if alive and runtime.stack.info():
            return [each.pid for each in alive]
    raise MemspoolError(f"the worker did not start; see {runtime.stack.log}")


def transport(runtime: Runtime) -> str:
    """Describe the broker that the profile uses."""
    if runtime.profile.settings.redis_url:
        return "the Redis at redis_url"
    if redis_url(runtime.profile):
        return "a private Redis"
    return "the in-process transport (no usable redis-server or valkey-server is on PATH)"


def pause(home: UsedHomeOption = None) -> None:
    """Stop delivering, on every worker. Writes are still accepted, and recall still works."""
    with closing(Runtime(home)) as runtime, runtime.database.write() as tx:
        providers.pause(tx, runtime.profile.name)
    say(f"The profile {runtime.profile.name} is paused until `memspool resume`.")
    say("Calls that are under way will finish.")


def resume(home: UsedHomeOption = None) -> None:
    """Deliver again after a pause."""
    with closing(Runtime(home)) as runtime, runtime.appending() as appender:
        was_paused = providers.resume(appender.tx, appender.profile)
    state = "is delivering again" if was_paused else "is not paused"
    say(f"The profile {appender.profile} {state}.")
