"""`hermes import` overwrites the fact files in place, under a worker that is still running."""

import os
import subprocess
import sys
import uuid
from contextlib import closing

import pytest

from memspool.events import Mirror, Origin
from memspool.providers import Unavailable
from memspool.providers.contract import Job
from memspool.providers.holographic.adapter import HolographicAdapter
from memspool.providers.holographic.settings import HolographicSettings

OWNER = Origin(session_id="s")
USER = Origin(session_id="s", user_id="u1", isolated=True)
HERMES = """
import sys, types
from hermes_cli import backup
arguments = types.SimpleNamespace(output=sys.argv[2], zipfile=sys.argv[2], force=True)
getattr(backup, f"run_{sys.argv[1]}")(arguments)
"""


@pytest.fixture
def adapter(home):
    with closing(HolographicAdapter(home.store, HolographicSettings(hrr_dim=64))) as adapter:
        yield adapter


@pytest.fixture
def hermes(home, tmp_path):
    """Run Hermes's own `backup` or `import` in another process."""
    pytest.importorskip("hermes_cli", reason="needs hermes-agent")
    home.configure()

    def run(command):
        arguments = [sys.executable, "-c", HERMES, command, tmp_path / "backup.zip"]
        environment = {**os.environ, "HERMES_HOME": str(home.path)}
        subprocess.run(arguments, env=environment, check=True, capture_output=True, timeout=120)

    return run


def add(adapter, origin, *texts):
    for text in texts:
        entry = Mirror("add", "user", text)
        key = str(uuid.uuid4())
        adapter.mirror(Job(key=key, origin=origin, created_at=0, payload=entry, steps=None))


@pytest.mark.parametrize("beside_hermes", [False, True])
def test_a_restored_store_is_the_backups_and_takes_later_writes(
    adapter, hermes, home, beside_hermes
):
    add(adapter, OWNER, "Shared before")
    add(adapter, USER, "Private before")
    hermes("backup")
    if beside_hermes:  # whose connection keeps SQLite from removing the log
        holder = home.python(
            f"import sqlite3, time; db = sqlite3.connect({str(home.store)!r})\n"
            "print(db.execute('SELECT count(*) FROM facts').fetchall(), flush=True)\n"
            "time.sleep(600)"
        )
        holder.stdout.readline()
    for origin in (OWNER, USER):
        add(adapter, origin, *(f"Tin {n} is on the shelf" for n in range(10)))
    if beside_hermes:
        holder.kill()
        holder.wait()
    hermes("import")

    assert adapter.recall("tin", USER) == []
    add(adapter, OWNER, "Shared after")
    add(adapter, USER, "Private after")
    adapter.close()
    assert home.facts() == ["Shared before", "Shared after", "Private before", "Private after"]
    for file in (home.store, home.private_store):
        assert home.sql("PRAGMA integrity_check", file=file) == [("ok",)]


def test_a_file_that_is_being_restored_is_not_taken_for_a_new_one(adapter, home):
    add(adapter, OWNER, "Before")
    backup = home.store.read_bytes()
    with home.store.open("wb") as restored:  # Hermes empties it, and only then unpacks the backup
        with pytest.raises(Unavailable, match="restored"):
            add(adapter, OWNER, "During")
        restored.write(backup)
    add(adapter, OWNER, "During")
    assert home.facts() == ["Before", "During"]


def test_a_file_that_stays_empty_becomes_a_new_store(adapter, home):
    add(adapter, OWNER, "Before")
    home.store.write_bytes(b"")
    os.utime(home.store, (0, 0))
    add(adapter, OWNER, "After")
    assert home.facts() == ["After"]
