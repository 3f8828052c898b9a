"""Databases written through Hermes's own `SessionDB`, in the ways that its agent writes them."""

import json
import sqlite3
import time
from contextlib import closing

import pytest

from memspool.hermes.chat import Chat
from memspool.hermes.install import index_past, install
from memspool.hermes.state import record_of
from support.chat import assistant, exchanges, tool_use, user
from support.transfer import imported, lines, said, sent_turns

hermes_state = pytest.importorskip("hermes_state", reason="needs hermes-agent 0.19.0")

SUMMARY = user("[CONTEXT COMPACTION — REFERENCE ONLY] we decided on tabs")
AGAIN = [user("ok"), assistant("Done.")]


@pytest.fixture
def state(home):
    """It stays open, as in a running Hermes."""
    with closing(hermes_state.SessionDB(home.path / "state.db")) as state:
        yield state


def write(state, name, messages, source="cli", **session):
    state.create_session(name, source, **session)
    return [state.append_message(name, **message) for message in messages]


def asked(home):
    return [(name, words) for name, _, _, words in said(home)]


def test_users_times_and_what_is_left_out(home, offline, state):
    write(state, "cli", [user("The cat is called Miso", timestamp=1741944600), assistant("Nice")])
    write(state, "dm", exchanges([1]), "telegram")
    peer = {"session_key": "agent:main:telegram:dm:9", "chat_id": "9"}
    origin = json.dumps({"user_name": "u-nine"})
    state.record_gateway_session_peer(
        "dm", source="telegram", user_id="9", origin_json=origin, **peer
    )
    write(state, "keyed", exchanges([2]), "webhook", session_key="k1")
    write(state, "nightly", exchanges([3]), "cron")
    write(state, "child", exchanges([4]), model_config={"_delegate_from": "cli"})
    undone, _ = write(state, "cli", exchanges([5]))
    state.rewind_to_message("cli", undone)
    write(state, "cli", [user("overheard", observed=True), user("[System: go on]")])
    before = (home.path / "state.db").read_bytes()

    result = offline.import_history(home.path / "state.db")
    assert [result[name] for name in ("turns", "skipped", "broken")] == [3, 3, 0]
    assert said(home)[0] == ("cli", "", 1741944600, "The cat is called Miso")
    assert [row[:2] for row in said(home)[1:]] == [("dm", "9"), ("keyed", "key:k1")]
    [(stored,)] = home.sql("SELECT origin FROM sessions WHERE name = 'dm'")
    labels = {"chat_id": "9", "user_name": "u-nine", "gateway_session_key": peer["session_key"]}
    assert json.loads(stored)["labels"] == labels
    assert (home.path / "state.db").read_bytes() == before
    assert imported(offline, lines(*state.export_all()))["turns"] == 0


def test_compressions_in_place_add_no_copies(home, offline, state):
    first = [*AGAIN, *exchanges([1, 2]), user("run it"), *tool_use("c1", "long"), assistant("Ran")]
    write(state, "s", first)
    shortened = [user("run it"), *tool_use("c1", "[pruned]"), assistant("Ran")]
    state.archive_and_compact("s", [*first[:3], SUMMARY, *shortened])
    write(state, "s", [*AGAIN, *exchanges([3])])
    state.archive_and_compact("s", [*first[:3], SUMMARY, *AGAIN, *exchanges([3])])
    copy = state.get_messages("s")[-2]["id"]
    state.rewind_to_message("s", copy)
    write(state, "s", AGAIN)

    offline.import_history(home.path)
    expected = ["ok", "question 1", "question 2", "run it", "ok", "ok"]
    assert [words for _, words in asked(home)] == expected
    offline.session("s").end(state.get_messages_as_conversation("s"))
    assert len(home.turns()) == len(expected)
    assert "tabs" not in json.dumps(home.turns())


@pytest.mark.parametrize("as_export", [False, True])
def test_a_chain_and_a_branch_add_only_their_own_turns(home, offline, state, as_export):
    write(state, "root", exchanges(range(4)), "discord", user_id="u1")
    state.end_session("root", "compression")
    context = [*exchanges([0]), SUMMARY, *exchanges([3, 4])]
    write(state, "next", context, "discord", parent_session_id="root")
    marker = {"model_config": {"_branched_from": "next"}, "parent_session_id": "next"}
    write(state, "branch", [*context, *AGAIN], "discord", **marker)
    write(state, "next", AGAIN)

    if as_export:
        imported(offline, lines(*state.export_all()))
    else:
        offline.import_history(home.path)
    later = [("next", "question 4"), ("next", "ok"), ("branch", "ok")]
    assert asked(home) == [("root", f"question {n}") for n in range(4)] + later
    assert {row[1] for row in said(home)} == {"u1"}
    offline.session("branch", "u1").end(state.get_messages_as_conversation("branch"))
    assert len(home.turns()) == 7


