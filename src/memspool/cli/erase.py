"""Commands that erase history: `forget` and `prune`."""

import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from memspool.cli.options import HomeOption, JsonOption, SilentHomeOption, other_profile_note
from memspool.cli.terminal import fail, say, say_json
from memspool.cli.transfer import open_existing
from memspool.history.forget import forget as forget_history
from memspool.history.prune import prune as prune_history
from memspool.results import ForgetReport, ProviderErasure
from memspool.text.quantities import counted

_SESSIONS_NAMED = 10
_JOBS_NAMED = 5


def forget(
    session: Annotated[str | None, typer.Option(metavar="ID", help="Erase this session.")] = None,
    user: Annotated[
        str | None, typer.Option(metavar="ID", help="Erase all of this user's sessions.")
    ] = None,
    match: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="Erase each turn, note or tool call with this text."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Erase without asking.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would go.")] = False,
    home: SilentHomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Erase a session, a user or a text, here and at the providers. It cannot be undone.

    It first shows what would go, and asks. Exits with 1 if that is not confirmed.
    """
    if [session, user, match].count(None) != 2:
        fail("say what to forget with exactly one of --session, --user and --match")

    def show(report: ForgetReport) -> None:
        if note := other_profile_note(home):
            report["remains"].insert(0, {"place": "Another profile", "note": note})
        if as_json:
            say_json(report)
        else:
            _show(report, runtime.profile.name)

    with open_existing(home) as runtime:
        if dry_run or not yes:
            show(forget_history(runtime, session=session, user=user, match=match, dry_run=True))
            if dry_run:
                return
            if as_json or not sys.stdin.isatty():
                fail("nothing was changed; add --yes to erase")
            if not typer.confirm("Erase this for good?"):
                fail("nothing was changed")
        show(forget_history(runtime, session=session, user=user, match=match))


def prune(
    older_than: Annotated[
        str,
        typer.Option(metavar="DURATION", help="An age, such as 90d. Units: s, m, h, d, w, mo, y."),
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count, and change nothing.")] = False,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Drop old history from the journal. Providers keep it, and unfinished work stays."""
    with open_existing(home) as runtime:
        report = prune_history(runtime, older_than, dry_run=dry_run)
    if as_json:
        say_json(report)
        return
    others = counted(report["events"] - report["turns"], "other event")
    verb = "Would drop" if dry_run else "Dropped"
    say(f"{verb} {counted(report['turns'], 'turn')} and {others}.")
    if report["kept"]:
        say(
            f"Kept {counted(report['kept'], 'old event')}: pending or dead work, turns that a "
            "session's end has yet to read, current memory entries, or replayed facts."
        )
    if report["freed_bytes"] is not None:
        say(f"The journal is {report['freed_bytes'] / 1e6:.1f} MB smaller.")


def _show(report: ForgetReport, profile: str) -> None:
    erased = report["erased"]
    counts = (
        (report["turns"], "turn"),
        (report["entries"], "memory entry"),
        (report["tool_calls"], "tool call"),
        (report["titles"], "session title or name", "session titles or names"),
    )
    if what := ", ".join(counted(*count) for count in counts if count[0]):
        say(f"{'Erased' if erased else 'Would erase'} from the journal: {what}.")
    else:
        say(f"The journal has none of that text in the profile {profile}.")
    if sessions := report["sessions"]:
        say(f"Sessions: {_some(sessions, _SESSIONS_NAMED)}")
    for excerpt in report["excerpts"]:
        say(f"  {excerpt}", "dim")
    if report["cancelled"]:
        say(f"{'Cancelled' if erased else 'Would cancel'} {counted(report['cancelled'], 'job')}.")
    for provider in report["providers"]:
        _show_provider(provider, erased=erased)
    say("It may still be in:" if erased else "Out of this command's reach:")
    for place in report["remains"]:
        say(f"  {place['place']}: {place['note']}.")


def _show_provider(report: ProviderErasure, *, erased: bool) -> None:
    name, writes = report["provider"], report["writes"]
    deletable = writes - sum(kept["writes"] for kept in report["not_deleted"])
    if jobs := report["pending_jobs"]:
        why = f" ({report['waiting_for']})" if report["waiting_for"] else ""
        say(f"{name}: not deleted yet{why}. It is retried until it is done.", "yellow")
        say(f"  `memspool jobs show ID` has the result of: {_some(jobs, _JOBS_NAMED)}")
    elif deletable > 0 and not erased:
        say(f"{name}: would be asked to delete {counted(deletable, 'write')}.")
    elif deletable > 0:
        say(f"{name}: deleted what it had of {counted(deletable, 'write')}.")
    elif not writes and not report["not_deleted"]:
        say(f"{name}: {'was' if erased else 'would be'} asked to delete its copy of the session.")
    for kept in report["not_deleted"]:
        what = f"not deleted, {counted(kept['writes'], 'write')}" if kept["writes"] else "note"
        say(f"{name}: {what}: {kept['reason']}.", "yellow")


def _some(items: Sequence[object], most: int) -> str:
    more = f", and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more
