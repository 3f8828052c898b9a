"""The journal under trouble: a clear error, and nothing accepted earlier is lost."""

import gzip
import shutil
import sqlite3
import stat
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from alembic.script import ScriptDirectory
from sqlalchemy import text

from memspool import Client, JournalDamaged, JournalError, JournalTooNew
from memspool.journal.db import migrate
from support.chat import exchanges
from support.home import Home

DATA = Path(__file__).parents[1] / "data"


@pytest.fixture
def accepted(home, offline):
    offline.session("s").sync_turn("accepted earlier", "x")
    offline.close()


@pytest.mark.sqlite
def test_it_is_private_and_commits_durably(home, offline):
    with offline._runtime.database.write() as tx:
        assert tx.execute(text("PRAGMA journal_mode")).scalar() == "wal"
        assert tx.execute(text("PRAGMA synchronous")).scalar() == 2
    modes = {stat.S_IMODE(path.stat().st_mode) for path in home.journal.parent.iterdir()}
    assert (stat.S_IMODE(home.journal.parent.stat().st_mode), modes) == (0o700, {0o600})


@pytest.fixture
def copied_journal():
    """Here each journal is really made."""


def test_the_list_of_formats_matches_the_migrations():
    scripts = ScriptDirectory(str(Path(migrate.__file__).with_name("migrations")))
    assert tuple(script.revision for script in scripts.walk_revisions())[::-1] == migrate.REVISIONS


@pytest.mark.sqlite
def test_a_journal_of_the_first_format_opens_whole(home, mem0, make_bench):
    """The release of that format wrote it, with a turn, a mirror write and an end pending."""
    home.journal.parent.mkdir()
    home.journal.write_bytes(gzip.decompress((DATA / "journal-0001.db.gz").read_bytes()))
    bench = make_bench(home.use_mem0(mem0))
    session = bench.client.session("tuesday", "u1")
    assert "Miso" in session.prefetch("What is the cat called?")
    session.mirror("replace", "user", "Editor is helix", "nano")
    assert bench.drain()
    assert sorted(mem0.texts("u1")) == ["Editor is helix", "The cat is called Miso"]
    assert home.sql("SELECT version_num FROM alembic_version") == [(migrate.REVISIONS[-1],)]


@pytest.mark.sqlite
def test_a_journal_from_a_newer_version_is_left_alone(home, accepted):
    home.sql("UPDATE alembic_version SET version_num = '9999'")
    before = home.journal.read_bytes()
    with pytest.raises(JournalTooNew, match="upgrade Memspool"):
        Client(home.path)
    assert "newer version" in home.run("status", code=1).stderr
    assert home.journal.read_bytes() == before


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"garbage " * 512 + data[4096:], lambda data: data[:5000], lambda data: b""],
    ids=["overwritten", "truncated", "emptied"],
)
@pytest.mark.sqlite
def test_a_damaged_journal_is_left_alone(home, accepted, damage):
    whole = home.journal.read_bytes()
    home.journal.write_bytes(damage(whole))
    with pytest.raises(JournalDamaged, match="restore a backup"):
        Client(home.path)
    assert str(home.journal) in home.run("flush", code=1).stderr
    assert home.journal.read_bytes() == damage(whole)

    home.journal.write_bytes(whole)
    assert home.client().status()["pending"] == 1


@pytest.mark.sqlite
def test_another_programs_database_is_not_taken_over(home):
    home.journal.parent.mkdir()
    home.sql("CREATE TABLE theirs (x)")
    with pytest.raises(JournalDamaged, match="not a Memspool journal"):
        Client(home.path)


@pytest.mark.sqlite
def test_a_journal_deleted_in_use_takes_no_more_writes(home, offline):
    offline.session("s").sync_turn("one", "x")
    shutil.rmtree(home.journal.parent)
    with pytest.raises(JournalError, match="deleted or replaced"):
        offline.session("s").sync_turn("two", "x")


@pytest.mark.sqlite
def test_a_full_disk(home, offline):
    """SQLite's page limit fails a write exactly as a full disk does."""
    session = offline.session("s")
    session.sync_turn("accepted earlier", "x")
    writer = offline._runtime.database._writer.driver
    writer.execute("PRAGMA max_page_count=1")
    with pytest.raises(JournalError, match="is full"):
        session.sync_turn("too much " * 5000, "x")
    with pytest.raises(JournalError, match="is full"):
        session.pre_compress(exchanges(range(90)))
    assert "accepted earlier" in offline.session("t").prefetch("accepted")

    writer.execute("PRAGMA max_page_count=1000000")
    session.sync_turn("afterwards", "x")
    assert home.turns() == [["accepted earlier", "x"], ["afterwards", "x"]]


