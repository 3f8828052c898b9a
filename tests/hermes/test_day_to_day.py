"""What users do in Hermes without a thought for Memspool, and what they then expect of it."""

import json
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime

import pytest

from memspool.config.editing import update_yaml
from memspool.hermes.install import install
from support.chat import assistant, user
from support.command import run
from support.hermes import Recorded


@pytest.fixture
def home(home):
    return home.configure(autostart=False)


def asked(home):
    return [texts[0] for texts in home.turns()]


def test_a_deleted_session_is_neither_recalled_nor_replayed(bench, home, mem0, start, chat):
    chat.say("a", "The cat is called Miso", start(home, "a"))
    chat.say("b", "The dog is called Pepper", start(home, "b"))
    running = start(home, "c")
    chat.say("c", "The horse is called Bramble", running)
    assert bench.drain()
    assert "Miso" in chat.say("c", "Remind me of the cat", running)

    chat.state.delete_session("a")
    assert "Miso" not in chat.say("d", "What is the cat called?", start(home, "d"))
    assert bench.drain()
    assert "The cat is called Miso" not in mem0.texts()
    assert "The dog is called Pepper" in mem0.texts()

    chat.state.delete_session("b")  # and Hermes does not run again
    assert "Pepper" not in run(home, "recall", "What is the dog called?").stdout
    chat.state.delete_session("c")
    run(home, "switch", "holographic", "--replay")
    assert asked(home) == ["What is the cat called?"]


def test_pruning_by_age_deletes_nothing_but_deleting_an_old_session_does(home, start, chat):
    shown = []
    for name, days in {"a": 100, "b": 40, "c": 20, "d": 10}.items():
        chat.say(name, f"Session {name}", start(home, name), days_ago=days)
    running = start(home, "next", warning_callback=shown.append)
    assert chat.state.prune_sessions(older_than_days=30) == 2
    chat.state.delete_session("d")
    for turn in (1, 2):
        running.on_turn_start(turn, "Hello")
    assert sum("still remembered: a, b." in notice for notice in shown) == 1
    assert asked(home) == ["Session a", "Session b", "Session c"]


@pytest.mark.parametrize(
    ("ages", "pruned_after", "retention", "kept", "named"),
    [
        ({"x": 3}, None, None, "", ""),
        ({"x": 10, "a": 2}, None, None, "xa", "x"),
        ({"a": 100, "x": 95}, None, None, "a", ""),
        ({"x": 3, "y": 2, "a": 0}, 1, None, "xya", "x, y"),
        ({"x": 100, "a": 98, "y": 95}, 90, None, "xay", "x, y"),
        ({"x": 3, "a": 0}, None, 2, "xa", ""),
    ],
    ids=["only", "oldest", "old", "short prune", "filtered prune", "automatic prune"],
)
def test_a_deletion_is_told_from_a_prune_and_a_doubt_is_named(
    home, start, chat, caplog, ages, pruned_after, retention, kept, named
):
    running = start(home, "now")
    for name, days in ages.items():
        chat.say(name, name, running, days_ago=days)
    if retention:
        update_yaml(home.path / "config.yaml", {"sessions.auto_prune": True})
        update_yaml(home.path / "config.yaml", {"sessions.retention_days": retention})
        assert chat.state.maybe_auto_prune_and_vacuum(retention)["pruned"] == 1
    elif pruned_after:
        for name in "xy":
            chat.state.set_session_title(name, f"Draft {name}")
        assert chat.state.prune_sessions(pruned_after, title_like="draft") == 2
    else:
        chat.state.delete_session("x")
    run(home, "sessions", "list")
    assert "".join(asked(home)) == kept
    assert re.findall("still remembered: (.*?)[.]", caplog.text) == ([named] if named else [])


@pytest.mark.parametrize("turns_since", [0, 3])
def test_a_missing_or_new_state_db_deletes_nothing(home, start, chat, turns_since):
    chat.say("a", "The cat is called Miso", start(home, "a"))
    chat.state.close()
    (home.path / "state.db").unlink()
    start(home, "b")
    anew = Recorded(home)
    for number in range(turns_since):
        anew.say("other", f"Turn {number}")
    anew.state.close()
    assert "Miso" in start(home, "c").prefetch_all("What is the cat called?")


