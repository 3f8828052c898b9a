"""`memspool status`, once or for as long as someone watches."""

import json
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer
from rich.console import Group
from rich.live import Live
from rich.table import Table

from memspool.cli.options import JsonOption, UsedHomeOption
from memspool.cli.profiles import AllProfilesOption, Target, open_targets
from memspool.cli.terminal import console, plain, say, say_json
from memspool.client import index
from memspool.client import status as health
from memspool.errors import MemspoolError
from memspool.results import Status

_WATCH_SECONDS = 2

Report = Status | MemspoolError


class _Section(NamedTuple):
    """One profile's report among several, with the way to name that profile to another command."""

    report: Report
    home: Path
    selector: str


def status(
    home: UsedHomeOption = None,
    as_json: JsonOption = False,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Report every two seconds, until Ctrl-C.")
    ] = False,
    all_profiles: AllProfilesOption = False,
) -> None:
    """Show the queue and its problems. Exits with 1 if there are any."""
    read = partial(_read, home, all_profiles)
    if watch:
        with suppress(KeyboardInterrupt):
            _watch(read, as_json)
        return
    found = read()
    if as_json or not isinstance(found, MemspoolError):
        show(found, as_json)
    if isinstance(found, MemspoolError):
        raise found
    raise typer.Exit(0 if _as_json(found)["healthy"] else 1)


def show(found: Report | list[_Section], as_json: bool) -> None:
    """Print one status report, or several."""
    if as_json:
        say_json(_as_json(found))
        return
    for part in _rendered(found):
        console.print(part, soft_wrap=not isinstance(part, Table))


def _read(home: Path | None, all_profiles: bool) -> Report | list[_Section]:
    cache_log = logging.getLogger("memspool.recall.cache")
    cache_log.disabled = True  # the report says as much, and a warning would tear the screen
    try:
        with open_targets(home, all_profiles=all_profiles, forwards=False) as targets:
            if not all_profiles:
                return _report(targets.found[0])
            sections = [
                _Section(_report(each), each.runtime.profile.home, each.selector)
                for each in targets.found
            ]
            broken = targets.unreadable.items()
            return sections + [_Section(error, at, f"--home {at}") for at, error in broken]
    except MemspoolError as error:
        return error
    finally:
        cache_log.disabled = False


def _report(target: Target) -> Report:
    try:
        if target.is_here:
            return health.report(target.runtime)
        return health.report_neighbour(target.runtime.profile, target.database, target.name)
    except MemspoolError as error:
        return error


def _as_json(found: Report | list[_Section]) -> Mapping[str, object]:
    if isinstance(found, list):
        reports = [{**_as_json(each.report), "home": str(each.home)} for each in found]
        return {"healthy": all(report["healthy"] for report in reports), "profiles": reports}
    if isinstance(found, MemspoolError):
        return {"healthy": False, "last_error": str(found)}
    return found


def _watch(read: Callable[[], Report | list[_Section]], as_json: bool) -> None:
    if as_json:
        for now in _ticks():
            line = {"time": now.isoformat(timespec="seconds"), **_as_json(read())}
            print(json.dumps(line), flush=True)
    elif console.is_terminal and not console.is_dumb_terminal:
        with Live(console=console, auto_refresh=False) as screen:
            for now in _ticks():
                footer = plain(f"\n{now:%H:%M:%S}. Ctrl-C ends this.", "dim")
                screen.update(Group(*_rendered(read()), footer), refresh=True)
    else:
        for now in _ticks():
            found = read()
            say(f"{now:%Y-%m-%d %H:%M:%S}")
            show(found, as_json=False)
            say("")


def _ticks() -> Iterator[datetime]:
    """Yield the time at intervals. Each report is read afresh, and so follows edited settings."""
    while True:
        yield datetime.now().astimezone()
        time.sleep(_WATCH_SECONDS)


def _rendered(found: Report | list[_Section]) -> list[Any]:
    if not isinstance(found, list):
        return _parts(found)
    parts: list[Any] = []
    for report, _, selector in found:
        parts += [plain("")] * bool(parts) + _parts(report)
        if not _as_json(report)["healthy"]:
            parts.append(plain(f"Commands reach this profile with {selector}.", "dim"))
    return parts


def _parts(report: Report) -> list[Any]:
    """Render a report as a table, and the lines under it."""
    table = Table.grid(padding=(0, 2))
    if isinstance(report, MemspoolError):
        return [table, plain(str(report), "red")]
    for label, value in _rows(report).items():
        if value is not None:
            table.add_row(plain(label, "bold"), plain(value))
    parts: list[Any] = [table]
    for problem in report["problems"]:
        parts += [plain(f"\n{problem['cause']}", "red"), plain(problem["cure"])]
    return parts + [plain("Healthy.", "green")] * report["healthy"]


def _rows(report: Status) -> dict[str, object]:
    pending, known = report["pending"], report["pending"] is not None
    workers = ", ".join(f"{each['pid']} on {each['host']}" for each in report["workers"])
    return {
        "Profile": report["profile"] + " (paused)" * bool(report["paused"]),
        "Provider": report["provider"],
        "Spooled": report["spooled"] or None,
        "Pending": pending
        and f"{pending}, the oldest for {report['oldest_pending_seconds']:.0f} s",
        "Delivered": report["delivered"],
        "Dead": report["dead"],
        "Workers": (workers or "none") if known else None,
        "Transport": report["transport"],
        "Recall": report["index"] and index.describe(report["index"]),
        "Last error": None if report["problems"] else report["last_error"],
    }
