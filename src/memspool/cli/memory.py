"""Commands that show what the agent would get."""

import uuid
from typing import Annotated

import typer

from memspool.cli.options import HomeOption, JsonOption, UsedHomeOption
from memspool.cli.terminal import complain, say, say_json
from memspool.client.client import Client
from memspool.errors import JournalError
from memspool.events import Kind
from memspool.ingest.runtime import Runtime
from memspool.journal.queue import requests

UserOption = Annotated[str | None, typer.Option("--user", help="Act as this user.", metavar="ID")]


def recall(
    text: Annotated[str, typer.Argument(help="A user's message.")],
    user: UserOption = None,
    home: UsedHomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print the context that a new session would get for a message."""
    with Client(home) as client:
        before = _open_recalls(client._runtime)
        context = client.session(str(uuid.uuid4()), user).prefetch(text)
        if _open_recalls(client._runtime) - before:
            complain("the provider has not answered yet; run this again in a moment")
    if as_json:
        say_json({"context": context})
    elif context:
        say(context)
    else:
        typer.echo("Nothing was recalled.", err=True)


def tool(
    name: Annotated[str, typer.Argument(help="The tool's name.")],
    arguments: Annotated[str, typer.Argument(metavar="[JSON]", help="Its arguments.")] = "{}",
    user: UserOption = None,
    home: HomeOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="The result is JSON either way.")] = False,
) -> None:
    """Call one of the provider's tools. Exits with 1 if the result is an error."""
    with Client(home) as client:
        result = client.session("memspool-tool", user).call_tool(name, arguments)
    say_json(result)
    raise typer.Exit(1 if "error" in result else 0)


def _open_recalls(runtime: Runtime) -> set[int]:
    try:
        with runtime.database.short_timeouts(), runtime.database.read() as tx:
            asked = requests.unanswered(tx, runtime.profile.name)
    except JournalError:  # the recall itself says so
        return set()
    return {request.id for request in asked if request.kind is Kind.RECALL}
