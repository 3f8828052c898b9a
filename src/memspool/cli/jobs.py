"""Commands that list, show, retry and discard jobs, such as dead letters."""

import inspect
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

from memspool.cli.options import JsonOption, UsedHomeOption
from memspool.cli.profiles import AllProfilesOption, Target, open_targets
from memspool.cli.terminal import complain, console, local_time, plain, say, say_json
from memspool.client import operations
from memspool.client.operations import DISCARD, KINDS, LARGEST_ID, RETRY, Action, Chosen
from memspool.errors import InvalidInput, JournalError
from memspool.journal.queue import job_search
from memspool.journal.queue.job_search import Filter, Found
from memspool.journal.queue.jobs import State

app = typer.Typer(help="Look at, retry or discard jobs.", no_args_is_help=True)

Listed = tuple[Found, list[dict[str, Any]]]
"""A job, and its attempts if they were asked for."""


def _id_argument(meaning: str) -> object:
    """Declare job ids. Only the usage line shows them, as Typer would add their type and range."""
    return typer.Argument(metavar="ID", min=0, max=LARGEST_ID, help=meaning, hidden=True)


JobIds = Annotated[list[int] | None, _id_argument("The ids of the jobs.")]
AllOption = Annotated[bool, typer.Option("--all", help="Take every dead letter.")]


def _read_filter(
    state: Annotated[
        list[State] | None,
        typer.Option(
            "--state",
            case_sensitive=False,
            metavar="STATE",
            help=f"Only jobs in this state: {', '.join(State)}. May be repeated.",
        ),
    ] = None,
    kind: Annotated[
        list[str] | None,
        typer.Option(
            "--kind",
            metavar="KIND",
            help=f"Only jobs of this kind: {', '.join(KINDS)}. May be repeated.",
        ),
    ] = None,
    provider: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only jobs for this provider.")
    ] = None,
    session: Annotated[
        str | None, typer.Option(metavar="ID", help="Only jobs of this session.")
    ] = None,
    user: Annotated[str | None, typer.Option(metavar="ID", help="Only jobs of this user.")] = None,
    older_than: Annotated[
        str | None,
        typer.Option(metavar="AGE", help="Only jobs older than this, such as 30m or 7d."),
    ] = None,
    newer_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Only jobs newer than this.")
    ] = None,
    error: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Only jobs with this in their last error.")
    ] = None,
) -> Filter:
    return operations.parse_filter(
        lambda field: f"--{field.replace('_', '-')}",
        state=state,
        kind=kind,
        provider=provider,
        session=session,
        user=user,
        older_than=older_than,
        newer_than=newer_than,
        error=error,
    )


def filtered(command: Callable[..., None]) -> Callable[..., None]:
    """Add the filter options to a command, which gets a `Filter` as its first argument."""
    options = inspect.signature(_read_filter).parameters
    _, *own = inspect.signature(command).parameters.values()

    @wraps(command)
    def with_filter(**given: Any) -> None:
        command(_read_filter(**{name: given.pop(name) for name in options}), **given)

    parameters = [*options.values(), *own]
    with_filter.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_filter.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_filter


@app.command("list")
@filtered
def list_jobs(
    wanted: Filter,
    limit: Annotated[
        int, typer.Option(min=1, max=2**31, metavar="N", help="Show the newest N jobs.")
    ] = 50,
    attempts: Annotated[bool, typer.Option("--attempts", help="Show each attempt.")] = False,
    home: UsedHomeOption = None,
    all_profiles: AllProfilesOption = False,
    as_json: JsonOption = False,
) -> None:
    """List jobs, without their text: the pending and dead ones, unless --state is given."""
    wanted = replace(wanted, states=wanted.states or (State.PENDING, State.DEAD))
    listed: list[Listed] = []
    with _targets(home, all_profiles) as targets:
        for target in targets:
            with target.reading() as tx:
                found = job_search.search(tx, target.name, wanted, limit + 1)
                history = job_search.attempts_of(tx, [job.id for job in found] if attempts else [])
            listed += [(job, history[job.id]) for job in found]
        if all_profiles:  # the ids of two journals say nothing of which job is newer
            listed.sort(key=lambda each: each[0].created_at)
        more, listed = len(listed) > limit, listed[-limit:]
        if as_json:
            say_json([vars(job) | ({"history": past} if attempts else {}) for job, past in listed])
        elif listed:
            console.print(_table(listed, all_profiles), soft_wrap=False)
        else:
            say("No such jobs.")
        if more:
            complain(f"these are the newest {limit}; raise --limit to see more")


@app.command()
def show(
    job_id: Annotated[int, _id_argument("The job's id.")],
    home: UsedHomeOption = None,
    all_profiles: AllProfilesOption = False,
    as_json: Annotated[bool, typer.Option("--json", help="The output is JSON either way.")] = False,
) -> None:
    """Print a job with its text, its attempts and the provider's replies."""
    with _targets(home, all_profiles) as targets:
        owner = _owner(targets, job_id)
        with owner.reading() as tx:
            say_json(job_search.inspect(tx, owner.name, job_id) | {"profile": owner.name})


