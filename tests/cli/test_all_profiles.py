"""`status` and `jobs` across the profiles of one Hermes, and of one shared journal."""

import json

import pytest

from support.command import run


def add_dead_letter(bench, mem0):
    mem0.fail(422)
    bench.client.session("s").sync_turn("question", "answer")
    bench.sweep()


@pytest.mark.sqlite
def test_the_profiles_of_one_hermes_each_have_their_own_journal(bench, mem0, make_bench, make_home):
    home, work = bench.home, make_bench(make_home("home/profiles/work").use_mem0(mem0))
    unused = make_home("home/profiles/unused")
    add_dead_letter(work, mem0)
    bench.client.session("s").sync_turn("question", "answer")

    report = json.loads(run(home, "status", "--all-profiles", "--json", code=1).stdout)
    figures = [(each["profile"], each["pending"], each["dead"]) for each in report["profiles"]]
    assert (report["healthy"], figures) == (False, [("default", 1, 0), ("work", 0, 1)])
    assert not unused.journal.exists()
    assert f"--home {work.home.path}" in run(home, "status", "--all-profiles", code=1).stdout
    rows = run(home, "jobs", "list", "--all-profiles").stdout.splitlines()
    assert [row.split()[:2] for row in rows if " sync_turn" in row] == [
        ["work", "1"],
        ["default", "1"],
    ]
    refused = run(home, "jobs", "discard", "1", "--all-profiles", code=1)
    assert "more than one profile has a job 1" in refused.stderr

    unused.write("config.yaml", "memory: [")
    partly = run(home, "jobs", "retry", "--all", "--all-profiles", code=1)
    assert partly.stdout == "Job 1 is pending again.\n"
    assert f"{unused.path} is left out" in partly.stderr
    assert "config.yaml" in run(home, "status", "--all-profiles", code=1).stdout
    assert work.drain()


def test_a_shared_journal_has_profiles_whose_homes_are_elsewhere(
    home, mem0, make_bench, make_home, tmp_path
):
    url = home.database_url or f"sqlite:///{tmp_path / 'shared.db'}"
    make_bench(home.use_mem0(mem0).configure(database_url=url))
    far = make_bench(make_home("far").use_mem0(mem0).configure(database_url=url, profile="far"))
    assert json.loads(run(home, "status", "--all-profiles", "--json").stdout)["healthy"]
    add_dead_letter(far, mem0)

    assert json.loads(run(home, "status", "--json").stdout)["healthy"]
    report = json.loads(run(home, "status", "--all-profiles", "--json", code=1).stdout)
    _, other = report["profiles"]
    assert (other["profile"], other["provider"], other["dead"]) == ("far", "mem0", 1)
    assert "MEMSPOOL_PROFILE=far" in run(home, "status", "--all-profiles", code=1).stdout
    [job] = json.loads(run(home, "jobs", "list", "--all-profiles", "--json").stdout)
    shown = run(home, "jobs", "show", str(job["id"]), "--all-profiles")
    assert json.loads(shown.stdout)["profile"] == job["profile"] == "far"
    run(home, "jobs", "retry", str(job["id"]), code=1)
    run(home, "jobs", "retry", str(job["id"]), "--all-profiles")
    assert far.drain()
    assert mem0.texts() == ["question"]
