#!/usr/bin/env python
"""Write the reference in docs/commands.md and docs/settings.md from the code.

Run it after changing a command's help or a setting's description. It replaces only the part of
each page that lies between the two markers.
"""

import inspect
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from memspool.cli import app
from memspool.config.settings import Settings

DOCS = Path(__file__).resolve().parents[1] / "docs"
BEGIN = "<!-- scripts/reference.py writes this part from the code. Do not edit it here. -->"
END = "<!-- The generated part ends here. -->"

SECTIONS = {
    "provider": "Where things go",
    "lease_seconds": "Delivery",
    "recall_chars": "Recall and tools",
    "embedding_model": "Embeddings",
}
"""The headings of the settings, each under the name of the field that opens it."""

SHARED_OPTIONS = ("--home", "--json")
"""The top of the commands' page explains these once."""


def commands(group: Any, path: str = "memspool") -> Iterator[str]:
    """Yield the lines that describe each command of a group, and of the groups within it."""
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{path} {name}")
            continue
        yield from (f"## {path} {name}", "", inspect.cleandoc(command.help), "")
        rows = [each for each in command.params if each.opts[0] not in SHARED_OPTIONS]
        if rows:
            yield from ("| Argument or option | Meaning |", "|---|---|")
            yield from (f"| `{_spelling(each)}` | {_meaning(each)} |" for each in rows)
            yield ""
        if shared := [f"`{each.opts[0]}`" for each in command.params if each not in rows]:
            yield from (f"It {'also takes' if rows else 'takes'} {' and '.join(shared)}.", "")


def _spelling(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        name = (parameter.metavar or parameter.name).strip("[]").upper()
        name += "..." if parameter.nargs == -1 else ""
        return name if parameter.required else f"[{name}]"
    names = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return names if parameter.is_flag else f"{names} {parameter.metavar or 'VALUE'}"


def _meaning(parameter: Any) -> str:
    if parameter.default is None or isinstance(parameter.default, bool):
        return parameter.help
    return f"{parameter.help} The default is `{parameter.default}`."


def settings() -> Iterator[str]:
    """Yield the lines of a table for each section of the settings."""
    for name, field in Settings.model_fields.items():
        if heading := SECTIONS.get(name):
            yield from ("", f"## {heading}", "", "| Setting | Default | Meaning |", "|---|---|---|")
        default = "Not set" if field.default is None else json.dumps(field.default).strip('"')
        yield f"| `{name}` | {default} | {field.description} |"


def pages() -> dict[Path, str]:
    """Return each page as it should be."""
    parts = {"commands.md": commands(typer.main.get_command(app)), "settings.md": settings()}
    written = {}
    for name, lines in parts.items():
        before, rest = (DOCS / name).read_text(encoding="utf-8").split(BEGIN)
        _, after = rest.split(END)
        body = "\n".join(lines).strip()
        written[DOCS / name] = f"{before}{BEGIN}\n\n{body}\n\n{END}{after}"
    return written


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8")