@pytest.mark.parametrize("export_first", [False, True])
def test_an_export_of_a_compressed_session_pairs_no_strangers(home, offline, state, export_first):
    write(state, "s", whole := exchanges(range(4)))
    state.archive_and_compact("s", [whole[0], SUMMARY, *whole[5:]])
    sources = [home.path / "state.db", lines(*state.export_all())]
    for source in 2 * (sources[::-1] if export_first else sources):
        imported(offline, source)
    offline.session("s").end(state.get_messages_as_conversation("s"))
    assert ["question 0", "answer 2"] not in home.turns()
    stored = sorted(text for turn in home.turns() for text in turn)
    assert stored == sorted(message["content"] for message in whole)


def test_turns_that_the_plugin_saw_in_another_form_are_known(home, offline, state):
    from agent.skill_commands import _SINGLE_SKILL_INSTRUCTION, _SINGLE_SKILL_MARKER

    picture = [{"type": "text", "text": "Which plant?"}, {"type": "image_url", "image_url": "x"}]
    skill = (
        f'[IMPORTANT: The user has invoked the "tidy" skill. {_SINGLE_SKILL_MARKER}\nA long text\n'
        f"{_SINGLE_SKILL_INSTRUCTION}Tidy the shed"
    )
    session = offline.session("s", "u1")
    for words, reply in ((picture, "A fig"), ("Wait\n\nGo on", "Going"), ("Tidy the shed", "Tidy")):
        session.sync_turn(words, reply)
    rows = [user("Which plant?\n[screenshot]"), assistant("A fig"), user("Wait"), user("Go on")]
    write(
        state,
        "s",
        [*rows, assistant("Going"), user(skill), assistant("Tidy"), *AGAIN],
        "api_server",
    )
    assert offline.import_history(home.path)["known"] == 3
    assert [(name, words) for _, name, _, words in said(home)[3:]] == [("u1", "ok")]


def test_a_turn_under_way_is_finished_by_its_agent(home, offline, state):
    turn = [user("run it", timestamp=time.time()), *tool_use("c1", "output"), assistant("Ran")]
    write(state, "s", turn[:2])
    offline.import_history(home.path)
    write(state, "s", turn[2:])
    offline.session("s").sync_turn("run it", "Ran", turn)
    offline.import_history(home.path)
    assert home.turns() == [["run it", ""], ["output", "Ran"]]


def test_an_old_database_with_a_damaged_row(home, offline, tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as old:
        old.executescript("""
            CREATE TABLE sessions (id, source, started_at);
            CREATE TABLE messages (id INTEGER PRIMARY KEY, session_id, role, content, tool_calls);
            INSERT INTO sessions VALUES ('s', 'cli', 1741944600);
            INSERT INTO messages VALUES (1, 's', 'user', 'Hello', NULL),
                (2, 's', 'assistant', NULL, '[{'), (3, 's', 'assistant', 'Hi', NULL);
        """)
    [problem] = offline.import_history(tmp_path / "old.db")["problems"]
    assert (problem["place"], home.turns()) == ("message 2", [["Hello", "Hi"]])
    assert said(home)[0][2] == 1741944600


def test_resuming_takes_back_no_twin_of_a_turn_that_was_undone_before(home, offline, state):
    *_, second, _ = write(state, "s", 2 * [user("Deploy the shed app"), assistant("Done.")])
    state.rewind_to_message("s", second)
    offline.import_history(home.path, index_only=True)
    resumed = Chat(home.path, "s", {}).session(offline._runtime)
    resumed.undo(record_of(home.path, "s").undone)
    assert "shed" in offline.session("new").prefetch("shed")


def test_install_gives_the_owner_no_session_of_an_unknown_caller(home, offline, state):
    write(state, "theirs", [user("My pin is under the mat"), assistant("Noted")], "api_server")
    write(state, "own", [user("The cat is called Miso"), assistant("Nice")])
    index_past(home.path, lambda *_: None)
    assert home.turns() == [["The cat is called Miso", "Nice"]]


def test_install_indexes_the_past_and_sends_nothing(home, offline, state):
    write(state, "s", [user("The cat is called Miso"), assistant("Nice")])
    (home.path / "memories").mkdir()
    (home.path / "memories" / "USER.md").write_text("The dog is called Pepper")
    assert "Indexed 1 turn, 1 session and 1 entry" in "".join(install(home.path))
    assert "Indexed" not in "".join(install(home.path))
    context = offline.session("new").prefetch("What are the cat and the dog called?")
    assert "Miso" in context
    assert "Pepper" in context
    assert (sent_turns(home), offline.status()["pending"]) == (0, 0)


def test_install_honours_an_opt_out(home, state):
    write(state, "s", exchanges([0]))
    home.configure(provider="supermemory").write("supermemory.json", '{"auto_capture": false}')
    assert "capture is off" in "".join(install(home.path))
    home.client().status()
    assert home.kinds() == []


def test_install_goes_through_although_the_past_cannot_be_read(home):
    home.configure(autostart=False).write("state.db", "garbage " * 100)
    lines = "\n".join(install(home.path))
    assert "Not indexed" in lines
    assert "through Memspool" in lines
