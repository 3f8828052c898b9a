"""The options and output that the commands share. Users' text is never read as markup."""

import json
import os
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from rich.console import Console
from rich.text import Text

from memspool.config.profile import resolve_home
from memspool.hermes.install import home_in_use
from memspool.text.safe import printable

_HOME = "The Hermes home. [default: HERMES_HOME, else ~/.hermes]"


def other_profile_note(home: Path | None) -> str | None:
    """Return a warning if no home was named, and Hermes uses a profile other than the default."""
    if home or (in_use := home_in_use()) == resolve_home():
        return None
    return (
        f"this is about the profile default, and Hermes uses the profile {in_use.name}; "
        f"for that one, add --home {shlex.quote(str(in_use))}"
    )


def _warn_if_other(home: Path | None) -> Path | None:
    if note := other_profile_note(home):
        complain(note)
    return home


def _warn_if_new(home: Path | None) -> Path | None:
    if home and not os.path.exists(os.path.expanduser(home)):  # noqa: PTH110, PTH111 - never raise
        complain(f"there was no home at {home}, so this is a new and empty one; check --home")
    return _warn_if_other(home)


HomeOption = Annotated[Path | None, typer.Option("--home", help=_HOME, callback=_warn_if_other)]
SilentHomeOption = Annotated[Path | None, typer.Option("--home", help=_HOME)]
"""For a command that deals with Hermes's choice of profile itself."""
UsedHomeOption = Annotated[Path | None, typer.Option("--home", help=_HOME, callback=_warn_if_new)]
"""For a command that would report a mistyped home as a healthy one."""
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
HermesOption = Annotated[
    Path | None, typer.Option(metavar="PROGRAM", help="The hermes program, if not on PATH.")
]

console = Console(soft_wrap=True, highlight=False)


def plain(text: object, style: str = "") -> Text:
    """Turn a value into text that has no markup and that the terminal can show."""
    encoding = sys.stdout.encoding or "utf-8"
    return Text(printable(str(text)).encode(encoding, "backslashreplace").decode(encoding), style)


def say(text: str, style: str = "") -> None:
    """Print a line on standard output."""
    console.print(plain(text, style))


def say_json(value: object) -> None:
    """Print JSON, with escapes if the terminal could not show it otherwise."""
    text = json.dumps(value, indent=2, ensure_ascii=False)
    print(text if plain(text).plain == text else json.dumps(value, indent=2))


def complain(message: str) -> None:
    """Print a warning or an error on standard error."""
    print(f"memspool: {printable(message)}", file=sys.stderr)


def fail(message: str) -> NoReturn:
    """Print an error and exit with 1."""
    complain(message)
    sys.exit(1)


@contextmanager
def shown_progress() -> Iterator[Callable[[str, int], None]]:
    """Yield a callback that shows progress on standard error, in place on a terminal."""
    terminal = sys.stderr.isatty()
    pause = 0.2 if terminal else 5.0
    due = time.monotonic() + min(pause, 1)

    def show(what: str, count: int) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + pause
            line = f"{count:,} {what}"
            typer.echo(f"\r\x1b[K{line}" if terminal else line, nl=not terminal, err=True)

    try:
        yield show
    finally:
        if terminal:
            typer.echo("\r\x1b[K", nl=False, err=True)