@pytest.mark.sqlite
def test_writes_that_the_system_cuts_short(home, accepted):
    agent = home.python("""
import itertools, resource, signal
from memspool import Client, JournalError
session = Client().session("s")
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000))
for n in itertools.count():
    try:
        session.sync_turn(f"turn {n}", "x")
    except JournalError as error:
        print(n, error)
        break
""")
    count, _, error = agent.communicate()[0].partition(" ")
    assert "disk is full" in error
    assert int(count) > 0
    assert len(home.turns()) == 1 + int(count)
    assert home.sql("PRAGMA integrity_check") == [("ok",)]


def test_an_unwritable_journal():
    with tempfile.TemporaryDirectory() as directory:  # which, unlike tmp_path, others may enter
        home = Home(Path(directory)).configure(autostart=False)
        agent = home.python("""
import os, pathlib
from memspool import Client, JournalError
with Client() as client:
    client.session("s").sync_turn("accepted earlier", "x")
home = pathlib.Path(os.environ["HERMES_HOME"])
for path in (home, *home.rglob("*")):
    path.chmod(0o555)
if os.geteuid() == 0:
    os.seteuid(65534)  # root may write anywhere
try:
    Client().session("s").sync_turn("refused", "x")
except JournalError as error:
    print(error)
""")
        said = agent.communicate()[0]
        for path in (home.path, *home.path.rglob("*")):
            path.chmod(0o700)
        assert "is not writable" in said
        assert "permissions" in said
        assert home.turns() == [["accepted earlier", "x"]]


@pytest.mark.sqlite
def test_a_journal_locked_by_another_program_raises_and_recall_goes_on(home, offline, accepted):
    with closing(sqlite3.connect(home.journal, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(JournalError, match="locked"):
            offline.session("s").sync_turn("refused", "x")
        assert "accepted earlier" in offline.session("t").prefetch("accepted")
        assert "Nothing can be stored" in offline.status()["problems"][0]["cause"]
    offline.session("s").sync_turn("afterwards", "x")
    assert len(home.turns()) == 2


def test_threads_and_processes_that_start_together(home):
    home.configure(autostart=False)
    program = (
        "from memspool import Client\nfor n in range(20): Client().session('s').sync_turn('p', 'x')"
    )
    agents = [home.python(program) for _ in range(3)]
    client = home.client()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: client.session("s").sync_turn("t", "x"), range(30)))
    assert [agent.wait() for agent in agents] == [0, 0, 0]
    assert home.sql("SELECT position FROM deliveries ORDER BY id") == [(n,) for n in range(1, 91)]


def test_a_forked_child_keeps_its_writes_after_the_parent_closes(home):
    home.configure(autostart=False)
    agent = home.python("""
import os
from memspool import Client
client = Client()
session = client.session("s")
session.sync_turn("parent", "x")
(child_ready, tell_parent), (parent_closed, tell_child) = os.pipe(), os.pipe()
if os.fork() == 0:
    session.sync_turn("child", "x")
    os.write(tell_parent, b".")
    os.read(parent_closed, 1)
    session.sync_turn("child again", "x")
    os._exit(0)
os.read(child_ready, 1)
session.sync_turn("parent again", "x")
client.close()
os.write(tell_child, b".")
os.wait()
""")
    assert agent.wait() == 0
    assert [turn[0] for turn in home.turns()] == ["parent", "child", "parent again", "child again"]


@pytest.mark.sqlite
def test_a_clone_leaves_pending_work_to_its_original(make_home, make_bench, mem0):
    original = make_bench(make_home("profiles/work").use_mem0(mem0))
    original.client.session("s").sync_turn("Sprint ends Friday", "x")
    original.context.close()
    original.client.close()
    clone_home = make_home("profiles/copy").use_mem0(mem0)
    shutil.copytree(original.home.path, clone_home.path, dirs_exist_ok=True)

    clone = make_bench(clone_home)
    clone.client.session("s").sync_turn("Only in the clone", "x")
    assert clone.drain()
    assert original.drain()
    assert mem0.texts() == ["Only in the clone", "Sprint ends Friday"]
    assert "Friday" in clone.client.session("t").prefetch("sprint")
    assert clone.context.route != original.context.route


@pytest.mark.sqlite
def test_a_renamed_home_keeps_its_pending_work(make_home, make_bench, mem0):
    old = make_home("profiles/old").use_mem0(mem0).configure(autostart=False)
    with old.client() as client:
        client.session("s").sync_turn("Sprint ends Friday", "x")
    new = make_home("profiles/new")
    old.path.replace(new.path)
    assert make_bench(new.use_mem0(mem0)).drain()
    assert mem0.texts() == ["Sprint ends Friday"]


@pytest.mark.sqlite
def test_work_of_a_former_profile_name_is_reported(home, offline):
    offline.session("s").sync_turn("Sprint ends Friday", "x")
    renamed = home.configure(profile="other").client()
    assert renamed.session("t").prefetch("sprint") == ""
    assert "'default'" in renamed.status()["problems"][0]["cause"]


@pytest.mark.sqlite
def test_moving_a_journal_aside_starts_afresh(home, accepted):
    home.journal.rename(home.path / "old.db")
    assert home.client().status()["pending"] == 0
