"""A journal that is restored, replaced or deleted while programs have it open."""

import gc
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from memspool import Client, JournalDamaged
from memspool.client import tool_calls
from memspool.events import CHECK, Origin
from memspool.journal.db.sqlite.database import SqliteDatabase
from memspool.journal.queue import jobs, requests, streams
from memspool.journal.records import inbox
from memspool.providers.mem0.adapter import Mem0Adapter
from support import postgres as database
from support.queue import next_batch
from support.waiting import until


def say(client, *numbers):
    for number in numbers:
        client.session("s").sync_turn(f"turn {number}", "x")


def said(home):
    assert home.sql("PRAGMA integrity_check") == [("ok",)]
    return [int(turn[0].split()[1]) for turn in home.turns()]


def snapshot(home):
    """A backup as `hermes backup` and sqlite3's .backup make it."""
    path = home.path / "snapshot"
    with closing(sqlite3.connect(home.journal)) as source, closing(sqlite3.connect(path)) as copy:
        source.backup(copy)
    return path


def in_place(home, backup):
    """Another process does it, as closing the file here would drop this process's locks."""
    program = f"import shutil; shutil.copyfile({str(backup)!r}, {str(home.journal)!r})"
    assert home.python(program).wait() == 0


def by_rename(home, backup):
    Path(shutil.copy(backup, home.path / "incoming")).replace(home.journal)


def after_deleting_the_log(home, backup):
    for suffix in ("-wal", "-shm"):
        Path(f"{home.journal}{suffix}").unlink()
    in_place(home, backup)


@pytest.mark.sqlite
@pytest.mark.parametrize("restore", [in_place, by_rename, after_deleting_the_log])
@pytest.mark.parametrize("later", [2, 75])
def test_every_open_client_goes_on_from_the_backup(home, offline, restore, later):
    other = home.client()
    say(offline, 0, 1)
    backup = snapshot(home)
    say(other, *range(100, 100 + later))
    assert offline.status()["pending"] >= 2 + later
    restore(home, backup)
    assert offline.session("t").prefetch("100") == ""
    say(offline, 2)
    say(other, 3)
    assert said(home) == [0, 1, 2, 3]


@pytest.mark.sqlite
@pytest.mark.parametrize("ending", ["close", "collect", "exit", "kill"])
def test_a_program_that_ends_after_the_restore_leaves_the_backup_whole(home, offline, ending):
    say(offline, 0)
    backup = snapshot(home)
    offline.close()
    last_step = {
        "close": "client.close()",
        "collect": "del client; gc.collect()",
        "exit": "",
        "kill": "os.kill(os.getpid(), 9)",
    }
    home.python(f"""
import gc, os, subprocess
from memspool import Client
client = Client()
for n in range(100, 175):
    client.session("s").sync_turn(f"turn {{n}}", "x")
subprocess.run(["/bin/cp", {str(backup)!r}, {str(home.journal)!r}], check=True)
{last_step[ending]}
""").wait()
    say(offline, 1)
    assert said(home) == [0, 1]


@pytest.mark.sqlite
def test_a_plain_copy_of_the_whole_directory_can_be_restored(home, offline):
    say(offline, 0)
    offline.close()
    backup = shutil.copytree(home.journal.parent, home.path / "backup")
    say(offline, *range(100, 175))
    home.sql("PRAGMA wal_checkpoint")  # until then, the file is still the same as its copy
    program = (
        f"import shutil; shutil.copytree({str(backup)!r}, {str(home.journal.parent)!r}, "
        "dirs_exist_ok=True)"
    )
    assert home.python(program).wait() == 0
    say(offline, 1)
    assert said(home) == [0, 1]


@pytest.mark.sqlite
def test_a_restore_that_is_half_done_is_not_written_to(home, offline):
    say(offline, 0)
    backup = snapshot(home)
    say(offline, 100)
    half = home.path / "half"
    half.write_bytes(backup.read_bytes()[:20_000])
    in_place(home, half)
    with pytest.raises(JournalDamaged, match="incomplete copy"):
        say(offline, 101)
    offline.close()
    assert home.journal.stat().st_size == 20_000
    in_place(home, backup)
    say(offline, 1)
    assert said(home) == [0, 1]


@pytest.mark.sqlite
def test_a_write_that_a_restore_overtakes_is_applied_to_the_backup(home, offline, monkeypatch):
    say(offline, 0)
    backup = snapshot(home)
    say(offline, 100)
    add = inbox.add

    def overtaken(*arguments):
        monkeypatch.setattr(inbox, "add", add)
        in_place(home, backup)
        add(*arguments)

    monkeypatch.setattr(inbox, "add", overtaken)
    say(offline, 1)
    until(lambda: not offline._runtime.spool.exists())
    assert said(home) == [0, 1]


@pytest.mark.sqlite
@pytest.mark.parametrize("mode", ["PASSIVE", "RESTART", "TRUNCATE"])
def test_another_programs_checkpoint_is_not_taken_for_a_restore(home, offline, mode):
    inode = home.journal.stat().st_ino
    for number in range(0, 6, 2):
        say(offline, number)
        home.sql(f"PRAGMA wal_checkpoint({mode})")
        home.sql("INSERT INTO pauses VALUES (?)", f"other {number}")
        say(home.client(), number + 1)
    assert said(home) == list(range(6))
    assert len(home.sql("SELECT * FROM pauses")) == 3
    assert home.journal.stat().st_ino == inode


