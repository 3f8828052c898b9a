"""What `forget` takes out of the journal, and that it stays out."""

import base64
import io
import json
import sqlite3
import zipfile
from contextlib import closing

import pytest

from memspool.errors import InvalidInput, JournalError
from memspool.events import Origin, ToolUse
from memspool.ingest.spool import Envelope
from memspool.ingest.writes import ToolWrite
from memspool.journal.db.sqlite import space
from memspool.journal.queue.streams import StreamPolicy
from memspool.journal.records import memory_files
from memspool.journal.search.recall_state import JournalNotes
from support.chat import assistant, user
from support.erasing import forget, on_disk, say
from support.server import Reply

SECRET = "The quokkas are called Zanzibar"


@pytest.mark.parametrize("choice", [{"session": "a"}, {"user": "ann"}, {"match": "ZANZIBAR"}])
def test_the_text_is_in_no_file_and_the_rest_stays(bench, mem0, home, choice, monkeypatch):
    monkeypatch.setattr("memspool.history.forget._WAIT_SECONDS", 0)
    client = bench.serve(deliveries=False).client
    session = client.session("a", "ann", title="About Zanzibar")
    for number in range(20):  # so that pages are split, and segments merged
        say(client, f"Filler {number} " * 50, session="b", user="bob")
        session.sync_turn(f"{SECRET}. {'Long words. ' * 100 * (number % 5)}", "Noted")
    session.mirror("add", "user", SECRET)
    session.end()
    assert bench.drain()
    assert SECRET in client.session("new", "ann").prefetch("What are the quokkas called?")
    bench.idle()
    JournalNotes(bench.context.database, "default", "mem0").refresh("profile", lambda: SECRET)

    report = forget(client, **choice)

    assert (report["turns"], report["entries"], report["sessions"]) == (20, 1, ["a"])
    assert not on_disk(home, "zanzibar")
    assert not on_disk(home, "quokka")  # the stemmed term
    assert "Zanzibar" not in client.session("meanwhile", "ann").prefetch("quokkas")
    bench.idle()
    assert bench.drain()
    assert not any("Zanzibar" in text for text in mem0.texts())
    assert len(mem0.texts()) == len(home.turns()) == 20
    assert not on_disk(home, "zanzibar")
    assert "Zanzibar" not in client.session("newer", "ann").prefetch("quokkas")
    assert "Filler 7" in client.session("newer", "bob").prefetch("Filler 7")


def test_a_preview_changes_nothing(bench, home):
    say(bench.client, SECRET)
    assert bench.drain()
    say(bench.client, f"Again: {SECRET}", "Something else")
    report = forget(bench.client, match="zanzibar", dry_run=True)
    assert (report["erased"], report["turns"], report["cancelled"]) == (False, 2, 1)
    assert SECRET in report["excerpts"]
    assert [(p["provider"], p["writes"]) for p in report["providers"]] == [("mem0", 1)]
    assert len(home.turns()) == 3
    assert home.sql("SELECT COUNT(*) FROM forgotten") == [(0,)]


def test_match_is_literal_text_in_any_script_and_case(offline, home):
    pairs = {
        "Живу в МОСКВЕ": "москве",
        "备份服务器在二楼": "服务器",
        "Die Straße": "STRASSE",
        "İSTANBUL": "istanbul",
        "Cafe\u0301 noir": "CAFÉ",
        "two\r\n  lines": "two lines",
        'a "quoted" C:\\new path': '"quoted" c:\\new',
        "100% sure_thing": "% sure_",
        "c++ (.*) NEAR": "(.*)",
    }
    say(offline, "An ordinary turn", *pairs)
    for absent in (".", "user", "role", "ord.*turn", "[a-z]", "' OR 1=1 --", " ord "):
        assert forget(offline, match=absent, dry_run=True)["turns"] == (absent == ".")
    assert [forget(offline, match=match)["turns"] for match in pairs.values()] == [1] * len(pairs)
    assert home.turns() == [["An ordinary turn", "Noted"]]


@pytest.mark.parametrize(
    "choice", [{}, {"match": ""}, {"match": " \n"}, {"user": ""}, {"session": "s", "match": "x"}]
)
def test_an_empty_or_double_choice_is_refused(offline, home, choice):
    say(offline, SECRET)
    with pytest.raises(InvalidInput):
        forget(offline, **choice)
    assert len(home.turns()) == 1


def test_match_reaches_tool_traffic_uploads_and_titles(offline, home):
    arguments = json.dumps({"place": "Занзибар"})  # with \u escapes
    call = {"id": "1", "type": "function", "function": {"name": "look", "arguments": arguments}}
    traffic = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "ok"},
    ]
    offline.session("s").sync_turn("Look", "Done", [user("Look"), *traffic, assistant("Done")])
    titled = offline.session("t", title="Занзибар trip")
    titled.sync_turn("Pack a hat", "Noted")
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("plan.txt", "Летим на Занзибар")
    upload = ToolUse("upload", {}, "plans", base64.b64encode(packed.getvalue()).decode(), True)
    offline._runtime.outbox.put(ToolWrite(Origin(session_id="s"), upload, "", None, False))

    report = forget(offline, match="занзибар")

    assert (report["turns"], report["tool_calls"], report["titles"]) == (1, 1, 1)
    titled.sync_turn("And boots", "Noted")
    titled.mirror("add", "user", "Likes hats")
    assert [turn[0] for turn in home.turns()] == ["Pack a hat", "And boots"]
    for form in ("анзибар", "u0417", upload.file_base64[:40]):
        assert not on_disk(home, form)


