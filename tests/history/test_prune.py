import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest

from memspool.errors import InvalidInput
from memspool.events import Message, Origin, Turn
from memspool.journal.records.events import Appender
from memspool.journal.records.sessions import SessionWriter
from support.chat import assistant, user
from support.erasing import forget, prune, say

DAY = 86400


def test_old_delivered_history_goes_and_pending_dead_and_recent_work_stays(bench, mem0, home):
    mem0.fault = lambda request: 422 if "Dead" in request.text else None
    say(bench.client, "Delivered", "Dead")
    assert bench.drain()
    say(bench.client, "Pending")
    bench.advance(10 * DAY)
    say(bench.client, "Recent", session="t")
    preview = prune(bench.client, "7d", dry_run=True)
    assert len(home.turns()) == 4
    report = prune(bench.client, "7d")
    assert (report["turns"], report["kept"]) == (preview["turns"], preview["kept"]) == (1, 2)
    assert [turn[0] for turn in home.turns()] == ["Dead", "Pending", "Recent"]
    assert "Delivered" not in bench.client.session("new").prefetch("Delivered")
    assert bench.drain()
    assert sorted(mem0.texts()) == ["Delivered", "Pending", "Recent"]


@pytest.mark.parametrize("ended", [True, False], ids=["end pending", "end yet to come"])
def test_an_end_keeps_its_turns(make_bench, home, ended):
    bench = make_bench(home.configure(holographic={"auto_extract": True}))
    session = bench.client.session("s")
    say(bench.client, "I prefer tea")
    session.end()
    say(bench.client, "I prefer trains")
    assert bench.drain()
    if ended:
        session.end()
    assert prune(bench.client)["turns"] == 1
    session.end()
    assert bench.drain()
    assert home.facts() == ["I prefer tea", "I prefer trains"]
    prune(bench.client)
    assert home.kinds() == []


def test_a_current_entry_stays_with_its_id_at_the_provider(bench, mem0, home):
    session = bench.client.session("s")
    session.mirror("add", "user", "Editor is nano")
    session.mirror("replace", "user", "Editor is vi", old_text="nano")
    session.mirror("add", "user", "Passing thought")
    session.mirror("remove", "user", old_text="Passing")
    assert bench.drain()
    assert prune(bench.client)["events"] == 3
    assert "Editor is vi" in bench.client.session("new").prefetch("Which editor?")
    session.mirror("replace", "user", "Editor is helix", old_text="vi")
    assert bench.drain()
    assert mem0.texts() == ["Editor is helix"]


def test_history_that_was_only_indexed_goes_too(offline, home):
    with offline._runtime.database.write() as tx:
        appender = Appender(tx, "default", "holographic", at=1000.0, sends=False)
        writer = SessionWriter(appender, Origin(session_id="s"), offline._runtime.profile.settings)
        writer.add_turn(Turn((Message("user", "Long ago"),)), [], None)
    assert prune(offline, "1y")["turns"] == 1


def test_a_pruned_turn_is_not_taken_again(bench, home):
    session = bench.client.session("s")
    session.sync_turn("Hello", "Hi", key="first")
    assert bench.drain()
    prune(bench.client)
    session.sync_turn("Hello", "Hi", key="first")
    session.end([user("Hello"), assistant("Hi")])
    assert home.turns() == []


@pytest.mark.parametrize("choice", [{"session": "s"}, {"user": "ann"}])
def test_a_pruned_session_can_still_be_deleted_at_the_provider(bench, mem0, choice):
    say(bench.client, "The quokka is called Zanzibar", user="ann")
    say(bench.client, "Tea, no sugar", session="other")
    assert bench.drain()
    assert prune(bench.client)["turns"] == 2
    places = [each["place"] for each in forget(bench.client, match="zanzibar")["remains"]]
    assert "Pruned history" in places
    assert forget(bench.client, **choice)["providers"][0]["writes"] == 1
    assert bench.drain()
    assert mem0.texts() == ["Tea, no sugar"]


@pytest.mark.sqlite
@pytest.mark.parametrize("from_an_earlier_release", [False, True])
def test_the_space_is_given_back(make_bench, home, from_an_earlier_release):
    bench = make_bench(home)
    if from_an_earlier_release:
        with closing(sqlite3.connect(home.journal)) as journal:
            journal.executescript("PRAGMA auto_vacuum=NONE; VACUUM")
    say(bench.client, *(f"Turn {number}: {'=' * 100_000}" for number in range(10)))
    assert bench.drain()
    assert prune(bench.client)["freed_bytes"] > 2_000_000
    assert len(home.state_bytes()) < 400_000


def test_durations(bench):
    say(bench.client, "Hello")
    assert bench.drain()
    bench.advance(2 * DAY)
    for younger in ("3d", " 49H ", "1w", "1d 25h", "2.5 days", "1mo", timedelta(days=3), 3 * DAY):
        assert prune(bench.client, younger, dry_run=True)["turns"] == 0
    for older in ("1d", "47h", "90m", "0", 60):
        assert prune(bench.client, older, dry_run=True)["turns"] == 1
    for wrong in ("30", "", "-1d", "d", "1 fortnight", "1d-", -1, float("nan"), True, None):
        with pytest.raises(InvalidInput, match="90d"):
            prune(bench.client, wrong)
