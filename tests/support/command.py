"""The `memspool` command in the test's own process, which is far quicker than a new one."""

import io
import sys
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import typer

from memspool.cli import main

_built_once = cache(typer.main.get_command)


def run(home, *arguments, code=0, typed=None):
    """With `typed`, standard input is a terminal."""
    keyboard = io.StringIO(typed or "")
    keyboard.isatty = lambda: typed is not None
    with (
        patch.multiple(
            sys, argv=["memspool", *arguments, "--home", str(home.path)], stdin=keyboard
        ),
        patch("logging.basicConfig"),
        patch("typer.main.get_command", _built_once),
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
        pytest.raises(SystemExit) as ended,
    ):
        main()
    assert ended.value.code == code, out.getvalue() + err.getvalue()
    return SimpleNamespace(stdout=out.getvalue(), stderr=err.getvalue())
