"""What the commands on history have in common."""

from types import SimpleNamespace

import pytest

from support.command import run


@pytest.mark.parametrize("command", ["export", "forget --user u1 --yes", "prune --older-than 90d"])
def test_a_mistyped_home_is_not_taken_for_an_empty_one(tmp_path, command):
    typo = SimpleNamespace(path=tmp_path / "typo")
    assert "there is no home at" in run(typo, *command.split(), code=1).stderr
    assert not typo.path.exists()
