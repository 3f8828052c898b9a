"""Options and output that the commands share. Users' text is never read as markup."""

import json
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from rich.console import Console
from rich.text import Text

from memspool.text.safe import printable

HomeOption = Annotated[
    Path | None,
    typer.Option("--home", help="The Hermes home. [default: HERMES_HOME, else ~/.hermes]"),
]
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