@pytest.mark.sqlite
def test_a_checkpoint_while_a_write_waits_for_its_lock_loses_nothing(home, offline, monkeypatch):
    say(offline, 0, 1)
    transaction = SqliteDatabase._transaction

    def after_a_checkpoint(database, driver, begin):
        if begin == "BEGIN IMMEDIATE":
            monkeypatch.setattr(SqliteDatabase, "_transaction", transaction)
            home.sql("PRAGMA wal_checkpoint(PASSIVE)")
        return transaction(database, driver, begin)

    monkeypatch.setattr(SqliteDatabase, "_transaction", after_a_checkpoint)
    say(offline, 2)
    say(home.client(), 3)
    assert said(home) == [0, 1, 2, 3]


@pytest.mark.sqlite
def test_a_new_journal_does_not_inherit_the_log_of_a_deleted_one(home):
    client = Client(home.configure(autostart=False).path)
    say(client, 100)
    home.journal.unlink()
    program = "from memspool import Client; Client().session('s').sync_turn('turn 0', 'x')"
    assert home.python(program).wait() == 0
    with pytest.raises(JournalDamaged, match="deleted or replaced"):
        say(client, 101)
    del client
    gc.collect()
    assert said(home) == [0]


@pytest.mark.sqlite
@pytest.mark.slow
def test_the_stack_follows_another_journal(home, make_home, mem0):
    with make_home("other").use_mem0(mem0).configure(autostart=False).client() as other:
        say(other, 0)
    home.use_mem0(mem0).run("up", "--detach")
    (home.path.parent / "other/memspool/journal.db").replace(home.path / "moved")
    in_place(home, home.path / "moved")
    until(lambda: mem0.texts() == ["turn 0"])


def restore_earlier_copy(postgres, url, copy):
    name, copy_name = (each.rpartition("/")[2] for each in (url, copy))
    database.sql(postgres.url(), f"DROP DATABASE {name} WITH (FORCE)")
    database.sql(postgres.url(), f"CREATE DATABASE {name} TEMPLATE {copy_name}")


@pytest.fixture
def restorable(postgres, make_home, make_bench, mem0):
    """A bench on PostgreSQL, and a function that puts its journal back as it is now."""
    url = postgres.journal()
    copy = postgres.database(f"TEMPLATE {url.rpartition('/')[2]}")
    home = make_home("fleet").use_mem0(mem0).configure(database_url=url)
    home.database_url = url
    return make_bench(home), lambda: restore_earlier_copy(postgres, url, copy)


def test_a_receipt_from_before_a_restore_settles_no_other_job(restorable, mem0):
    bench, restore = restorable

    def meanwhile(request):
        mem0.fault = lambda request: None
        restore()
        bench.client.session("b", "u2").sync_turn("from u2", "x")
        [stream] = bench.due()
        with bench.context.database.write() as tx:  # another worker is about to send it
            lease = streams.acquire(tx, stream.id, "default", 15)
            [job] = next_batch(tx, lease)
            jobs.begin(tx, lease, [job.id], job.batch_key)

    mem0.fault = meanwhile
    bench.client.session("a", "u1").sync_turn("from u1", "x")
    bench.sweep()
    assert bench.drain()
    assert (mem0.texts("u1"), mem0.texts("u2")) == (["from u1"], ["from u2"])


def test_an_end_from_before_a_restore_reads_no_other_users_turns(restorable, monkeypatch):
    bench, restore = restorable
    read = []

    def meanwhile(adapter, job):
        restore()
        bench.client.session("b", "u2").end([{"role": "user", "content": "from u2"}])
        read.extend(job.history())

    monkeypatch.setattr(Mem0Adapter, "session_end", meanwhile, raising=False)
    bench.client.session("a", "u1").end([{"role": "user", "content": "from u1"}])
    for _ in ("the turn", "the end"):
        bench.sweep()
    assert (bench.home.turns(), read) == ([["from u2"]], [])


def test_an_answer_from_before_a_restore_reaches_no_other_request(restorable):
    bench, restore = restorable
    runtime = bench.client._runtime
    first = runtime.ask(Origin(session_id="a", user_id="u1"), CHECK, 30, 1)
    restore()
    second = runtime.ask(Origin(session_id="b", user_id="u2"), CHECK, 30, 1)
    with bench.context.database.write() as tx:
        requests.answer(tx, first, {"result": "u1's"})
        assert requests.reply_to(tx, second) is None


def test_a_waiting_tool_call_does_not_get_the_result_of_the_job_that_took_its_id(
    restorable, monkeypatch
):
    bench, restore = restorable
    runtime = bench.client._runtime

    def meanwhile():
        monkeypatch.setattr(runtime, "find_worker", lambda: True)
        restore()
        bench.client.session("b", "u2").mirror("add", "user", "Likes figs")
        assert bench.drain()
        return True

    bench.client.session("a", "u1").mirror("add", "user", "Likes tea")
    runtime.catch_up()
    monkeypatch.setattr(runtime, "find_worker", meanwhile)
    assert "was not made" in tool_calls._wait(runtime, 1, 1).get("error", "")