def test_words_said_while_memory_is_off_stay_out_unless_imported(home, start, chat):
    chat.say("before", "The cat is called Miso")
    chat.say("a", "The dog is called Pepper", start(home, "a"))
    update_yaml(home.path / "config.yaml", {"memory.provider": ""})  # as `hermes memory off` does
    chat.say("a", "The diagnosis is asthma")
    chat.say("b", "The verdict is guilty")
    assert "may have been off" in "".join(install(home.path))

    resumed = start(home, "a")  # which installs once more
    said = ["The dog is called Pepper", "The diagnosis is asthma", "The horse is called Bramble"]
    resumed.on_session_end([each for text in said for each in (user(text), assistant("Noted"))])
    assert asked(home) == ["The cat is called Miso", said[0], said[2]]
    run(home, "import", str(home.path), "--index-only")
    assert {"The diagnosis is asthma", "The verdict is guilty"} < set(asked(home))


def test_days_are_those_of_hermess_time_zone(home, monkeypatch):
    update_yaml(home.path / "config.yaml", {"timezone": "Pacific/Auckland"})
    client = home.client()
    moment = datetime(2026, 3, 9, 19, tzinfo=UTC).timestamp()  # 10 March, 08:00 there
    client._runtime.database.clock = lambda: moment
    client.session("a").sync_turn("The cat is called Miso", "Nice")
    client.status()
    moment += 86400 + 6 * 3600  # 11 March in both zones
    session = client.session("b")
    assert "[2026-03-10]" in session.prefetch("What did we talk about yesterday?")
    assert session.search("cat", since="2026-03-10", until="2026-03-10")
    assert not session.search("cat", until="2026-03-10T07:59")
    assert "2026-03-10 08:00" in run(home, "sessions", "show", "a").stdout
    monkeypatch.setenv("HERMES_TIMEZONE", "America/Lima")
    assert "[2026-03-09]" in session.prefetch("What is the cat called?")


@pytest.mark.sqlite
def test_what_root_writes_belongs_to_the_homes_owner(home, chat, tmp_path, monkeypatch):
    if os.geteuid():
        pytest.skip("needs root, as in a container")
    chat.say("before", "The cat is called Miso")
    chat.state.close()
    (roots := tmp_path / "secret").touch()
    (home.path / "link.json").symlink_to(roots)
    for path in (home.path, *home.path.iterdir()):
        os.chown(path, 10000, 10001, follow_symlinks=False)

    def owners():
        ours = [*home.path.glob("memspool/**/*"), *home.path.glob("plugins/**/*")]
        ours += [home.path / name for name in ("memspool", "plugins", "config.yaml")]
        return {(path.stat().st_uid, path.stat().st_gid) for path in ours}

    install(home.path)
    assert owners() == {(10000, 10001)}
    os.chown(home.journal, 0, 0)  # as an earlier release left it
    monkeypatch.setenv("PATH", "")
    findings = json.loads(run(home, "doctor", "--json", code=1).stdout)["findings"]
    assert any("chown -R 10000:10001" in (each["cure"] or "") for each in findings)
    run(home, "status")
    assert owners() == {(10000, 10001)}
    assert roots.stat().st_uid == 0


@pytest.mark.sqlite
@pytest.mark.parametrize("used_before", [False, True])
def test_the_journal_takes_hermess_journal_mode(home, mem0, make_bench, monkeypatch, used_before):
    def mode():
        return home.sql("PRAGMA journal_mode")[0][0]

    home.use_mem0(mem0)
    if used_before:
        with home.client() as client:
            client.session("a").sync_turn("The cat is called Miso", "Nice")
    home._config["database"] = {"journal_mode": "DELETE"}
    home.configure()
    if not used_before:
        home.run("status")  # another process, which gets no ready-made journal
    bench = make_bench(home)
    assert mode() == "delete"
    with closing(sqlite3.connect(home.journal)) as reader:  # which now holds up every commit
        reader.execute("BEGIN").execute("SELECT * FROM events").fetchall()
        bench.client.session("a").sync_turn("The dog is called Pepper", "Nice")
    bench.client.flush(0.5)
    assert bench.drain()
    assert mem0.texts()[-1] == "The dog is called Pepper"
    assert "Pepper" in bench.client.session("b").prefetch("What is the dog called?")
    assert not [path for path in home.journal.parent.iterdir() if path.name[-4:] in "-wal -shm"]
    assert len(home.turns()) == 1 + used_before


@pytest.mark.parametrize(
    "program",
    [
        "import runpy; runpy.run_module('memspool')",
        "from memspool.hermes import shim\ntry: shim.register(None)\nexcept ImportError: exit(1)",
        "try: from memspool import Client\nexcept ImportError as error: exit(error)",
    ],
)
def test_without_fcntl_one_line_names_wsl(program):
    command = [sys.executable, "-c", f"import sys; sys.modules['fcntl'] = None\n{program}"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    [line] = done.stderr.splitlines()
    assert "WSL" in line
    assert done.returncode == 1
