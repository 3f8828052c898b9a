"""Forgetting reaches all of the chosen user's words and ids, and nobody else's."""

import gzip
import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from memspool import InvalidInput
from memspool.history.importing.writer import Writer
from support.chat import assistant, exchanges, user
from support.erasing import forget, on_disk, prune, say
from support.transfer import exported, imported, lines

ADDRESS = "x@example.com"
ASKED = [user("What is the gate code?"), assistant("Ask the porter")]
MONTH = 30 * 86400


def remains(report):
    return {each["place"]: each["note"] for each in report["remains"]}


@pytest.mark.parametrize(("who", "later"), [("u2", 0), ("u2", MONTH), ("u1", MONTH)])
def test_forgotten_words_that_are_said_anew_are_stored(bench, home, who, later):
    bench.client.session("first", "u1").end(ASKED)
    forget(bench.client, match="gate code")
    bench.advance(later)
    bench.client.session("second", who).end(ASKED)
    assert home.turns() == [["What is the gate code?", "Ask the porter"]]


@pytest.mark.parametrize("again", [ASKED, ASKED[:1]])
def test_a_running_agent_cannot_bring_them_back_under_another_session(offline, home, again):
    offline.session("first", "u1").end(ASKED)
    forget(offline, match="gate code")
    offline.session("fork", "u1").end(again)
    assert home.turns() == []


@pytest.mark.parametrize("way", ["end", "import"])
def test_pruned_words_that_are_said_again_are_stored(bench, home, way):
    def hand_over(times):
        said = [user("Took my pill"), assistant("Noted")] * times
        if way == "end":
            bench.client.session("s").end(said)
        else:
            imported(bench.client, lines({"id": "s", "messages": said}))

    hand_over(1)
    assert bench.drain()
    assert prune(bench.client)["turns"] == 1
    hand_over(2)
    assert home.turns() == [["Took my pill", "Noted"]]


def import_interrupted_by(client, monkeypatch, action):
    """Import 100 turns with no times, and call `action` between two of the transactions."""
    commit, results = Writer._commit, []

    def commit_then_act(*arguments, **options):
        commit(*arguments, **options)
        if not results:
            results.append(action())

    monkeypatch.setattr(Writer, "_commit", commit_then_act)
    imported(client, lines({"id": "s", "messages": exchanges(range(100))}), user_id=ADDRESS)
    return results[0]


@pytest.mark.parametrize("choice", [{"user": ADDRESS}, {"session": "s"}])
def test_an_import_that_is_running_adds_nothing_more(offline, home, monkeypatch, choice):
    report = import_interrupted_by(offline, monkeypatch, lambda: forget(offline, **choice))
    assert 0 < report["turns"] < 100
    assert home.kinds() == []


def test_a_match_says_that_an_import_is_running(offline, monkeypatch):
    report = import_interrupted_by(offline, monkeypatch, lambda: forget(offline, match="answer"))
    assert "run this again" in remains(report)["An import"]
    assert "An import" not in remains(forget(offline, match="answer"))


@pytest.mark.parametrize("worker", ["running", "later"])
def test_a_forgotten_users_id_is_gone(bench, home, mem0, worker):
    for name in (ADDRESS, "u2"):
        session = bench.client.session("s", name)
        session.sync_turn("I prefer tabs", "Noted")
        session.mirror("add", "user", "Likes figs")
        session.end()
    assert bench.drain()
    earlier = exported(bench.client)
    if worker == "running":
        bench.serve()
    report = forget(bench.client, user=ADDRESS)
    assert ("The user's id" in remains(report)) == (worker == "later")
    if worker == "running":
        assert not on_disk(home, ADDRESS)
    else:
        assert bench.drain()
    imported(bench.client, earlier)
    assert ADDRESS.encode() not in exported(bench.client)
    assert home.sql("SELECT name FROM streams WHERE name LIKE ?", f"%{ADDRESS}%") == []
    assert (mem0.texts(ADDRESS), len(mem0.texts("u2"))) == ([], 2)


def test_an_entry_that_went_with_its_user_can_be_imported_for_another(offline, tmp_path):
    (file := tmp_path / "USER.md").write_text("Likes tea")
    offline.import_history(file, user_id="u1")
    forget(offline, user="u1")
    added = [offline.import_history(file, user_id=name)["entries"] for name in ("u1", None, "u2")]
    assert added == [0, 0, 1]


def test_an_id_that_stays_in_a_sessions_name_is_reported(offline):
    say(offline, "I prefer tabs", session=f"{ADDRESS}/1", user=ADDRESS)
    assert "Ids and folders" in remains(forget(offline, user=ADDRESS))