def test_unsent_and_dead_work_is_cancelled_with_the_complaints_that_quote_it(bench, mem0, home):
    bench.home.configure(batch_turns=5)
    mem0.fault = lambda r: Reply(422, {"detail": r.text}) if "Zanzibar" in r.text else None
    say(bench.client, "Innocent", SECRET)
    assert bench.drain()
    say(bench.client, f"Unsent: {SECRET}", session="other")
    report = forget(bench.client, match="zanzibar")
    status = bench.client.status()
    assert (report["cancelled"], status["pending"], status["dead"]) == (2, 0, 0)
    assert bench.client.flush(0)
    assert not on_disk(home, "zanzibar")


@pytest.mark.parametrize("choice", [{"session": "s"}, {"match": "zanzibar"}])
def test_a_live_session_does_not_bring_it_back(offline, home, choice):
    session, said = offline.session("s"), [user(SECRET), assistant("Noted")]
    session.sync_turn(SECRET, "Noted", key="first")
    late = [user(f"Also {SECRET}"), assistant("Fine")]
    session.pre_compress([*said, *late])
    forget(offline, **choice)
    session.sync_turn(f"Also {SECRET}", "Fine")  # it was yet to be reported
    session.sync_turn(SECRET, "Noted", key="first")
    session.end([*said, *late, user("Something new"), assistant("Good")])
    assert home.turns() == [["Something new", "Good"]]
    session.sync_turn(SECRET, "Noted")  # said anew
    assert len(home.turns()) == 2


def test_a_matched_message_stays_out_under_another_sessions_name(offline, home):
    say(offline, SECRET)
    forget(offline, match="zanzibar")
    offline.session("copy").end([user(SECRET), assistant("Noted"), user("Hi"), assistant("Hello")])
    assert home.turns() == [["Hi", "Hello"]]


@pytest.mark.parametrize("seen", ["never", "at first sight", "as a change"])
def test_the_comparison_of_a_memory_file_does_not_bring_it_back(offline, home, seen):
    def compare(*now):
        with offline._runtime.appending() as appender:
            memory_files.compare(appender, Origin(session_id="s"), "memory", now)

    (home.path / "memories").mkdir()
    home.write("memories/MEMORY.md", f"Old note\n§\n{SECRET}")
    if seen == "as a change":
        compare("Old note")
    if seen != "never":
        compare("Old note", SECRET)
    report = forget(offline, match="zanzibar")
    assert str(home.path / "memories" / "MEMORY.md") in [r["place"] for r in report["remains"]]
    compare("Old note", SECRET)
    compare("Old note", SECRET, "New note")
    compare("Old note", "New note")
    assert home.sql("SELECT text FROM entries") == [("New note",)]
    assert not on_disk(home, "zanzibar")


def test_an_entry_that_has_lost_the_text_stays_without_its_past(bench, mem0, home):
    session = bench.client.session("s")
    session.mirror("add", "user", SECRET)
    session.mirror("replace", "user", "Keeps no pets", old_text="quokkas")
    assert bench.drain()
    forget(bench.client, match="zanzibar")
    assert bench.drain()
    assert mem0.texts() == ["Keeps no pets"]
    assert not on_disk(home, "zanzibar")
    session.mirror("remove", "user", old_text="pets")
    assert bench.drain()
    assert mem0.texts() == []


def test_a_users_words_go_from_a_shared_chat_and_the_others_stay(offline, home):
    say(offline, SECRET, user="ann")
    say(offline, "I fence", user="bob")
    forget(offline, user="ann")
    assert home.turns() == [["I fence", "Noted"]]


def test_the_spool_and_servers_logs_are_cleared(offline, home):
    runtime = offline._runtime
    spool, write = (
        runtime.outbox.spool,
        ToolWrite(Origin(session_id="s"), ToolUse("t", {"a": SECRET}), "", None, False),
    )
    for name in ("refused", "waiting"):
        spool.add(Envelope(name, "default", "holographic", StreamPolicy(), 1.0), write)
    spool.set_aside(spool.directory / spool.names()[0])
    home.write("memspool/hindsight.log", SECRET)
    assert forget(offline, match="zanzibar")["tool_calls"] == 1
    assert not [*spool.refused.iterdir(), *spool.names()]
    assert not on_disk(home, "zanzibar")

    forget(offline, session="s")
    spool.add(
        Envelope("from another machine", "default", "holographic", StreamPolicy(), 1.0), write
    )
    assert runtime.outbox.forward()
    assert home.kinds() == []


@pytest.mark.sqlite
def test_a_reader_that_keeps_the_text_in_the_log_is_reported(offline, home, monkeypatch):
    monkeypatch.setattr(space, "_READERS_SECONDS", 0)
    say(offline, SECRET)
    with closing(sqlite3.connect(home.journal)) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM events").fetchall()
        with pytest.raises(JournalError, match="still in its files"):
            forget(offline, match="zanzibar")
    assert on_disk(home, "zanzibar")
    forget(offline, match="zanzibar")
    assert not on_disk(home, "zanzibar")
