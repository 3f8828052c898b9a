"""The `memspool` command."""

import logging

import typer

import memspool.cli.posix_only  # noqa: F401 - before anything imports fcntl
from memspool.cli import (
    demo,
    doctor,
    erase,
    fleet,
    flower,
    hermes,
    jobs,
    memory,
    serve,
    service,
    sessions,
    setup,
    stack,
    status,
    switch,
    transfer,
)
from memspool.cli.terminal import fail
from memspool.errors import MemspoolError

app = typer.Typer(
    help="A durable job queue for an AI agent's memory.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    demo.demo,
    setup.setup,
    setup.providers,
    stack.up,
    stack.down,
    status.status,
    doctor.doctor,
    stack.flush,
    stack.pause,
    stack.resume,
    memory.recall,
    memory.search,
    memory.memories,
    memory.tool,
    transfer.import_,
    transfer.export,
    switch.switch,
    erase.forget,
    erase.prune,
    serve.serve,
    serve.mcp,
    fleet.worker,
    flower.flower,
    fleet.metrics,
):
    summary = (command.__doc__ or "").partition(".")[0] + "."
    app.command(command.__name__.rstrip("_"), short_help=summary)(command)
app.add_typer(hermes.app, name="hermes")
app.add_typer(jobs.app, name="jobs")
app.add_typer(service.app, name="service")
app.add_typer(sessions.app, name="sessions")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"memspool {version('memspool')}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
) -> None:
    logging.basicConfig(level=logging.WARNING, format="memspool: %(message)s")


def main() -> None:
    """Run the command line, and turn expected errors into a message and exit code 1."""
    try:
        app(prog_name="memspool")
    except MemspoolError as error:
        fail(str(error))
    except OSError as error:
        fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