def test_a_refused_change_to_anothers_memory_touches_nothing_of_theirs(bench, home, mem0):
    bench.client.session("s", "u1").mirror("add", "user", "Diagnosis is asthma")
    assert bench.drain()
    [theirs] = mem0.memories
    bench.client.session("s", "u2").call_tool("mem0_update", {"memory_id": theirs, "text": "Well"})
    assert "asthma" in bench.client.session("new", "u1").prefetch("diagnosis")
    assert home.client().switch("holographic", replay=True, dry_run=True)["entries"] == 1
    assert bench.drain()
    forget(bench.client, user="u2")
    assert bench.drain()
    assert mem0.texts() == ["Diagnosis is asthma"]
    assert "asthma" in bench.client.session("new", "u1").prefetch("diagnosis")


def test_ids_that_only_escape_alike_are_two_users(offline):
    ids = ["a\0b", "a\\x00b", "\ufdd0a\\x00b"]
    for number, name in enumerate(ids):
        say(offline, f"My locker is {number}77", user=name)
    for number, name in enumerate(ids):
        context = offline.session("new", name).prefetch("locker")
        assert (f"{number}77" in context, context.count("77")) == (True, 1)


def test_an_empty_user_id_is_refused(offline):
    with pytest.raises(InvalidInput, match="user_id"):
        offline.session("s", user_id="")
    with pytest.raises(InvalidInput, match="user_id"):
        imported(offline, lines(user("Hello")), user_id="")


@pytest.mark.sqlite
def test_a_replay_keeps_an_earlier_releases_history_private(home, mem0, make_bench):
    packed = Path(__file__).parents[2] / "data" / "journal-0004.db.gz"
    home.journal.parent.mkdir()
    home.journal.write_bytes(gzip.decompress(packed.read_bytes()))
    bench = make_bench(home.use_mem0(mem0))
    home.client().switch("holographic", replay=True)
    assert bench.drain()
    bench.serve()
    listed = {
        name: json.dumps(
            bench.client.session("s", name).call_tool("fact_store", {"action": "list"})
        )
        for name in ("u1", "u2")
    }
    assert ("nano" in listed["u1"], "nano" in listed["u2"]) == (True, False)
    forget(bench.client, user="u2")
    assert mem0.texts("u2") == []


@pytest.mark.parametrize("choice", [{"match": "4471"}, {"session": "first"}])
def test_the_report_names_each_hermes_session_that_recall_gave_the_text(offline, home, choice):
    hermes_state = pytest.importorskip("hermes_state", reason="needs hermes-agent 0.19.0")
    say(offline, "The locker code at the gym is 4471", session="first")
    recalled = offline.session("second").prefetch("What is the locker code?")
    with closing(hermes_state.SessionDB(home.path / "state.db")) as state:
        for name, context in (("first", ""), ("second", recalled), ("third", "Nothing of note")):
            state.create_session(name, "cli", system_prompt="Build 44710 of the agent")
            sent = f"Which code?\n\n<memory-context>\n{context}\n</memory-context>"
            state.append_message(name, "user", "Which code?", api_content=sent)
    note = remains(forget(offline, **choice))[str(home.path / "state.db")]
    assert [name in note for name in ("first", "second", "third")] == [True, True, False]


@pytest.mark.timeout(30)
def test_a_match_passes_quickly_over_a_long_run_of_combining_marks(offline):
    say(offline, "a" + "\u0301\u0316" * 100_000, "The locker is 4471")
    assert forget(offline, match="locker")["turns"] == 1


def test_a_command_says_when_hermes_uses_another_profile(offline, home, monkeypatch):
    (home.path / "profiles" / "coder").mkdir(parents=True)
    home.write("active_profile", "coder\n")
    monkeypatch.setenv("HERMES_HOME", str(home.path))
    for arguments in (["forget", "--match", "locker", "--yes"], ["export"]):
        command = [sys.executable, "-m", "memspool", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        assert "profile default, and Hermes uses the profile coder" in done.stdout + done.stderr


def test_a_memory_file_that_cannot_be_read_is_named_in_the_report(offline, home):
    (home.path / "memories").mkdir()
    home.write("memories/USER.md", b"Likes caf\xe9s")
    say(offline, "I prefer tabs", user="u1")
    report = forget(offline, user="u1")
    assert report["turns"] == 1
    assert "save it as UTF-8" in remains(report)[str(home.path / "memories" / "USER.md")]
