"""Commands that run and watch the delivery."""

import time
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

from memspool.cli.common import HomeOption, JsonOption, console, fail, plain, say, say_json
from memspool.cli.fleet import worker as worker
from memspool.client import client, launcher
from memspool.client import status as health
from memspool.client.runtime import Runtime
from memspool.config.profile import resolve_home
from memspool.config.stack import StackFiles, redis_url
from memspool.errors import MemspoolError
from memspool.journal import workers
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
            from memspool.workers.supervisor import Supervisor

            logs.configure()
            Supervisor(runtime.profile.home, exit_when_idle=False).run(lock)
            return
        started = launcher.start(runtime.profile)
        wait_for_worker(runtime)
        say(f"The stack is {'' if started else 'already '}running, on {transport(runtime)}.")


def down(home: HomeOption = None) -> None:
    """Stop the local stack. Pending work stays in the journal."""
    from memspool.workers.private_redis import dismiss

    files = StackFiles(resolve_home(home))
    was_running = launcher.stop(files.home)
    if (left := files.last_info()) and left.redis_socket and not files.running():
        dismiss(Path(left.redis_socket))  # the whole stack was killed, but for its Redis
    say("The stack has stopped." if was_running else "No stack is running.")


def status(home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Show the queue and its problems. Exits with 1 if there are any."""
    try:
        with closing(Runtime(home)) as runtime:
            report = health.report(runtime)
    except MemspoolError as error:
        if as_json:
            say_json({"healthy": False, "last_error": str(error)})
        raise
    _show(report, as_json)
    raise typer.Exit(0 if report["healthy"] else 1)


def flush(
    home: HomeOption = None,
    timeout: Annotated[float, typer.Option(min=0, metavar="S", help="Seconds to wait.")] = 30,
    as_json: JsonOption = False,
) -> None:
    """Deliver now, starting the local stack if need be. Exits with 1 if work is left."""
    with closing(Runtime(home)) as runtime:
        done = client.flush(runtime, timeout, start=True)
        report = health.report(runtime)
    _show(report, as_json)
    if not done:
        fail(f"still pending after {timeout:g} s: {report['pending']}; nothing is lost")


def wait_for_worker(runtime: Runtime) -> list[int]:
    """The process ids of the workers, once there is one."""
    deadline = time.monotonic() + _START_SECONDS
    while runtime.stack.running() and time.monotonic() < deadline:
        alive = runtime.wait_for(lambda tx: workers.alive(tx, runtime.profile.name), 0.2)
        if alive and runtime.stack.info():
            return [each.pid for each in alive]
    raise MemspoolError(f"the worker did not start; see {runtime.stack.log}")


def transport(runtime: Runtime) -> str:
    if runtime.profile.settings.redis_url:
        return "the Redis at redis_url"
    if redis_url(runtime.profile):
        return "a private Redis"
    return "the in-process transport (no usable redis-server or valkey-server is on PATH)"


def _show(report: dict[str, Any], as_json: bool) -> None:
    if as_json:
        say_json(report)
        return
    pending = str(report["pending"])
    if report["pending"]:
        pending += f", the oldest for {report['oldest_pending_seconds']:.0f} s"
    rows = {
        "Profile": report["profile"],
        "Provider": report["provider"],
        "Pending": pending,
        "Delivered": report["delivered"],
        "Dead": report["dead"],
        "Workers": ", ".join(f"{w['pid']} on {w['host']}" for w in report["workers"]) or "none",
        "Transport": report["transport"],
        "Last error": None if report["problems"] else report["last_error"],
    }
    table = Table.grid(padding=(0, 2))
    for label, value in rows.items():
        if value is not None:
            table.add_row(plain(label, "bold"), plain(value))
    console.print(table, soft_wrap=False)
    for problem in report["problems"]:
        say(f"\n{problem['cause']}", "red")
        say(problem["cure"])
    if report["healthy"]:
        say("Healthy.", "green")
