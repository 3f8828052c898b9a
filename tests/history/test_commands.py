"""What the commands on history have in common."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from support.command import run
from support.erasing import say


@pytest.mark.parametrize("command", ["export", "forget --user u1 --yes", "prune --older-than 90d"])
def test_a_mistyped_home_is_not_taken_for_an_empty_one(tmp_path, command):
    typo = SimpleNamespace(path=tmp_path / "typo")
    assert "there is no home at" in run(typo, *command.split(), code=1).stderr
    assert not typo.path.exists()


def test_a_dry_run_of_forget_succeeds_and_erases_nothing_even_with_yes(offline, home):
    say(offline, "Hello")
    assert "Would erase" in run(home, "forget", "--session", "s", "--dry-run", "-y").stdout
    assert len(home.turns()) == 1
    assert "Erased" in run(home, "forget", "--session", "s", "-y").stdout
    assert home.turns() == []


def test_a_dry_run_of_switch_names_the_work_that_would_stay_behind(offline, home):
    say(offline, "Hello")
    shown = run(home, "switch", "none", "--dry-run").stdout
    assert "Memory would be off" in shown
    assert "Still meant for holographic: 1 pending" in shown
    assert "be sent nothing" in run(home, "switch", "holographic", "--dry-run", "--replay").stdout


@pytest.mark.parametrize(("command", "name"), [("export >&-", "output"), ("import - <&-", "input")])
def test_a_closed_standard_stream_is_named(home, command, name):
    shell = ["/bin/sh", "-c", f'"$0" -m memspool {command} --home "$1"', sys.executable, home.path]
    done = subprocess.run(shell, stderr=subprocess.PIPE, text=True, check=False)
    assert done.returncode == 1
    assert done.stderr == f"memspool: standard {name} is closed; name a file\n"
