"""Prints the commands' output. Users' text is never read as markup."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, tzinfo
from typing import NoReturn

import typer
from rich.console import Console
from rich.text import Text

from memspool.text.safe import printable

console = Console(soft_wrap=True, highlight=False)


def plain(text: object, style: str = "") -> Text:
    """Turn a value into text that has no markup and that the terminal can show."""
    encoding = sys.stdout.encoding or "utf-8"
    return Text(printable(str(text)).encode(encoding, "backslashreplace").decode(encoding), style)


def say(text: str, style: str = "") -> None:
    """Print a line on standard output."""
    console.print(plain(text, style))


def indented(text: str) -> str:
    """Indent each line of a user's text, so that none can pass for a line of the command's own."""
    return "\n".join(f"    {line}".rstrip() for line in text.splitlines())


def local_time(moment: float, zone: tzinfo | None = None) -> str:
    """Write seconds since the epoch as a date and time, by default in the machine's zone."""
    return datetime.fromtimestamp(moment, zone).strftime("%Y-%m-%d %H:%M")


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
