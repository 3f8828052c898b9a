"""A write is one insert. Whoever comes first, a worker or a reader, applies it."""

import json
from contextlib import contextmanager

import pytest
from sqlalchemy import Engine, event

from memspool import InvalidInput
from memspool.ingest import inbox
from support.command import run


def waiting(home):
    return home.raw_sql("SELECT COUNT(*) FROM inbox")[0][0]


@contextmanager
def statements():
    seen = []

    def note(connection, cursor, statement, *_):
        seen.append(statement)

    event.listen(Engine, "before_cursor_execute", note)
    yield seen
    event.remove(Engine, "before_cursor_execute", note)


def talk(*texts):
    said = ((("user", text), ("assistant", "x")) for text in texts)
    return [{"role": role, "content": content} for pair in said for role, content in pair]


@pytest.mark.parametrize("messages", [None, talk("one", "two")])
def test_a_turn_is_one_insert(offline, messages):
    session = offline.session("s", "ann")
    session.sync_turn("one", "x")
    with statements() as seen:
        session.sync_turn("two", "x", messages, key="2")
    [statement] = [each for each in seen if "meta" not in each]  # the clock, once a second
    assert statement.startswith("INSERT INTO inbox")


READERS = {
    "recall": lambda client, home: client.session("t").prefetch("What is the cat called?"),
    "search": lambda client, home: client.session("s").search("cat"),
    "sessions": lambda client, home: run(home, "sessions", "show", "s"),
    "export": lambda client, home: (
        client.export_history(home.path / "out") and (home.path / "out").read_text()
    ),
    "forget": lambda client, home: client.forget(match="cat", dry_run=True),
}


@pytest.mark.parametrize("reader", READERS)
def test_a_reader_sees_a_write_that_no_worker_has(home, offline, reader):
    offline.session("s").sync_turn("The cat is called Miso", "x")
    assert waiting(home) == 1
    assert "Miso" in str(READERS[reader](offline, home))


def test_status_and_the_job_list_count_it(home, offline):
    offline.session("s").sync_turn("one", "x")
    assert offline.status()["pending"] == 1
    offline.session("s").sync_turn("two", "x")
    assert len(json.loads(run(home, "jobs", "list", "--json").stdout)) == 2


def test_a_recall_applies_nothing_that_it_cannot_show(home, offline):
    session = offline.session("s", "ann")
    session.sync_turn("The cat is called Miso", "x")
    offline.session("t", "bob").sync_turn("My cat is called Tom", "x")
    assert (session.prefetch("Which food suits an old cat?"), waiting(home)) == ("", 2)


def test_a_backlog_is_indexed_after_it_is_queued_and_recalled_all_the_same(home, offline):
    for n in range(250):
        offline.session(f"s{n % 7}").sync_turn(f"Locker {n} has the code c{n}x", "x")
    with statements() as seen:
        offline._runtime.catch_up()
    assert len(seen) < 100
    assert home.raw_sql("SELECT COUNT(*) FROM deliveries") == [(250,)]
    assert home.raw_sql("SELECT COUNT(*) FROM passages")[0][0] < 100
    assert "Locker 249 " in offline.session("t").prefetch("Whose code is c249x?")
    assert [turn[0].split()[1] for turn in home.turns()] == list(map(str, range(250)))


def test_order_holds_between_writes_that_wait_and_writes_that_cannot(home, offline):
    session = offline.session("s")
    session.sync_turn("one", "x", key="1")
    session.mirror("add", "user", "Port is 81")
    session.mirror("add", "user", "Port 22 is closed")
    with pytest.raises(InvalidInput, match="matches 2 entries"):
        session.mirror("replace", "user", "Port is 82", old_text="Port")
    session.sync_turn("one", "x", key="1")
    session.pre_compress(talk("one", "two"))
    session.sync_turn("two", "x", talk("one", "two"))
    session.mirror("replace", "user", "Port is 82", old_text="81")
    session.end(talk("one", "two", "three"))
    assert " ".join(home.kinds()) == (
        "sync_turn mirror_write mirror_write sync_turn pre_compress mirror_write sync_turn "
        "session_end"
    )


def test_the_writers_settings_count_and_not_those_of_whoever_applies(home):
    writer = home.configure(autostart=False, commit_turns=2).client()
    for text in ("one", "two"):
        writer.session("s").sync_turn(text, "x")
    assert home.configure(commit_turns=100).client().status()["pending"] == 3


def test_a_write_that_cannot_be_applied_is_named_and_holds_up_no_other(home, bench, mem0):
    receipts = [bench.client.session(name).sync_turn(f"turn {name}", "x") for name in "abc"]
    [(body,)] = home.raw_sql("SELECT body FROM inbox WHERE session = 'b'")
    home.raw_sql("UPDATE inbox SET body = '{}' WHERE session = 'b'")
    assert bench.drain()
    assert [receipt.state for receipt in receipts] == ["delivered", "dead", "delivered"]
    [problem] = bench.client.status()["problems"]
    assert "cannot be applied" in problem["cause"]

    home.raw_sql("UPDATE inbox SET body = ?", body)
    bench.client.flush(0)
    assert bench.drain()
    assert mem0.texts() == ["turn a", "turn c", "turn b"]


def test_forget_reaches_a_held_write(home, offline):
    offline.session("s", "ann").sync_turn("The code is 4471", "x")
    home.raw_sql("UPDATE inbox SET problem = 'a fault'")
    offline.forget(user="ann")
    assert waiting(home) == 0


def test_an_unwritable_journal_recalls_from_the_inbox_for_the_right_user(offline, monkeypatch):
    offline.session("s", "ann").sync_turn("The cat is called Miso", "x")
    offline.session("s", "ann").mirror("add", "user", "The cat eats tuna")
    offline.session("t", "bob").sync_turn("The cat is called Tom", "x")
    monkeypatch.setattr(inbox, "apply_up_to", lambda *_: None)
    context = offline.session("u", "ann").prefetch("What about the cat?")
    assert ("Miso" in context, "tuna" in context, "Tom" in context) == (True, True, False)


def test_a_forgotten_turn_that_is_sent_again_stays_out_of_the_inbox(home, offline):
    offline.session("s").sync_turn("The code is quince", "x", key="1")
    offline.forget(match="quince")
    offline.session("s").sync_turn("The code is quince", "x", key="1")
    assert (waiting(home), home.turns()) == (0, [])


def test_a_write_that_breaks_a_constraint_holds_up_no_other(home, offline):
    offline.session("a").sync_turn("one", "x")
    home.sql("CREATE UNIQUE INDEX one_turn_each ON events (session_id)")
    for name in "ab":
        offline.session(name).sync_turn(f"then {name}", "x")
    assert home.turns() == [["one", "x"], ["then b", "x"]]
    assert "cannot be applied" in str(offline.status()["problems"])
