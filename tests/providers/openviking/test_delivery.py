import time
from types import SimpleNamespace

import pytest

from memspool.journal.records import job_actions
from memspool.providers.openviking import commits
from support.chat import assistant, user
from support.openviking_fake import MEMORIES, MISFILED, error, ok
from support.server import LOSE_REPLY, LOSE_REQUEST


def using(*calls):
    made = [{"id": i, "function": {"name": name, "arguments": a}} for i, name, a in calls]
    return {"role": "assistant", "content": None, "tool_calls": made}


def result(call_id, text):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def is_commit(request):
    return request.route.endswith("/commit")


def retry_the_dead_letter(bench):
    [(job,)] = bench.home.sql("SELECT id FROM deliveries WHERE state = 'dead'")
    with bench.context.database.write() as tx:
        job_actions.retry(tx, bench.context.name, job)
    assert bench.drain()


def test_a_turn_has_its_tool_traffic_but_not_what_was_recalled(bench, session, viking):
    calls = using(
        ("1", "terminal", '{"cmd": "ls"}'), ("2", "viking_search", "{}"), ("3", "x", "NaN")
    )
    turn = [user("Go"), calls, result("1", '{"exit_code": 2}'), result("2", "Old"), assistant("Ok")]
    session.sync_turn("Go", "Ok", messages=turn)
    assert bench.drain()
    sent = viking.messages["s"]
    assert [m.get("peer_id") for m in sent] == [None, "hermes", "hermes", "hermes"]
    unanswered, answered = (message["parts"][0] for message in sent[1:3])
    assert (unanswered["tool_input"], unanswered["tool_status"]) == ({"value": "NaN"}, "pending")
    assert (answered["tool_input"], answered["tool_status"]) == ({"cmd": "ls"}, "error")
    assert viking.said("s") == ["Go", None, '{"exit_code": 2}', "Ok"]


def test_each_turn_keeps_its_author(bench, session, viking):
    session.sync_turn("I row", "Nice", author="u1")
    session.sync_turn("I fence", "Nice", author="u2")
    bench.drain()
    assert viking.said("s") == ["u1: I row", "Nice", "u2: I fence", "Nice"]


@pytest.mark.parametrize("new_server", [True, False])
@pytest.mark.parametrize("fault", [LOSE_REPLY, LOSE_REQUEST])
def test_a_turn_in_doubt_arrives_once_and_words_said_twice_twice(
    bench, session, viking, fault, new_server
):
    viking.keeps_turn_ids = new_server
    viking.fail(None, fault)
    session.sync_turn("Again", "Yes")
    session.sync_turn("Again", "Yes")
    assert bench.drain()
    assert viking.said("s") == ["Again", "Yes"] * 2


def test_a_turn_of_over_100_messages_arrives_in_order_once(bench, session, viking):
    steps = [m for n in range(230) for m in (using((f"c{n}", "t", "{}")), result(f"c{n}", str(n)))]
    viking.fail(None, LOSE_REPLY, 503)
    session.sync_turn("Go", "Ok", messages=[user("Go"), *steps, assistant("Ok")])
    assert bench.drain()
    assert viking.said("s") == ["Go", *map(str, range(230)), "Ok"]


def test_session_ids_that_are_no_file_names_stay_distinct(bench, viking):
    for name in ("20260101_abc", "x" * 139 + "a", "x" * 139 + "b", "a:b/c", "a/b:c", ".."):
        bench.client.session(name).sync_turn("Hello", "Hi")
    assert bench.drain()
    assert len(viking.messages) == 6
    assert "20260101_abc" in viking.messages
    assert all(len(name) < 100 and not set(name) & set("/:.") for name in viking.messages)


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        (error(401, "UNAUTHENTICATED", "Upstream model authentication failed"), "unavailable"),
        (error(403, "PERMISSION_DENIED"), "misconfigured"),
        (error(404, "NOT_FOUND", "Not Found"), "misconfigured"),
        (error(409, "CONFLICT", retryable=True), "unavailable"),
        (error(500, "INTERNAL"), "unknown"),
    ],
)
def test_replies_are_sorted_into_outcomes(bench, session, viking, reply, outcome):
    viking.fail(reply)
    session.sync_turn("Hello", "Hi")
    assert bench.drain()
    assert bench.attempts() == [outcome, "delivered"]
    assert viking.said("s") == ["Hello", "Hi"]


@pytest.mark.parametrize("reply", [ok({}), error(404, "NOT_FOUND", "Not Found")])
def test_a_broken_read_back_is_not_taken_for_an_empty_one(bench, session, viking, reply):
    viking.fail(LOSE_REPLY, reply, when=lambda request: request.method == "POST")
    session.sync_turn("Hello", "Hi")
    assert bench.drain()
    assert viking.said("s") == ["Hello", "Hi"]


