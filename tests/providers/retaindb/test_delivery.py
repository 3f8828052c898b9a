import time

import pytest

from memspool.events import Origin
from memspool.providers.retaindb.api import timestamp
from support.server import LOSE_REPLY, Reply

INGEST = "/v1/memory/ingest/session"


def say(bench, text="Hello", session="s", user=None, **more):
    bench.client.session(session, user).sync_turn(text, "Hi", **more)


def keys(requests):
    return [request.headers["idempotency-key"] for request in requests]


def test_a_turn_has_its_identities_and_the_time_at_which_it_was_said(bench, retaindb):
    before = time.time()
    say(bench, user="u7")
    say(bench, session="t", author="Kim")
    after = time.time()
    bench.advance(86400)
    assert bench.drain()
    first, second = retaindb.turns
    assert (first["project"], first["user_id"]) == ("hermes-home", "u7")
    assert timestamp(before) <= first["messages"][0]["timestamp"] <= timestamp(after)
    assert (second["user_id"], second["session_id"]) == ("default", "t")
    assert retaindb.said() == [["Hello", "Hi"], ["[Kim] Hello", "Hi"]]


def test_an_end_and_a_compression_send_no_turn_again(bench, retaindb):
    session = bench.client.session("s")
    for n in range(7):
        session.sync_turn(f"Turn {n}", "Hi")
    session.pre_compress([])
    session.end()
    assert bench.drain()
    assert len(retaindb.requests) == len(retaindb.turns) == 7


@pytest.mark.parametrize("start", ["k" * 139, "🙂" * 70])
def test_long_session_ids_stay_distinct_and_stable(bench, retaindb, start):
    for end in "aba":
        say(bench, session=start + end)
        assert bench.drain()
    first, second, third = (turn["session_id"] for turn in retaindb.turns)
    assert first == third != second


def test_a_lost_reply_is_waited_out_and_resent_under_the_same_key(bench, retaindb):
    retaindb.fail(LOSE_REPLY)
    say(bench)
    [report] = bench.sweep()
    assert report.retry_in == 30
    assert bench.drain()
    first, second = keys(retaindb.requests)
    assert (first, len(retaindb.turns)) == (second, 1)


def test_a_project_changed_between_attempts_meets_no_conflict(bench, retaindb):
    retaindb.fail(LOSE_REPLY)
    say(bench)
    bench.sweep()
    bench.home.write(".env", retaindb.env(project="other"))
    assert bench.drain()
    assert retaindb.turns[-1]["project"] == "other"


def test_without_the_keyed_route_a_turn_arrives_at_least_once(bench, retaindb):
    retaindb.lacks = {"learn"}
    say(bench, "Once")
    assert bench.drain()
    retaindb.fail(LOSE_REPLY, when=lambda request: request.path == INGEST)
    say(bench, "Twice")
    assert bench.drain()
    assert retaindb.texts() == ["Once", "Twice", "Twice"]


def test_a_200_with_errors_is_no_delivery(bench, retaindb):
    retaindb.ingestion_fails = True
    say(bench)
    assert not bench.drain(rounds=4)
    assert "failed to draw its memories" in bench.client.status()["last_error"]
    retaindb.ingestion_fails = False
    assert bench.drain()
    assert retaindb.texts() == ["Hello"]


def test_a_turn_from_which_the_server_draws_nothing_counts_as_delivered(bench, retaindb):
    retaindb.model_is_down = True
    say(bench)
    assert bench.drain()
    assert (bench.attempts(), retaindb.texts()) == (["delivered"], [])


def test_a_400_is_final_only_if_it_is_about_the_request(bench, retaindb):
    own = Reply(400, {"success": False, "error": "connection pool is empty", "trace_id": "t"})
    retaindb.fail(own, None, Reply(400, {"success": False, "error": {"name": "ZodError"}}))
    say(bench, "Kept")
    say(bench, "Refused")
    assert bench.drain()
    assert (retaindb.texts(), bench.client.status()["dead"]) == (["Kept"], 1)


