"""Commands that list, show, retry and discard jobs, such as dead letters."""

import inspect
import sys
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from functools import wraps
from typing import Annotated, Any

import typer
from rich.table import Table

from memspool.cli.options import JsonOption, UsedHomeOption
from memspool.cli.terminal import complain, console, local_time, plain, say, say_json
from memspool.errors import InvalidInput
from memspool.events import Kind
from memspool.ingest import arguments
from memspool.ingest.runtime import Runtime
from memspool.journal import Transaction
from memspool.journal.queue import job_search
from memspool.journal.queue.job_search import Filter, Found
from memspool.journal.queue.jobs import State
from memspool.journal.records import job_actions
from memspool.text.quantities import seconds_in

_KINDS = [kind.value for kind in Kind if kind is not Kind.RECALL]
app = typer.Typer(help="Look at, retry or discard jobs.", no_args_is_help=True)

_LARGEST_ID = 2**63 - 1
_JOBS_PER_COMMIT = 50

JobIds = Annotated[list[int] | None, typer.Argument(metavar="ID", min=0, max=_LARGEST_ID)]
AllOption = Annotated[bool, typer.Option("--all", help="Every dead letter.")]


def _read_filter(
    state: Annotated[
        list[State] | None, typer.Option(case_sensitive=False, help="May be repeated.")
    ] = None,
    kind: Annotated[
        list[str] | None,
        typer.Option("--kind", metavar="KIND", help=f"{', '.join(_KINDS)}. May be repeated."),
    ] = None,
    provider: Annotated[str | None, typer.Option(metavar="NAME", help="For this provider.")] = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="Of this session.")] = None,
    user: Annotated[str | None, typer.Option(metavar="ID", help="Of this user.")] = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Accepted longer ago than 30m, 12h, 7d...")
    ] = None,
    newer_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Accepted within that time.")
    ] = None,
    error: Annotated[
        str | None, typer.Option(metavar="TEXT", help="With this in the last error.")
    ] = None,
) -> Filter:
    return Filter(
        states=tuple(state or ()),
        kinds=tuple(
            arguments.choice(each.removeprefix("memspool."), "--kind", _KINDS)
            for each in kind or ()
        ),
        provider=_text(provider and provider.lower(), "--provider"),
        session=_text(session, "--session"),
        user=_text(user, "--user"),
        older_than=None if older_than is None else seconds_in(older_than, "--older-than"),
        newer_than=None if newer_than is None else seconds_in(newer_than, "--newer-than"),
        error=_text(error, "--error"),
    )


def _text(value: str | None, option: str) -> str | None:
    if value == "":  # an unset shell variable must not choose every job
        raise InvalidInput(f"{option} is empty")
    return value and arguments.name(value, option)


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
    limit: Annotated[int, typer.Option(min=1, max=2**31, help="Show the newest so many.")] = 50,
    attempts: Annotated[bool, typer.Option("--attempts", help="Show each attempt.")] = False,
    home: UsedHomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """List jobs, without their text: the pending and dead ones, unless --state is given."""
    wanted = replace(wanted, states=wanted.states or (State.PENDING, State.DEAD))
    with closing(Runtime(home)) as runtime, runtime.database.read() as tx:
        found = job_search.search(tx, runtime.profile.name, wanted, limit + 1)
        more, found = len(found) > limit, found[-limit:]
        history = job_search.attempts_of(tx, [job.id for job in found] if attempts else [])
    if as_json:
        say_json([vars(j) | ({"history": history[j.id]} if attempts else {}) for j in found])
    elif found:
        console.print(_table(found, history), soft_wrap=False)
    else:
        say("No such jobs.")
    if more:
        complain(f"these are the newest {limit}; raise --limit to see more")


@app.command()
def show(
    job_id: Annotated[int, typer.Argument(metavar="ID", min=0, max=_LARGEST_ID)],
    home: UsedHomeOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="The output is JSON either way.")] = False,
) -> None:
    """Print a job with its text, its attempts and the provider's replies."""
    with closing(Runtime(home)) as runtime, runtime.database.read() as tx:
        say_json(job_search.inspect(tx, runtime.profile.name, job_id))


