"""Streams that cannot move through no fault of the provider's: held, named, and never healthy."""

import io
import json
import threading

import pytest

from memspool import JournalTooNew
from memspool.broker import Notification
from memspool.events import Kind, decode
from memspool.journal.db.sqlite import integrity
from memspool.journal.queue import jobs, limits, workers
from memspool.tasks import reads
from memspool.tasks.app import Failed, Tasks
from memspool.workers.dispatcher import WorkerDispatcher
from memspool.workers.maintenance import Maintenance
from memspool.workers.sweep import Sweeper
from memspool.workers.worker import Worker
from support.command import run

FUTURES = {
    "field": ("payload", '"v":1', '"v":1,"mood":"calm"', "the field 'mood'"),
    "nested field": ("payload", '"role"', '"mood":"calm","role"', "the field 'mood'"),
    "version": ("payload", '"v":1', '"v":2', "the version 2"),
    "role": ("payload", '"role":"user"', '"role":"narrator"', "the role 'narrator'"),
    "origin": ("origin", '"v":1', '"v":1,"planet":"x"', "the field 'planet'"),
    "kind": ("kind", "sync_turn", "sync_dream", "the kind 'sync_dream'"),
    "not JSON": ("payload", '"v":1', "v", "payload is damaged"),
}


def causes(bench):
    report = bench.client.status()
    assert report["healthy"] == (not report["problems"])
    return " ".join(f"{each['cause']} {each['cure']}" for each in report["problems"])


def unready(bench):
    """What `/readyz` says, but for the broker, to which this worker never connects."""
    worker = Worker([bench.context.profile], None)
    try:
        return " ".join(each for each in worker.readiness() if "broker" not in each)
    finally:
        for context in worker.contexts.values():
            context.close()


@pytest.mark.parametrize("future", FUTURES)
def test_an_event_of_a_later_release_is_held_and_named(bench, home, mem0, future):
    column, old, new, named = FUTURES[future]
    for session, text in [("s", "before"), ("s", "unreadable"), ("s", "behind"), ("t", "other")]:
        bench.client.session(session).sync_turn(text, "x")
    home.sql(f"UPDATE events SET {column} = REPLACE({column}, ?, ?) WHERE id = 2", old, new)
    bench.sweep()
    assert sorted(mem0.texts()) == ["before", "other"]
    assert bench.due() == []
    for _ in range(2):
        bench.advance(61)
        [report] = bench.sweep()
        assert named in report.error
    assert report.retry_in >= 4

    for said in (causes(bench), unready(bench), run(home, "doctor", code=1).stdout):
        assert "ob 2 and its stream are held" in said
        assert named in said
        assert "memspool jobs discard 2" in said
    assert named in json.loads(run(home, "jobs", "list", "--json").stdout)[0]["error"]
    assert json.loads(run(home, "jobs", "show", "2").stdout)["attempts"] == 1

    run(home, "jobs", "discard", "2")
    assert bench.drain()
    assert sorted(mem0.texts()) == ["before", "behind", "other"]
    assert unready(bench) == ""


def test_such_an_event_is_not_exported_as_one_of_this_release(offline, home):
    offline.session("s").sync_turn("one", "x")
    home.sql("UPDATE events SET payload = REPLACE(payload, ?, ?)", '"v":1', '"v":2')
    with pytest.raises(JournalTooNew, match="the version 2"):
        offline.export_history(io.BytesIO())


def test_a_session_of_a_later_release_keeps_no_other_from_its_end(bench, home):
    for name in ("later", "ours"):
        bench.client.session(name).sync_turn("one", "x")
    home.sql("UPDATE sessions SET origin = ? WHERE name = 'later'", '{"v":2}')
    bench.advance(2000)
    assert bench.drain()
    assert home.kinds() == ["sync_turn", "sync_turn", "session_end"]


def test_a_held_event_is_delivered_once_it_can_be_read(bench, home, mem0):
    bench.client.session("s").sync_turn("one", "x")
    home.sql("UPDATE events SET kind = 'sync_dream'")
    home.sql("UPDATE streams SET head_kind = 'sync_dream'")
    bench.sweep()
    assert "the kind 'sync_dream'" in causes(bench)
    home.sql("UPDATE events SET kind = 'sync_turn'")
    assert bench.drain()
    assert mem0.texts() == ["one"]


def test_the_error_quotes_no_text():
    with pytest.raises(JournalTooNew, match="upgrade Memspool") as raised:
        decode(Kind.MIRROR, '{"v":1,"My PIN is 4471":1}')
    assert "4471" not in str(raised.value)


