"""The options that several commands share."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from memspool.cli.terminal import complain
from memspool.config.profile import resolve_home
from memspool.hermes.ownership import hand_over
from memspool.hermes.profiles import home_in_use

_HOME = "The folder with the settings and the journal. By default, HERMES_HOME or else ~/.hermes."


def other_profile_note(home: Path | None) -> str | None:
    """Return a warning if no home was named, and Hermes uses a profile other than the default."""
    if home or (in_use := home_in_use()) == resolve_home():
        return None
    return (
        f"this is about the profile default, and Hermes uses the profile {in_use.name}; "
        f"for that one, add --home {shlex.quote(str(in_use))}"
    )


def _on_home(context: typer.Context, home: Path | None) -> Path | None:
    """Warn if Hermes uses another profile, and see that root leaves no files of its own here."""
    if context.command.name != "doctor":  # which changes nothing
        context.find_root().call_on_close(lambda: hand_over(resolve_home(home)))
    if note := other_profile_note(home):
        complain(note)
    return home


def _on_used_home(context: typer.Context, home: Path | None) -> Path | None:
    if home and not os.path.exists(os.path.expanduser(home)):  # noqa: PTH110, PTH111 - never raise
        complain(f"there was no home at {home}, so this is a new and empty one; check --home")
    return _on_home(context, home)


HomeOption = Annotated[
    Path | None, typer.Option("--home", metavar="DIR", help=_HOME, callback=_on_home)
]
SilentHomeOption = Annotated[Path | None, typer.Option("--home", metavar="DIR", help=_HOME)]
"""For a command that deals with Hermes's choice of profile itself."""
UsedHomeOption = Annotated[
    Path | None, typer.Option("--home", metavar="DIR", help=_HOME, callback=_on_used_home)
]
"""For a command that would report a mistyped home as a healthy one."""
UserOption = Annotated[
    str | None,
    typer.Option("--user", help="Act as this user, not the profile's owner.", metavar="ID"),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
HermesOption = Annotated[
    Path | None, typer.Option(metavar="PROGRAM", help="The hermes program, if it is not on PATH.")
]
