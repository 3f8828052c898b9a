import json
import re
import shutil
import socket
import time
from types import SimpleNamespace

import pytest

from memspool.cli import status
from support.command import run


@pytest.fixture
def between_reports(monkeypatch):
    """What happens while `--watch` sleeps. After the last of them, Ctrl-C."""
    steps = []

    def sleep(seconds):
        if not steps:
            raise KeyboardInterrupt
        steps.pop(0)()

    monkeypatch.setattr(status, "time", SimpleNamespace(sleep=sleep))
    return steps


def test_watch_outlives_wrong_settings_and_a_journal_out_of_reach(
    offline, home, between_reports, monkeypatch
):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"postgresql://me:tulip42@127.0.0.1:{unheard.getsockname()[1]}/memory"
        between_reports += [
            lambda: offline.session("s").sync_turn("Hello", "x"),
            lambda: home.configure(lease_seconds="soon"),
            lambda: (
                home.configure(lease_seconds=5),
                home.write(".env", f"MEMSPOOL_DATABASE_URL={url}"),
            ),
            lambda: home.write(".env", ""),
        ]
        said = run(home, "status", "--watch", "--json").stdout
    well, waiting, wrong, cut_off, back = map(json.loads, said.splitlines())
    assert (well["healthy"], waiting["pending"], back["pending"]) == (True, 1, 1)
    assert "lease_seconds" in wrong["last_error"]
    assert (cut_off["healthy"], cut_off["pending"], cut_off["profile"]) == (False, None, "default")
    assert "Start PostgreSQL" in cut_off["problems"][0]["cure"]
    assert "tulip42" not in said


def test_watch_into_a_pipe_is_plain_text(offline, home, between_reports):
    between_reports.append(lambda: home.configure(lease_seconds="soon"))
    said = run(home, "status", "--watch").stdout
    assert said.index("Healthy.") < said.index("lease_seconds")
    assert "\x1b" not in said


def test_a_pause_is_shown_in_place_of_the_wait_that_it_causes(bench, home):
    bench.advance(-3600)
    bench.client.session("s").sync_turn("Hello", "x")
    bench.advance(time.time() - bench.now())
    bench.serve(deliveries=False)
    assert "has waited 60 minutes" in run(home, "status", code=1).stdout
    run(home, "pause")
    report = bench.client.status()
    assert report["paused"]
    assert [each["cure"] for each in report["problems"]] == ["Run `memspool resume`."]
    assert "(paused)" in run(home, "status", code=1).stdout
    assert "while paused" in run(home, "flush", code=1).stderr
    run(home, "resume")
    assert not bench.client.status()["paused"]


def test_spooled_writes_are_shown_while_the_journal_is_out_of_reach(home):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"postgresql://me@127.0.0.1:{unheard.getsockname()[1]}/memory"
        client = home.configure(database_url=url, autostart=False).client()
        client.session("s").sync_turn("Hello", "x")
        assert client.status()["spooled"] == 1
        assert re.search(r"(?s)Spooled +1.*out of reach.*flush", run(home, "status", code=1).stdout)
        assert "wait for the journal" in run(home, "doctor", code=1).stdout
        assert "pending after 0 s: 1" in run(home, "flush", "--timeout", "0", code=1).stderr


def test_a_home_that_was_not_there_is_pointed_out(make_home):
    home = make_home("mistyped")
    shutil.rmtree(home.path)
    assert "there was no home" in run(home, "status").stderr
    assert run(home, "status").stderr == ""


def test_recall_says_when_the_provider_is_late(bench, home, mem0):
    home.configure(tool_wait=30)
    bench.serve()
    assert "not answered" not in run(home, "recall", "the cat").stderr
    home.configure(tool_wait=0.1)
    mem0.fault = lambda request: mem0.hang()
    assert "not answered" in run(home, "recall", "the cat").stderr
