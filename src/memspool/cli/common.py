"""Options and output that the commands share. Users' text is never read as markup."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from rich.console import Console
from rich.text import Text

from memspool.text.safe import printable

_HOME = "The Hermes home. [default: HERMES_HOME, else ~/.hermes]"


def _warn_if_new(home: Path | None) -> Path | None:
    if home and not os.path.exists(os.path.expanduser(home)):  # noqa: PTH110, PTH111 - never raise
        complain(f"there was no home at {home}, so this is a new and empty one; check --home")
    return home


HomeOption = Annotated[Path | None, typer.Option("--home", help=_HOME)]
UsedHomeOption = Annotated[Path | None, typer.Option("--home", help=_HOME, callback=_warn_if_new)]
"""For a command that would report a mistyped home as a healthy one."""
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
UserOption = Annotated[str | None, typer.Option("--user", help="Act as this user.", metavar="ID")]

console = Console(soft_wrap=True, highlight=False)


def plain(text: object, style: str = "") -> Text:
    encoding = sys.stdout.encoding or "utf-8"
    return Text(printable(str(text)).encode(encoding, "backslashreplace").decode(encoding), style)


def say(text: str, style: str = "") -> None:
    console.print(plain(text, style))


def say_json(value: object) -> None:
    text = json.dumps(value, indent=2, ensure_ascii=False)
    print(text if plain(text).plain == text else json.dumps(value, indent=2))


def complain(message: str) -> None:
    print(f"memspool: {printable(message)}", file=sys.stderr)


def fail(message: str) -> NoReturn:
    complain(message)
    sys.exit(1)