@app.command()
@filtered
def retry(
    wanted: Filter, ids: JobIds = None, everything: AllOption = False, home: UsedHomeOption = None
) -> None:
    """Queue dead letters again, oldest first, behind what their streams have now."""
    if set(wanted.states) - {State.DEAD}:
        raise InvalidInput("only dead jobs can be retried; `memspool flush` tries pending ones now")
    with closing(Runtime(home)) as runtime:
        chosen = _choose(runtime, ids, wanted, everything)
        done = _change(runtime, job_actions.retry, chosen)
        if done:
            runtime.find_worker()
    _conclude(done, chosen, "pending again")


@app.command()
@filtered
def discard(
    wanted: Filter,
    ids: JobIds = None,
    everything: AllOption = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    home: UsedHomeOption = None,
) -> None:
    """Never deliver these jobs. Their events stay in the journal.

    Filters choose among the dead letters, unless --state pending is given.
    """
    if set(wanted.states) - {State.DEAD, State.PENDING}:
        raise InvalidInput("only pending and dead jobs can be discarded")
    with closing(Runtime(home)) as runtime:
        chosen = _choose(runtime, ids, wanted, everything)
        if chosen and not (ids or yes):
            _confirm(chosen)
        # Newest first, as a worker goes on with a stream as soon as the job at its head is gone.
        done = _change(runtime, job_actions.discard, dict(reversed(chosen.items())))
    _conclude(done, chosen, "discarded")


def _choose(
    runtime: Runtime, ids: list[int] | None, wanted: Filter, everything: bool
) -> dict[int, str | None]:
    """Return the chosen ids, oldest first, each with the state in which a filter found it."""
    by_filter = everything or wanted != Filter()
    if bool(ids) == by_filter:
        raise InvalidInput("name the jobs either by their ids, or by filters or --all")
    if ids:
        return dict.fromkeys(sorted(ids))
    wanted = replace(wanted, states=wanted.states or (State.DEAD,))
    with runtime.database.read() as tx:
        return dict(job_search.ids_of(tx, runtime.profile.name, wanted))


def _confirm(chosen: Mapping[int, str | None]) -> None:
    counts = " and ".join(f"{count} {state}" for state, count in Counter(chosen.values()).items())
    what = f"{counts} job{'s' * (len(chosen) > 1)}"
    if not sys.stdin.isatty():
        raise InvalidInput(f"this would discard {what}; add --yes to do that")
    typer.confirm(f"Discard {what}, never to be delivered?", abort=True)


def _change(
    runtime: Runtime,
    change: Callable[[Transaction, str, int], None],
    chosen: Mapping[int, str | None],
) -> list[int]:
    """Apply `change` to each job, and return those changed. A refusal does not stop the rest."""
    ids, done = list(chosen), []
    for start in range(0, len(ids), _JOBS_PER_COMMIT):
        some, refusals = ids[start : start + _JOBS_PER_COMMIT], []
        with runtime.database.write() as tx:
            now = job_search.states_of(tx, some)
            for job in some:
                try:
                    if chosen[job] not in (None, now.get(job)):
                        raise InvalidInput(f"job {job} is no longer {chosen[job]}")
                    change(tx, runtime.profile.name, job)
                    done.append(job)
                except InvalidInput as refusal:
                    refusals.append(str(refusal))
        for reason in refusals:
            complain(reason)
        time.sleep(0.005)  # the write lock has no queue; let agents have it
    return done


def _conclude(done: list[int], chosen: Mapping[int, object], state: str) -> None:
    if not chosen:
        say("No such jobs.")
    elif len(chosen) > 1:
        some = f"{len(done)} of " * (len(done) < len(chosen))
        say(f"{some}{len(chosen)} jobs are {state}.")
    elif done:
        say(f"Job {done[0]} is {state}.")
    if len(done) < len(chosen):
        raise typer.Exit(1)


def _table(found: list[Found], history: Mapping[int, list[dict[str, Any]]]) -> Table:
    table = Table("Id", "Kind", "State", "Attempts", "Accepted", "Error", box=None)
    for column in table.columns[:-1]:
        column.no_wrap = True
    table.columns[-1].overflow = "fold"
    for job in found:
        cells = (
            job.id,
            job.kind,
            job.state,
            job.attempts,
            local_time(job.created_at),
            job.error or "",
        )
        table.add_row(*map(plain, cells))
        for each in history.get(job.id, ()):
            attempt = (each["outcome"], f"#{each['number']}", local_time(each["finished_at"]))
            table.add_row("", "", *map(plain, (*attempt, each["error"] or "")), style="dim")
    return table
