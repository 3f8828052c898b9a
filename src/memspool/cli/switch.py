"""The command that changes provider."""

import sys
from functools import partial
from typing import Annotated

import typer

from memspool.cli.options import HomeOption, JsonOption
from memspool.cli.terminal import fail, say, say_json, shown_progress
from memspool.config.profile import resolve_home
from memspool.config.settings import NO_PROVIDER
from memspool.history.switch import switch_home
from memspool.results import SwitchReport
from memspool.text.quantities import counted


def switch(
    provider: Annotated[str, typer.Argument(help="A provider's name, or none to turn memory off.")],
    replay: Annotated[
        bool, typer.Option("--replay", help="Send it the history and memories that it lacks.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count, and change nothing.")] = False,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Change the provider. What is pending still goes to the one that it was meant for."""
    place = resolve_home(home)

    def run(*, dry_run: bool) -> SwitchReport:
        with shown_progress() as progress:
            return switch_home(place, provider, replay=replay, dry_run=dry_run, progress=progress)

    asking = sys.stdin.isatty() and not yes
    tell = partial(typer.echo, err=as_json)
    if replay and not dry_run and (asking or not as_json):
        preview = run(dry_run=True)
        if amounts := _amounts(preview):
            tell(f"{preview['provider']} lacks {amounts}.")
            if asking and not typer.confirm(
                "Switch, and send that? It may be billed.", err=as_json
            ):
                fail("nothing was changed")
    try:
        report = run(dry_run=dry_run)
    except KeyboardInterrupt:
        fail("interrupted; run the same command again to go on")
    if as_json:
        say_json(report)
        return
    _show(report, replay=replay, dry_run=dry_run)
    for note in report["notes"]:
        say(note, "yellow")


def _show(report: SwitchReport, *, replay: bool, dry_run: bool) -> None:
    name, former, amounts = report["provider"], report["former"], _amounts(report)
    if dry_run:
        sent = f", and be sent {amounts or 'nothing'}" if replay else ""
        chosen = f"{name} would be the provider{sent}."
        say("Memory would be off." if name == NO_PROVIDER else chosen)
        return
    now = "Memory is off" if name == NO_PROVIDER else f"{name} is the provider"
    since = " already" if former == name else f"; it was {former or 'an unknown one'}"
    say(f"{now}{since}.", "green")
    if amounts:
        say("The replay is queued behind live turns; `memspool status` shows what is left of it.")
    elif replay:
        say("There is nothing to replay.")
    elif name not in (former, NO_PROVIDER):
        say(f"To give it the history too, run `memspool switch {name} --replay`.")


def _amounts(report: SwitchReport) -> str:
    """Describe what a replay sends, or return an empty string if it sends nothing."""
    if not (report["turns"] or report["entries"] or report["facts"]):
        return ""
    return (
        f"{counted(report['turns'], 'turn')} in {counted(report['sessions'], 'session')}, "
        f"{counted(report['entries'], 'entry')} and {counted(report['facts'], 'fact')} from tools "
        f"(about {report['characters']:,} characters)"
    )