@pytest.mark.parametrize("fault", [None, LOSE_REPLY, LOSE_REQUEST])
def test_an_end_is_pending_until_its_own_extraction_is_over(bench, session, viking, fault):
    session.sync_turn("I row", "Nice")
    session.end()
    assert bench.drain()
    viking.extraction = "running"
    viking.fail(fault, when=is_commit)
    session.sync_turn("I fence", "Nice")
    session.end()
    assert not bench.drain(rounds=10)
    viking.extraction = "completed"
    assert bench.drain()
    assert (viking.memories(), len(viking.tasks)) == (["I row", "I fence"], 2)


def test_a_long_session_is_committed_at_intervals(connect, home, viking):
    bench = connect(home.configure(commit_turns=2))
    for n in range(5):
        bench.client.session("s").sync_turn(f"Fact {n}", "Noted")
    assert bench.drain()
    assert (len(viking.tasks), len(viking.memories())) == (2, 4)


def test_a_failed_extraction_is_reported_and_redone_from_the_journal(bench, session, viking):
    transcript = [user("I row"), assistant("Nice")]
    session.pre_compress(transcript)
    assert bench.drain()
    viking.extraction = "failed"
    session.sync_turn("I fence", "Nice")
    session.end()
    assert bench.drain()
    status = bench.client.status()
    assert (status["dead"], status["healthy"]) == (1, False)
    assert "jobs retry" in status["last_error"]
    assert "said no" not in status["last_error"]
    assert b"the model said no" in bench.home.state_bytes()

    retry_the_dead_letter(bench)
    assert (bench.client.status()["dead"], viking.memories()) == (1, ["I row"])

    viking.extraction = "completed"
    viking.fail(LOSE_REPLY, LOSE_REPLY)
    retry_the_dead_letter(bench)
    assert (bench.client.status()["dead"], viking.memories()) == (0, ["I row", "I fence"])
    assert viking.said("s") == ["I row", "Nice", "I fence", "Nice"]


def test_an_endless_extraction_frees_its_stream_and_is_not_started_twice(
    bench, session, viking, monkeypatch
):
    viking.extraction = "running"
    session.sync_turn("I row", "Nice")
    session.end()
    assert not bench.drain(rounds=6)
    monkeypatch.setattr(commits, "time", SimpleNamespace(time=lambda: time.time() + 4000))
    assert bench.drain()
    assert "within an hour" in bench.client.status()["last_error"]
    viking.extraction = "completed"
    retry_the_dead_letter(bench)
    assert (viking.memories(), len(viking.tasks)) == (["I row"], 1)


@pytest.mark.parametrize("finished", [True, False])
def test_a_task_that_expired_is_judged_by_its_archive(bench, session, viking, finished):
    viking.extraction = "running"
    session.sync_turn("I row", "Nice")
    session.end()
    assert not bench.drain(rounds=6)
    viking.tasks.clear()
    if finished:
        viking.files["viking://user/default/sessions/s/history/archive_0/.done"] = ""
    assert bench.drain()
    assert bench.client.status()["dead"] == (not finished)


def test_entries_are_filed_where_recall_looks(bench, session, viking):
    session.mirror("add", "user", "Likes figs")
    session.mirror("add", "memory", "Builds run on runner-7")
    assert bench.drain()
    directories = [uri.rpartition("/")[0] for uri in viking.files]
    assert directories == [f"{MEMORIES}/preferences", f"{MEMORIES}/patterns"]


@pytest.mark.parametrize("root", [MEMORIES, MISFILED])
def test_an_entry_that_hermes_mirrored_is_replaced_by_its_exact_text(bench, session, viking, root):
    entry = "Uses c++ (v20) [daily]\nand Rust"
    viking.files[f"{root}/preferences/mem_0123456789ab.md"] = entry
    viking.files[f"{root}/preferences/mem_0123456789ac.md"] = f"{entry} at work"
    viking.files[f"{root}/patterns/mem_0123456789ad.md"] = entry
    session.mirror("replace", "user", "Uses Zig", old_text=entry)
    assert bench.drain()
    assert viking.memories() == [f"{entry} at work", entry, "Uses Zig"]
    assert f"{root}/preferences/mem_0123456789ab.md" not in viking.files


def test_a_memory_that_was_not_indexed_is_written_again(bench, session, viking):
    viking.fail(ok({"vector_status": "failed"}))
    session.mirror("add", "user", "Likes figs")
    [report] = bench.sweep()
    assert "embedding model" in report.error
    assert bench.drain()
    assert viking.memories() == ["Likes figs"]


def test_an_older_servers_already_exists_means_done(bench, session, viking):
    viking.fail(LOSE_REPLY, error(409, "ALREADY_EXISTS"))
    session.mirror("add", "user", "Likes figs")
    assert bench.drain()
    assert bench.attempts() == ["unknown", "delivered"]
    session.mirror("remove", "user", old_text="figs")
    assert bench.drain()
    assert viking.files == {}
