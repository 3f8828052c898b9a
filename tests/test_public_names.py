"""Pins what programs may rely on. Run this file to write the list anew after adding to it."""

import inspect
import re
from importlib import import_module, metadata
from pathlib import Path
from typing import is_typeddict

import typer

import memspool
from memspool import cli
from memspool.config.settings import Settings
from memspool.events import Kind
from memspool.workers.monitoring.metrics import JournalMetrics

PINNED = Path(__file__).parent / "data" / "public_names.txt"
MODULES = ("memspool", "memspool.providers", "memspool.testing")


def arguments(function):
    """Their names, order, kinds and defaults, which unlike annotations a caller depends on."""
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    shown = signature.replace(parameters=bare, return_annotation=signature.empty)
    return re.sub(r"<function .*? at 0x\w+>", "...", str(shown))


def members(name, thing):
    if not inspect.isclass(thing):
        yield name + (arguments(thing) if inspect.isfunction(thing) else "")
        return
    yield name
    ours = [base for base in thing.__mro__ if base.__module__.startswith("memspool")]
    for member in {each for base in ours for each in (*vars(base), *inspect.get_annotations(base))}:
        value = getattr(thing, member, None)
        if inspect.isfunction(value) and (member == "__init__" or not member.startswith("_")):
            yield f"{name}.{member}{arguments(value)}"
        elif not member.startswith(("_", "model_")):
            yield f"{name}.{member}"


def python_names():
    for module in map(import_module, MODULES):
        for name in module.__all__:
            yield from members(f"{module.__name__}.{name}", getattr(module, name))


def result_keys():
    for name, shape in vars(import_module("memspool.results")).items():
        if is_typeddict(shape):
            yield from (f"memspool.results.{name}[{key}]" for key in shape.__annotations__)


def commands(path, command):
    yield path
    for parameter in command.params:
        for flag in (*parameter.opts, *parameter.secondary_opts):
            yield f"{path} {flag if flag.startswith('-') else flag.upper()}"
    for name, below in getattr(command, "commands", {}).items():
        yield from commands(f"{path} {name}", below)


def public_names():
    return sorted(
        {
            *python_names(),
            *result_keys(),
            *commands("command memspool", typer.main.get_command(cli.app)),
            *(f"setting {name}" for name in Settings.model_fields),
            *(f"task {kind.task}" for kind in Kind),
            *(f"metric {each.name} {each.type}" for each in JournalMetrics([]).collect()),
        }
    )


def test_the_public_names_are_the_pinned_ones():
    assert public_names() == PINNED.read_text().splitlines()


def test_the_version_is_the_installed_packages():
    assert memspool.__version__ == metadata.version("memspool")


if __name__ == "__main__":
    PINNED.write_text("\n".join(public_names()) + "\n")