@pytest.mark.parametrize("place", [(limits, "room"), (jobs, "complete")])
def test_a_task_that_crashes_backs_off_and_is_named(bench, mem0, monkeypatch, place):
    bench.client.session("s").sync_turn("one", "x")
    with monkeypatch.context() as patch:
        patch.setattr(*place, lambda *_, **__: 1 / 0)
        [report] = bench.sweep()
    assert report.retry_in >= 1
    assert bench.due() == []
    assert "its task failed: ZeroDivisionError" in causes(bench)
    assert "ZeroDivisionError" in unready(bench)
    assert bench.drain()
    assert mem0.texts() == ["one"]


def test_a_read_that_crashes_is_not_rung_again_at_once_and_is_named(bench, monkeypatch):
    context, dispatcher, notified = bench.context, WorkerDispatcher(None, "queue"), []
    with context.database.write() as tx:
        workers.beat(tx, "worker", context.name, 0)
    monkeypatch.setattr(dispatcher, "notify", notified.append)
    monkeypatch.setattr(reads, "answer", lambda *_: 1 / 0)
    bench.home.configure(recall_wait=0, first_recall_wait=0)
    bench.client.session("s").prefetch("anything")
    Sweeper(context, dispatcher, 0).tick()
    [notification] = notified
    assert isinstance(notification, Notification)
    with pytest.raises(Failed):
        Tasks({context.route: context}, dispatcher, threading.Event())._run(notification, "task")
    assert notification in dispatcher.backing_off()
    monkeypatch.setattr(
        dispatcher, "backing_off", lambda: {notification}
    )  # however slow this machine is
    Sweeper(context, dispatcher, 0).tick()
    assert notified == [notification]
    Maintenance(context, "worker", dispatcher).tick()
    assert "refresh_recall failed: ZeroDivisionError" in causes(bench)


@pytest.mark.parametrize("change", ["due_at = NULL", "due_at = 1e12", "lease_until = 1e12"])
def test_a_stream_that_is_never_due_is_named_and_a_flush_restarts_it(bench, home, mem0, change):
    bench.client.session("s").sync_turn("one", "x")
    home.sql(f"UPDATE streams SET {change}")
    for said in (causes(bench), unready(bench), run(home, "doctor", code=1).stdout):
        assert "ob 1 is pending on a stream that is never due" in said
    assert not bench.client.flush(0)
    bench.sweep()
    assert mem0.texts() == ["one"]


def test_an_import_that_stands_still_is_a_problem(bench, home):
    bench.client.session("s").sync_turn("one", "x")
    home.sql("UPDATE streams SET background = TRUE")
    bench.advance(2400)
    bench._beat()
    assert "has waited 40 minutes" in causes(bench)


def test_a_missing_table_is_damage(bench, home):
    home.sql("DROP TABLE transcripts")
    for said in (causes(bench), unready(bench), run(home, "doctor", code=1).stdout):
        assert "is damaged" in said


def damage_a_page_of(home, table):
    home.sql("PRAGMA wal_checkpoint(TRUNCATE)")
    [(page,)] = home.sql("SELECT rootpage FROM sqlite_master WHERE name = ?", table)
    program = (
        f"with open({str(home.journal)!r}, 'r+b') as file:\n"
        f"    file.seek({(page - 1) * 4096}); file.write(b'rubbish!' * 512)"
    )
    assert home.python(program).wait() == 0


@pytest.mark.sqlite
def test_damage_in_a_page_that_no_query_reads(bench, home):
    bench.client.session("s").sync_turn("one", "x")
    assert bench.drain()
    damage_a_page_of(home, "ix_passages_event_id")
    assert "is damaged" in causes(bench)
    assert "is damaged" in unready(bench)
    assert "is damaged" in run(home, "status", code=1).stdout


@pytest.mark.sqlite
def test_a_large_journal_is_checked_again_only_after_a_foreign_write(bench, home, monkeypatch):
    checks, check = [], integrity.check_pages
    monkeypatch.setattr(integrity, "ALWAYS_CHECKED_BYTES", 0)
    monkeypatch.setattr(integrity, "check_pages", lambda *given: checks.append(1) or check(*given))
    assert "is damaged" not in causes(bench)
    size = home.journal.stat().st_size
    for number in range(75):
        bench.client.session("s").sync_turn(f"turn {number} " * 100, "x")
    bench.context.close()
    bench.client.close()
    assert home.journal.stat().st_size > size
    assert "is damaged" not in causes(bench) + unready(bench)
    assert len(checks) == 1

    damage_a_page_of(home, "ix_passages_event_id")
    assert "is damaged" in causes(bench)
    assert "is damaged" in unready(bench)
    assert len(checks) == 2
