"""`hermes backup` and `hermes import`, while the local stack keeps running."""

import zipfile

import pytest
import redis

from memspool.config.stack import StackFiles
from support.waiting import until


@pytest.mark.sqlite
@pytest.mark.slow
def test_an_import_under_a_lingering_stack(home, mem0, make_hermes, tmp_path, with_redis):
    hermes = make_hermes(home.use_mem0(mem0))
    backup = tmp_path / "backup.zip"
    with home.client() as client:
        client.session("s").sync_turn("before the backup", "x")
        assert client.flush(60)
        assert "Backup complete" in hermes.run("backup", "--output", str(backup))
        home.run("down")  # so that the backup describes a stack that is gone
        for number in range(75):
            client.session("s").sync_turn(f"after the backup {number}", "x")
        assert client.flush(60)
        client.session("t").prefetch("backup")
    stack = home.stack()
    with redis.Redis(unix_socket_path=stack["redis_socket"]) as cache:
        until(lambda: cache.keys("memspool:recall:*"))
        assert not [name for name in zipfile.ZipFile(backup).namelist() if ".base-" in name]

        hermes.run("import", "--force", str(backup))
        until(lambda: not cache.keys("memspool:recall:*"))
    until(lambda: StackFiles(home.path).info().pid == stack["pid"])

    hermes.run("chat", "-Q", "-q", "after the import")
    until(lambda: "after the import" in mem0.texts())
    assert home.client().status()["healthy"]
    home.run("down")
    assert not StackFiles(home.path).stop.exists()
    assert home.sql("PRAGMA integrity_check") == [("ok",)]
    assert [turn[0] for turn in home.turns()] == ["before the backup", "after the import"]
