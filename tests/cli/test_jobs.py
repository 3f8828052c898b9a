import json
import time
from functools import partial

import pytest
import typer

from support.command import run

ODD = 'chat "100%_\\" Ж'


@pytest.fixture
def jobs(bench, mem0):
    """Jobs 1 to 4 are dead, and the first two are old. Job 5 is pending."""
    bench.home.configure(session_idle_seconds=86400)
    client = bench.client
    bench.advance(-7200)
    mem0.fail(503, 422, 422)
    client.session("a", "ann").sync_turn("one", "x")
    client.session("a", "ann").sync_turn("two", "x")
    bench.drain()
    bench.advance(time.time() - bench.now())
    mem0.fail(400, 400)
    client.session(ODD, "bob").mirror("add", "user", "three")
    client.session("ab").sync_turn("four", "x")
    bench.sweep()
    client.session("c").sync_turn("five", "x")
    return partial(run, bench.home, "jobs")


def listed(jobs, *filters):
    return [job["id"] for job in json.loads(jobs("list", "--json", *filters).stdout)]


def test_each_filter(jobs):
    for filters, ids in {
        (): [1, 2, 3, 4, 5],
        ("--limit", "2"): [4, 5],
        ("--state", "Pending"): [5],
        ("--kind", "mirror_write"): [3],
        ("--kind", "memspool.mirror_write", "--kind", "sync_turn"): [1, 2, 3, 4, 5],
        ("--provider", "Mem0", "--state", "dead"): [1, 2, 3, 4],
        ("--provider", "hindsight"): [],
        ("--session", "a"): [1, 2],
        ("--session", ODD): [3],
        ("--session", "%"): [],
        ("--user", "bob"): [3],
        ("--older-than", "1h"): [1, 2],
        ("--newer-than", "30 min"): [3, 4, 5],
        ("--error", "ANSWERED 400"): [3, 4],
        ("--error", "4_0"): [],
        ("--error", "400", "--kind", "sync_turn"): [4],
    }.items():
        assert listed(jobs, *filters) == ids, filters
    assert "raise --limit" in jobs("list", "--limit", "4").stderr
    assert not jobs("list", "--limit", "5").stderr


def test_the_list_has_each_attempt_and_no_text(jobs):
    said = jobs("list", "--attempts", "--json").stdout
    first, *_, last = json.loads(said)
    assert (first["session"], first["user"], last["user"]) == ("a", "ann", None)
    assert [attempt["outcome"] for attempt in first["history"]] == ["unavailable", "rejected"]
    assert last["history"] == []
    assert "three" not in said
    assert "unavailable" in jobs("list", "--attempts").stdout


def test_a_bulk_retry_keeps_the_order(jobs, bench, mem0):
    assert jobs("retry", "2", "1").stdout == "2 jobs are pending again.\n"
    assert jobs("retry", "--user", "bob").stdout == "Job 3 is pending again.\n"
    assert jobs("retry", "--user", "bob").stdout == "No such jobs.\n"
    assert bench.drain()
    assert [text for text in mem0.texts() if text in ("one", "two")] == ["one", "two"]
    assert listed(jobs) == [4]


def test_one_refusal_stops_no_other_job(jobs, bench):
    bench.client.session("d", "bob").mirror("replace", "user", "THREE", "three")
    done = jobs("retry", "--all", code=1)
    assert done.stdout == "3 of 4 jobs are pending again.\n"
    assert "job 3 would undo a later write" in done.stderr
    assert "no job 99" in jobs("discard", "3", "99", code=1).stderr
    assert listed(jobs, "--state", "discarded") == [3]


def test_a_bulk_discard_asks_and_spares_pending_jobs(jobs):
    assert "would discard 4 dead jobs; add --yes" in jobs("discard", "--all", code=1).stderr
    assert "Discard 4 dead jobs" in jobs("discard", "--all", typed="n\n", code=1).stdout
    assert listed(jobs) == [1, 2, 3, 4, 5]
    jobs("discard", "--older-than", "1h", typed="y\n")
    assert listed(jobs) == [3, 4, 5]
    jobs("discard", "--kind", "sync_turn", "--yes")
    assert listed(jobs) == [3, 5]
    jobs("discard", "--state", "pending", "--yes")
    assert listed(jobs) == [3]


def test_a_job_retried_while_the_question_is_open_is_spared(jobs, monkeypatch):
    monkeypatch.setattr(typer, "confirm", lambda *_, **__: jobs("retry", "2"))
    assert "job 2 is no longer dead" in jobs("discard", "--all", typed="", code=1).stderr
    assert listed(jobs) == [2, 5]


def test_more_jobs_than_one_commit_takes(offline, home):
    for number in range(60):
        offline.session("s").sync_turn(f"turn {number}", "x")
    assert "60 jobs" in run(home, "jobs", "discard", "--state", "pending", "--yes").stdout
    assert offline.flush(0)


def test_an_unclear_choice_changes_nothing(jobs):
    for arguments, said in {
        ("discard", "--yes"): "either by their ids",
        ("discard", "1", "--user", "bob"): "either by their ids",
        ("discard", "--yes", "--user", ""): "--user is empty",
        ("discard", "--yes", "--older-than", "30"): "with a unit",
        ("discard", "--yes", "--older-than", "1 fortnight"): "with a unit",
        ("discard", "--yes", "--state", "delivered"): "only pending and dead",
        ("retry", "--kind", "turn"): "sync_turn",
        ("retry", "--state", "pending"): "memspool flush",
    }.items():
        assert said in jobs(*arguments, code=1).stderr
    assert listed(jobs, "--state", "dead") == [1, 2, 3, 4]
