"""Commands on single jobs, which is how a dead letter or a stuck event is dealt with."""

import time
from contextlib import closing
from typing import Annotated

import typer
from rich.table import Table

from memspool.cli.common import HomeOption, JsonOption, console, plain, say, say_json
from memspool.client.runtime import Runtime
from memspool.journal import jobs
from memspool.journal.deliveries import State

app = typer.Typer(help="Look at, retry or discard single jobs.", no_args_is_help=True)

JobId = Annotated[int, typer.Argument(metavar="ID", min=0, max=2**63 - 1)]


@app.command("list")
def list_jobs(
    state: Annotated[
        list[State] | None,
        typer.Option(case_sensitive=False, help="May be repeated. [default: pending and dead]"),
    ] = None,
    limit: Annotated[int, typer.Option(min=1, max=2**31, help="Show the newest so many.")] = 50,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """List jobs, without their text."""
    with closing(Runtime(home)) as runtime, runtime.database.read() as tx:
        found = jobs.find(tx, runtime.profile.name, state or [State.PENDING, State.DEAD], limit)
    if as_json:
        say_json([vars(job) for job in found])
    elif not found:
        say("No such jobs.")
    else:
        table = Table("Id", "Kind", "State", "Attempts", "Accepted", "Error", box=None)
        for job in found:
            accepted = time.strftime("%Y-%m-%d %H:%M", time.localtime(job.created_at))
            cells = (job.id, job.kind, job.state, job.attempts, accepted, job.error or "")
            table.add_row(*map(plain, cells))
        console.print(table, soft_wrap=False)


@app.command()
def show(
    job_id: JobId,
    home: HomeOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="The output is JSON either way.")] = False,
) -> None:
    """Print a job with its text, its attempts and the provider's replies."""
    with closing(Runtime(home)) as runtime, runtime.database.read() as tx:
        say_json(jobs.inspect(tx, runtime.profile.name, job_id))


@app.command()
def retry(job_id: JobId, home: HomeOption = None) -> None:
    """Queue a dead letter again, behind what its stream has now."""
    with closing(Runtime(home)) as runtime, runtime.appending() as appender:
        jobs.retry(appender.tx, runtime.profile.name, job_id)
    say(f"Job {job_id} is pending again.")


@app.command()
def discard(job_id: JobId, home: HomeOption = None) -> None:
    """Never deliver a pending or dead job. Its event stays in the journal."""
    with closing(Runtime(home)) as runtime, runtime.database.write() as tx:
        jobs.discard(tx, runtime.profile.name, job_id)
    say(f"Job {job_id} is discarded.")
