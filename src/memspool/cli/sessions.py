"""Commands that list a user's sessions and print one."""

from contextlib import closing
from pathlib import PurePath
from typing import Annotated

import typer
from rich.table import Table

from memspool.cli.options import JsonOption, UsedHomeOption, UserOption
from memspool.cli.terminal import complain, console, indented, local_time, plain, say, say_json
from memspool.client import listings
from memspool.history.deleted_sessions import erase_deleted
from memspool.ingest.runtime import Runtime
from memspool.recall.periods import zone_of

app = typer.Typer(help="Look at the conversations that are stored.", no_args_is_help=True)


@app.command("list")
def list_sessions(
    user: UserOption = None,
    limit: Annotated[
        int, typer.Option(min=1, metavar="N", help="Show the latest N sessions.")
    ] = 50,
    home: UsedHomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the sessions of the profile's owner or of one user, the latest first."""
    with closing(Runtime(home)) as runtime:
        erase_deleted(runtime)
        found = listings.sessions(runtime, user)
    if as_json:
        say_json(found[:limit])
    elif found:
        table = Table("Id", "Last turn", "Turns", "Platform", "Project", "Title", box=None)
        table.columns[0].overflow, table.columns[1].no_wrap = "fold", True
        for each in found[:limit]:
            place = each["platform"], PurePath(each["project"] or "").name
            last_turn = local_time(each["updated_at"], zone_of(runtime.profile))
            cells = each["id"], last_turn, each["turns"], *place, each["title"]
            table.add_row(*(plain(" ".join(str(cell or "").split())) for cell in cells))
        console.print(table, soft_wrap=False)
    else:
        say(
            "No sessions."
            if user
            else "The profile's owner has no sessions; for a user's, add --user."
        )
    if len(found) > limit:
        complain(f"these are the latest {limit} of {len(found):,}; raise --limit to see more")


@app.command()
def show(
    session_id: Annotated[str, typer.Argument(metavar="ID", help="The session's id.")],
    user: UserOption = None,
    home: UsedHomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print what the user and the assistant said in a session, without tools or undone turns."""
    with closing(Runtime(home)) as runtime:
        erase_deleted(runtime)
        messages = listings.messages(runtime, session_id, user)
    if as_json:
        say_json(messages)
        return
    for each in messages:
        author = f" ({' '.join(each['author'].split())})" if each["author"] else ""
        said_at = local_time(each["created_at"], zone_of(runtime.profile))
        say(f"{said_at}  {each['role'].title()}{author}", "bold")
        say(indented(each["text"]))
