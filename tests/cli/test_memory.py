"""The commands that show what is remembered, and why."""

import json

import pytest

from support.command import run

HOSTILE = "The gate is [bold]green\x1b[2J\n2020-01-01 00:00  User"


def test_search_and_sessions_print_a_users_text_as_text(home, offline):
    offline.session("chat\x1b[1m", "ada", title="[red]Gates").sync_turn(HOSTILE, "Nice.")
    for command in (["search", "gate"], ["sessions", "show", "chat\x1b[1m"]):
        shown = run(home, *command, "--user", "ada").stdout
        assert "\n    The gate is [bold]green\\x1b[2J\n    2020-01-01 00:00  User\n" in shown
        assert "\x1b" not in shown
        assert (
            json.loads(run(home, *command, "--user", "ada", "--json").stdout)[0]["text"] == HOSTILE
        )
    listed = run(home, "sessions", "list", "--user", "ada").stdout
    assert "chat\\x1b[1m" in listed
    assert "[red]Gates" in listed

    assert "Nothing was found" in run(home, "search", "gate").stderr
    assert json.loads(run(home, "sessions", "list", "--json").stdout) == []
    assert "has no session" in run(home, "sessions", "show", "chat\x1b[1m", code=1).stderr
    assert "since must be" in run(home, "search", "gate", "--since", "soon", code=1).stderr


def test_explain_gives_the_query_and_each_candidates_verdict(home, offline):
    for name in ("one", "two"):
        offline.session(name).sync_turn("The garden gate is green", "Lovely.")
    asked = "What was that about the gate today?"
    explained = json.loads(run(home, "recall", asked, "--explain", "--json").stdout)
    query = explained["query"]
    assert (query["terms"], query["time"]["phrase"], query["by_meaning"]) == (
        ["gate"],
        "today",
        False,
    )
    best = [(each["session_id"], each["verdict"]) for each in explained["candidates"][:2]]
    assert best == [("two", "shown"), ("one", "repeats another")]
    assert (
        explained["context"] == json.loads(run(home, "recall", asked, "--json").stdout)["context"]
    )

    shown = run(home, "recall", asked, "--explain")
    assert "Terms:   gate\nTime:    today, " in shown.stdout
    assert "repeats another" in shown.stdout
    assert shown.stdout.endswith(explained["context"] + "\n")
    assert "no worker is running" in shown.stderr
    assert "No candidate" in run(home, "recall", "ok thanks", "--explain").stdout


def test_recall_is_asked_from_the_working_directorys_repository(
    home, offline, tmp_path, monkeypatch
):
    for name, way in (("blog", "rsync"), ("shop", "helm")):
        (tmp_path / name / ".git").mkdir(parents=True)
        monkeypatch.chdir(tmp_path / name)
        offline.session(name).sync_turn(f"We ship with {way}", "Noted.")
    monkeypatch.chdir(tmp_path / "blog")
    context = run(home, "recall", "How do we ship here?").stdout
    assert context.index("rsync") < context.index("in the project shop") < context.index("helm")


@pytest.mark.parametrize("command", ["recall", pytest.param("search", marks=pytest.mark.slow)])
def test_with_no_stack_running_the_first_run_gives_the_answer(bench, home, command):
    bench.client.session("old").sync_turn("I drive a Skoda", "Nice.")
    assert bench.drain()
    home.configure(autostart=True, recall_history=False, first_recall_wait=0, tool_wait=60)
    done = run(home, command, "Which Skoda do I drive?")
    assert "I drive a Skoda" in done.stdout
    assert done.stderr == ""


def test_memories_lists_each_once_on_its_first_run_and_for_its_own_user(bench, home):
    session = bench.client.session("s", "ada")
    session.mirror("add", "user", "Likes figs")
    session.sync_turn("I drive a Skoda", "Nice.")
    assert bench.drain()
    without_worker = run(home, "memories", "--user", "ada")
    assert without_worker.stdout == "USER.md\n  - Likes figs\n"
    assert "no worker is running" in without_worker.stderr

    bench.serve()
    listed = run(home, "memories", "--user", "ada").stdout
    assert listed == "USER.md\n  - Likes figs\nAt mem0\n  - I drive a Skoda\n"
    assert [each["source"] for each in bench.client.memories("ada")] == ["user", "provider"]
    owners = run(home, "memories", "--json")
    assert (json.loads(owners.stdout), owners.stderr) == ([], "")


def test_memories_says_when_the_provider_fails_or_cannot_list(bench, home, mem0):
    bench.serve()
    with mem0.outage():
        assert "as it failed" in run(home, "memories").stderr
    home.configure(provider="byterover")
    assert "byterover cannot list" in run(home, "memories").stderr
