"""Commands that show what is remembered, and what the agent would get."""

import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Annotated

import typer

from memspool.cli import explanation
from memspool.cli.options import HomeOption, JsonOption, UsedHomeOption, UserOption
from memspool.cli.terminal import complain, indented, local_time, say, say_json
from memspool.client import listings
from memspool.client.client import Client
from memspool.client.search import MOST_RESULTS
from memspool.events import Kind
from memspool.history.deleted_sessions import erase_deleted
from memspool.ingest.runtime import Runtime
from memspool.journal.queue import providers, requests
from memspool.recall.periods import zone_of


def recall(
    text: Annotated[str, typer.Argument(help="The user's message to recall for.")],
    user: UserOption = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Show each candidate's scores, and why it was cut.")
    ] = False,
    home: UsedHomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print the context that a new session would get for a message."""
    with Client(home) as client:
        runtime, session = client._runtime, client.session(str(uuid.uuid4()), user)
        erase_deleted(runtime)
        with _warning_of_gaps(runtime):
            context, ranked = session._recall(text, timeout=runtime.profile.settings.tool_wait)
        details = explanation.explain(runtime, ranked) if explain and ranked else {}
    if ranked is None:
        complain("recall is off, by recall_chars or the provider's settings, or cannot be used now")
    if as_json:
        say_json({"context": context, **details})
        return
    if details:
        explanation.show(details, zone_of(runtime.profile))
        say("")
    if context:
        say(context)
    else:
        typer.echo("Nothing was recalled.", err=True)


def search(
    text: Annotated[str, typer.Argument(help="What to look for.")],
    user: UserOption = None,
    limit: Annotated[
        int, typer.Option(min=1, max=MOST_RESULTS, metavar="N", help="Show at most N results.")
    ] = 10,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="Only from this time on, such as 2025-03-14, 2025-03-14T09:30 or 7d.",
        ),
    ] = None,
    until: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Only up to this time. A date includes that day."),
    ] = None,
    home: UsedHomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Search past conversations and memories."""
    with Client(home) as client, _warning_of_gaps(client._runtime):
        erase_deleted(client._runtime)
        results = client.session(str(uuid.uuid4()), user).search(text, limit, since, until)
    if as_json:
        say_json(results)
    elif not results:
        typer.echo("Nothing was found.", err=True)
    else:
        for each in results:
            at, session = each["created_at"], each["session_id"]
            source = each["speaker"] or each["source"].title()
            facts = (
                f"{each['score']:.2f}",
                at and local_time(at, zone_of(client._runtime.profile)),
                source,
            )
            heading = (*facts, session and f"in session {' '.join(session.split())}")
            say("  ".join(map(str, filter(None, heading))), "bold")
            say(indented(each["text"]))


def memories(
    user: UserOption = None, home: UsedHomeOption = None, as_json: JsonOption = False
) -> None:
    """List the agent's lasting notes and the provider's memories."""
    with closing(Runtime(home)) as runtime:
        erase_deleted(runtime)
        found, gap = listings.memories(runtime, user)
        provider = runtime.profile.settings.provider
    if as_json:
        say_json(found)
    elif not found:
        typer.echo("No memories.", err=True)
    else:
        headings = {"user": "USER.md", "memory": "MEMORY.md", "provider": f"At {provider}"}
        for source, heading in headings.items():
            if texts := [each["text"] for each in found if each["source"] == source]:
                say(heading, "bold")
                say("\n".join(f"  - {indented(text).lstrip()}" for text in texts))
    if gap:
        complain(gap)


def tool(
    name: Annotated[str, typer.Argument(help="The tool's name.")],
    arguments: Annotated[
        str, typer.Argument(metavar="[JSON]", help="Its arguments, as a JSON object.")
    ] = "{}",
    user: UserOption = None,
    home: HomeOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="The result is JSON either way.")] = False,
) -> None:
    """Call one of the provider's tools. Exits with 1 if the result is an error."""
    with Client(home) as client:
        result = client.session("memspool-tool", user).call_tool(name, arguments)
    say_json(result)
    raise typer.Exit(1 if "error" in result else 0)


@contextmanager
def _warning_of_gaps(runtime: Runtime) -> Iterator[None]:
    """Say afterwards if the provider had no part in the answer, and why."""
    before = _open_recalls(runtime)
    yield
    settings = runtime.profile.settings
    with runtime.database.read() as tx:
        error = providers.health(tx, runtime.profile.name, settings.provider).recall_error
    if _open_recalls(runtime) - before:
        complain(
            f"the provider has not answered within {settings.tool_wait:g} s, so its memories may "
            "be missing; see `memspool status`"
        )
    elif not runtime.find_worker(start=False):
        complain("no worker is running, so the provider was not asked; see `memspool status`")
    elif error:
        complain(f"the provider's memories may be missing, as its last recall failed: {error}")


def _open_recalls(runtime: Runtime) -> set[int]:
    with runtime.database.read() as tx:
        asked = requests.unanswered(tx, runtime.profile.name)
    return {request.id for request in asked if request.kind is Kind.RECALL}