@app.command()
@filtered
def retry(
    wanted: Filter,
    ids: JobIds = None,
    everything: AllOption = False,
    home: UsedHomeOption = None,
    all_profiles: AllProfilesOption = False,
) -> None:
    """Queue dead letters again, oldest first, behind the work that is waiting now.

    Choose them by their ids, by filters, or with --all.
    """
    with _targets(home, all_profiles) as targets:
        _apply(RETRY, _choose(RETRY, targets, ids, wanted, everything))


@app.command()
@filtered
def discard(
    wanted: Filter,
    ids: JobIds = None,
    everything: AllOption = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    home: UsedHomeOption = None,
    all_profiles: AllProfilesOption = False,
) -> None:
    """Give up on jobs for good. Their text stays in the journal, and in recall.

    Choose them by their ids, by filters, or with --all. Filters choose among the dead letters,
    unless --state pending is given.
    """
    with _targets(home, all_profiles) as targets:
        chosen = _choose(DISCARD, targets, ids, wanted, everything)
        if any(chosen.values()) and not (ids or yes):
            _confirm(chosen)
        _apply(DISCARD, chosen)


@contextmanager
def _targets(home: Path | None, all_profiles: bool) -> Iterator[list[Target]]:
    """Yield the profiles that can be read. If one cannot, say so, and exit with 1 afterwards."""
    with open_targets(home, all_profiles=all_profiles) as targets:
        readable, errors = [], dict(targets.unreadable)
        for target in targets.found:
            try:
                target.database.prepare()
                readable.append(target)
            except JournalError as error:
                if not all_profiles:
                    raise
                errors[target.runtime.profile.home] = error
        for place, reason in errors.items():
            complain(f"{place} is left out: {reason}")
        if not readable:
            raise typer.Exit(1)
        yield readable
    if errors:
        raise typer.Exit(1)


def _owner(targets: list[Target], job_id: int) -> Target:
    """Return the profile that has this job, or any if none has. Each journal has its own ids."""
    owners = []
    for target in targets:
        with target.reading() as tx:
            if (job := job_search.find(tx, job_id)) and job.profile == target.name:
                owners.append(target)
    if len(owners) > 1:
        choices = ", or ".join(owner.selector for owner in owners)
        raise InvalidInput(f"more than one profile has a job {job_id}; choose with {choices}")
    return (owners or targets)[0]


def _choose(
    action: Action, targets: list[Target], ids: list[int] | None, wanted: Filter, everything: bool
) -> dict[Target, Chosen]:
    narrowed = action.narrow(wanted)
    if bool(ids) == (everything or wanted != Filter()):
        raise InvalidInput("name the jobs either by their ids, or by filters or --all")
    chosen: dict[Target, Chosen] = {target: {} for target in targets}
    for job_id in ids or ():
        chosen[_owner(targets, job_id)][job_id] = None
    for target in () if ids else targets:
        with target.reading() as tx:
            chosen[target].update(job_search.ids_of(tx, target.name, narrowed))
    return chosen


def _confirm(chosen: Mapping[Target, Chosen]) -> None:
    states = Counter(state for jobs in chosen.values() for state in jobs.values())
    what = operations.describe_choice(states)
    if not sys.stdin.isatty():
        raise InvalidInput(f"this would discard {what}; add --yes to do that")
    typer.confirm(f"Discard {what}, never to be delivered?", abort=True)


def _apply(action: Action, chosen: Mapping[Target, Chosen]) -> None:
    """Change the jobs and say how many. Exit with 1 if any was refused."""
    ids, done = [job for jobs in chosen.values() for job in jobs], 0
    for target, jobs in chosen.items():
        before = done
        for refusal in action.apply(target.database, target.name, jobs):
            if refusal:
                complain(refusal)
            else:
                done += 1
        if action is RETRY and done > before and target.is_here:
            target.runtime.find_worker()
    if outcome := operations.describe_outcome(action, done, ids):
        say(outcome)
    if done < len(ids):
        raise typer.Exit(1)


def _table(listed: list[Listed], with_profile: bool) -> Table:
    headings = ["Profile"] * with_profile + ["Id", "Kind", "State", "Attempts", "Accepted", "Error"]
    table = Table(*headings, box=None)
    for column in table.columns[:-1]:
        column.no_wrap = True
    table.columns[-1].overflow = "fold"
    for job, history in listed:
        cells = job.id, job.kind, job.state, job.attempts, local_time(job.created_at)
        table.add_row(*map(plain, [*[job.profile] * with_profile, *cells, job.error or ""]))
        for each in history:
            attempt = (each["outcome"], f"#{each['number']}", local_time(each["finished_at"]))
            indent = [""] * (2 + with_profile)
            table.add_row(*map(plain, (*indent, *attempt, each["error"] or "")), style="dim")
    return table
