"""`memspool status`, once or for as long as someone watches."""

import json
import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Group
from rich.live import Live
from rich.table import Table

from memspool.cli.options import JsonOption, UsedHomeOption
from memspool.cli.terminal import console, plain, say, say_json
from memspool.client import index
from memspool.client import status as health
from memspool.errors import MemspoolError
from memspool.ingest.runtime import Runtime
from memspool.results import Status

_WATCH_SECONDS = 2

Report = Status | MemspoolError


def status(
    home: UsedHomeOption = None,
    as_json: JsonOption = False,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Report every two seconds, until Ctrl-C.")
    ] = False,
) -> None:
    """Show the queue and its problems. Exits with 1 if there are any."""
    if watch:
        with suppress(KeyboardInterrupt):
            _watch(home, as_json)
        return
    try:
        report = _report(home)
    except MemspoolError as error:
        if as_json:
            say_json(_as_json(error))
        raise
    show(report, as_json)
    raise typer.Exit(0 if report["healthy"] else 1)


def show(report: Report, as_json: bool) -> None:
    """Print a status report."""
    if as_json:
        say_json(_as_json(report))
        return
    table, *lines = _parts(report)
    console.print(table, soft_wrap=False)
    for line in lines:
        console.print(line)


def _report(home: Path | None) -> Status:
    cache_log = logging.getLogger("memspool.recall.cache")
    cache_log.disabled = True  # the report says as much, and a warning would tear the screen
    try:
        with closing(Runtime(home, forwards=False)) as runtime:
            return health.report(runtime)
    finally:
        cache_log.disabled = False


def _as_json(report: Report) -> Mapping[str, object]:
    if isinstance(report, MemspoolError):
        return {"healthy": False, "last_error": str(report)}
    return report


def _watch(home: Path | None, as_json: bool) -> None:
    if as_json:
        for now, report in _reports(home):
            line = {"time": now.isoformat(timespec="seconds"), **_as_json(report)}
            print(json.dumps(line), flush=True)
    elif console.is_terminal and not console.is_dumb_terminal:
        with Live(console=console, auto_refresh=False) as screen:
            for now, report in _reports(home):
                footer = plain(f"\n{now:%H:%M:%S}. Ctrl-C ends this.", "dim")
                screen.update(Group(*_parts(report), footer), refresh=True)
    else:
        for now, report in _reports(home):
            say(f"{now:%Y-%m-%d %H:%M:%S}")
            show(report, as_json=False)
            say("")


def _reports(home: Path | None) -> Iterator[tuple[datetime, Report]]:
    """Yield a fresh report at intervals, following edited settings and a journal that returns."""
    while True:
        try:
            report: Report = _report(home)
        except MemspoolError as error:
            report = error
        yield datetime.now().astimezone(), report
        time.sleep(_WATCH_SECONDS)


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