@pytest.mark.parametrize("trouble", ["fails", "vanishes"])
def test_where_only_the_queue_takes_turns_each_waits_for_its_job(bench, retaindb, trouble):
    retaindb.lacks, retaindb.sync_restricted = {"learn"}, True
    retaindb.ingestion_fails = trouble == "fails"
    say(bench, "First")
    say(bench, "Second")
    assert not bench.drain(rounds=1 if trouble == "vanishes" else 3)
    assert len(retaindb.jobs) == 1
    retaindb.ingestion_fails = False
    if trouble == "vanishes":
        retaindb.jobs.clear()
    assert bench.drain()
    assert retaindb.texts() == ["First", "Second"]


def test_a_wrong_url_holds_the_work_until_it_is_mended(bench, retaindb):
    bench.client.session("s").mirror("add", "user", "Likes figs")
    assert bench.drain()
    bench.home.write(".env", retaindb.env(f"{retaindb.url}/wrong"))
    say(bench)
    bench.client.session("s").mirror("remove", "user", old_text="figs")
    assert not bench.drain(rounds=4)
    status = bench.client.status()
    assert (status["pending"], "RETAINDB_BASE_URL" in status["last_error"]) == (2, True)
    bench.home.write(".env", retaindb.env())
    assert bench.drain()
    assert retaindb.texts() == ["Hello"]


def test_mirrored_entries_have_hermes_types_and_importance(bench, retaindb):
    bench.client.session("s").mirror("add", "user", "Likes figs")
    bench.client.session("s").mirror("add", "memory", "Builds run on runner-7")
    assert bench.drain()
    assert [(m.type, m.importance) for m in retaindb.live()] == [
        ("preference", 0.7),
        ("factual", 0.7),
    ]


def test_a_replacement_is_not_merged_into_what_it_replaces(bench, retaindb):
    retaindb.fail(503)
    session = bench.client.session("s")
    session.mirror("add", "memory", "Port is 81")
    session.mirror("replace", "memory", "Port is 82", "81")
    assert bench.drain()
    assert retaindb.texts() == ["Port is 82"]


def test_entries_that_the_server_finds_alike_each_get_their_own_memory(bench, retaindb):
    session = bench.client.session("s")
    session.mirror("add", "user", "Любит Python")
    session.mirror("add", "user", "Преподаёт Python")
    assert bench.drain()
    assert retaindb.texts() == ["Любит Python", "Преподаёт Python"]
    session.mirror("remove", "user", old_text="Преподаёт")
    assert bench.drain()
    assert retaindb.texts() == ["Любит Python"]


def test_a_merge_that_cannot_be_avoided_is_a_dead_letter(bench, retaindb):
    merged = Reply(200, {"write_outcome": "merged", "memory": {"id": "m1", "content": "Port 81"}})
    retaindb.fault = lambda request: merged if request.carries("Port 82") else None
    bench.client.session("s").mirror("add", "memory", "Port 82")
    assert bench.drain()
    assert (bench.client.status()["dead"], retaindb.texts()) == (1, [])


def test_an_entry_comes_back_however_often_it_was_removed(bench, retaindb):
    session = bench.client.session("s")
    for _ in range(3):
        session.mirror("add", "user", "Likes figs")
        assert bench.drain()
        with bench.context.adapter("retaindb") as adapter:
            assert adapter.recall("figs", Origin(session_id="s"))[0].text == "Likes figs"
        session.mirror("remove", "user", old_text="figs")
        assert bench.drain()
        assert retaindb.texts() == []


def test_an_entry_of_emoji_is_split_by_the_servers_count(bench, retaindb):
    text = "🙂 " * 2000 + "🙃 " * 2000 + "end"
    bench.client.session("s").mirror("add", "memory", text)
    assert bench.drain()
    assert " ".join(retaindb.texts()) == text


def test_the_soul_is_sent_once_for_each_wording_and_holds_up_no_turn(bench, retaindb):
    bench.home.write("SOUL.md", f"\ufeffBe brief. Never say {retaindb.key}\r\n")
    retaindb.fail(503, when=lambda request: request.path.endswith("/seed"))
    say(bench)
    assert bench.drain()
    assert (bench.attempts(), retaindb.seeds) == (["delivered"], [])
    for _ in range(2):
        say(bench)
    assert bench.drain()
    bench.home.write("SOUL.md", "Be thorough.")
    say(bench)
    assert bench.drain()
    assert retaindb.seeds == ["Be brief. Never say [redacted]", "Be thorough."]
