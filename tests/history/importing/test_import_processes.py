"""Imports with real processes: Hermes itself, a killed command, and a move to PostgreSQL."""

import json
import signal

import pytest

from support.chat import exchanges
from support.hermes import PROGRAM, Hermes, calling, script
from support.home import Home
from support.model import Model
from support.terminal import Terminal
from support.transfer import exported, lines, records, said, sent_turns
from support.waiting import until

pytestmark = pytest.mark.slow


def test_what_stock_hermes_wrote_is_imported_once_and_recalled(home, mem0):
    pytest.importorskip("hermes_cli", reason="needs hermes-agent 0.19.0, on Python 3.11 to 3.13")
    long = [f"Topic {n}: " + f"word{n} " * 300 + "end" for n in range(4)]
    note = calling("memory", action="add", target="user", content="Editor is helix")
    state = home.path / "state.db"
    with Model(script) as model:
        compression = {"protect_first_n": 1, "protect_last_n": 2}
        hermes = Hermes(
            home.use_mem0(mem0).configure(autostart=False), model, compression=compression
        )
        with Terminal([PROGRAM, "chat"], env=hermes.environment, cwd=home.path) as terminal:

            def say(text, reply=None):
                terminal.type(text, reply or f"Heard: {text[:8]}")

            terminal.wait_for("Welcome")
            say("The cat is called Miso")
            say(note, "Result:")
            for text in [*long, "The vault code is wrong"]:
                say(text)
            terminal.undo("/undo", "The vault code is wrong")
            say("/compress", "Compressed")
            say("After the compression")
            say("/branch", "Branched")
            say("On the branch")
            assert "Indexed 8 turns, 2 sessions and 1 entry" in home.run("hermes", "install").stdout
            terminal.type("/quit", terminal.has_ended)

        past = ["The cat is called Miso", note, *long, "After the compression", "On the branch"]
        assert [words for *_, words in said(home)] == past
        first, branch = dict.fromkeys(name for name, *_ in said(home))
        hermes.run("chat", "-Q", "--resume", branch, "-q", "Back on the branch")
        hermes.run("chat", "-Q", "--resume", first, "-q", "Back again")
        hermes.run("-z", "What is the cat called, and the vault?")
        assert "Miso" in hermes.recalled()
        assert "vault code" not in hermes.recalled()
        hermes.run("sessions", "export", str(home.path / "sessions.jsonl"))

    live = ["Back on the branch", "Back again", "What is the cat called, and the vault?"]
    assert ([words for *_, words in said(home)], sent_turns(home)) == (past + live, 3)
    for source, queued in ((state, 8), (state, 0), (home.path / "sessions.jsonl", 0)):
        result = json.loads(home.run("import", str(source), "--json").stdout)
        assert (result["turns"], result["queued"]) == (0, queued)
    if not home.database_url:
        home.run("flush")
        assert sorted(mem0.texts()) == sorted(past + live)


def test_a_killed_import_beside_live_turns_and_a_second_import(home, offline, tmp_path):
    path = tmp_path / "chat.json"
    path.write_text(json.dumps(exchanges(range(3000))))
    offline.status()
    first = home.spawn("import", str(path))
    until(lambda: home.sql("SELECT 1 FROM events LIMIT 1"), 60)
    first.send_signal(signal.SIGKILL)
    assert first.wait() == -signal.SIGKILL
    both = [home.spawn("import", str(path)) for _ in range(2)]
    live = 0
    while any(process.poll() is None for process in both) and live < 500:
        offline.session("live").sync_turn(f"live {(live := live + 1)}", "answer")
    assert [process.wait(120) for process in both] == [0, 0]
    imported = [words for name, *_, words in said(home) if name != "live"]
    assert imported == [f"question {n}" for n in range(3000)]
    assert len(home.turns()) == 3000 + live


@pytest.mark.sqlite
def test_from_one_machine_to_postgresql(bench, mem0, make_bench, postgres, tmp_path):
    session = bench.client.session("s", "u1")
    session.sync_turn("The cat is called Miso", "Nice")
    session.mirror("add", "user", "Editor is nano")
    assert bench.drain()
    session.mirror("replace", "user", "Editor is helix", "nano")
    piped = bench.home.run("import", "-", typed=lines(*exchanges(range(2))) + "{broken", code=1)
    assert "line 5: not valid JSON" in piped.stderr
    (path := tmp_path / "history.jsonl").write_text(bench.home.run("export").stdout)

    fleet = make_bench(Home(tmp_path / "fleet", postgres.journal()).use_mem0(mem0))
    assert "Imported 3 turns, 2 sessions and 1 entry" in fleet.home.run("import", str(path)).stdout
    assert records(exported(fleet.client)) == records(path.read_bytes())
    assert "Miso" in fleet.client.session("new", "u1").prefetch("What is the cat called?")
    assert fleet.drain()
    expected = ["Editor is helix", "The cat is called Miso", "question 0", "question 1"]
    assert sorted(mem0.texts()) == expected
