"""Each row of the table of outcomes, through the real delivery code and journal."""

import email.utils
import time

import pytest

from memspool.errors import InvalidInput
from memspool.journal.queue import job_search
from memspool.journal.records import job_actions
from support.chat import exchanges
from support.server import LOSE_REPLY, LOSE_REQUEST, Reply
from support.waiting import until


def sync(bench, numbers, session="s"):
    for n in numbers:
        bench.client.session(session).sync_turn(f"question {n}", f"answer {n}")


def questions(numbers):
    return [f"question {n}" for n in numbers]


def test_a_mirror_write_outlasts_two_503s(bench, mem0):
    mem0.fail(503, 503)
    bench.client.session("s").mirror("add", "memory", "Builds run on runner-7")
    [report] = bench.sweep()

    status = bench.client.status()
    assert (status["pending"], status["healthy"]) == (1, False)
    assert status["last_error"] == report.error == "Mem0 answered 503"
    assert bench.sweep() == []  # it is backing off

    assert bench.drain()
    assert mem0.texts() == ["Builds run on runner-7"]
    assert bench.attempts() == ["unavailable", "unavailable", "delivered"]
    assert bench.client.status()["healthy"]


def test_an_outage_never_exhausts_attempts_and_their_record_stays_bounded(bench, mem0):
    mem0.fault = lambda request: 503
    sync(bench, [1])
    assert not bench.drain(rounds=260)
    assert len(mem0.requests) > 120
    assert len(bench.attempts()) == 101

    mem0.fault = lambda request: None
    assert bench.drain()
    assert mem0.texts() == questions([1])


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_holds_every_stream_and_even_a_flush(bench, mem0, as_date):
    wait = email.utils.formatdate(time.time() + 600, usegmt=True) if as_date else "600"
    mem0.fail(Reply(429, headers={"Retry-After": wait}))
    sync(bench, [1], "a")
    bench.sweep()
    sync(bench, [2], "b")
    bench.advance(400)
    assert not bench.client.flush(0)
    bench.sweep()
    assert len(mem0.requests) == 1

    bench.advance(201)
    assert bench.drain(rounds=3)
    assert sorted(mem0.texts()) == questions([1, 2])


def test_the_breaker_spares_a_provider_that_is_down(bench, mem0):
    mem0.fault = lambda request: 503
    for n in range(20):
        sync(bench, [n], f"session {n}")
    now = bench.now()
    bench.context.database.clock = lambda: now  # or a slow sweep would outlast the breaker's pause
    bench.sweep()
    assert len(mem0.requests) == 3

    now += 20
    bench.sweep()
    assert len(mem0.requests) == 4  # one probe

    bench.context.database.clock = bench.now
    mem0.fault = lambda request: None
    assert bench.drain()
    assert sorted(mem0.texts()) == sorted(questions(range(20)))


@pytest.mark.parametrize(("status", "setting"), [(401, "MEM0_API_KEY"), (404, "MEM0_HOST")])
def test_wrong_settings_hold_the_work_until_they_change(bench, mem0, status, setting):
    mem0.fault = lambda request: status
    sync(bench, [1, 2])
    assert not bench.drain(rounds=30)
    bench.advance(61)
    bench.sweep()
    problem = bench.client.status()["problems"][-1]["cause"]
    assert "held" in problem
    assert setting in problem
    assert bench.client.status()["dead"] == 0

    mem0.fault = lambda request: None
    assert bench.sweep() == []
    bench.home.use_mem0(mem0, api_key="mended")
    bench.sweep()
    assert mem0.texts() == questions([1, 2])


def test_a_rejected_event_is_a_dead_letter_and_its_stream_goes_on(bench, mem0):
    echo = Reply(422, {"detail": "cannot take: question 2"})
    mem0.fault = lambda request: echo if "question 2" in request.text else None
    sync(bench, [1, 2, 3])
    assert bench.drain()

    assert mem0.texts() == questions([1, 3])
    status = bench.client.status()
    assert (status["dead"], status["delivered"], status["healthy"]) == (1, 2, False)
    assert "422" in status["last_error"]
    assert "question" not in str(status)
    with bench.context.database.read() as tx:
        letter = job_search.inspect(tx, "default", 2)
    assert letter["payload"]["messages"][0]["text"] == "question 2"
    assert "cannot take" in letter["history"][0]["detail"]


def test_seven_turns_in_batches_of_five_arrive_once_each(make_bench, home, mem0):
    bench = make_bench(home.use_mem0(mem0).configure(batch_turns=5))
    sync(bench, range(7))
    bench.client.session("s").end(exchanges(range(7)))
    assert bench.drain()
    assert [len(body["messages"]) for body in mem0.adds] == [10, 4]
    assert mem0.texts() == questions(range(7))


def test_one_bad_event_does_not_take_its_batch_along(make_bench, home, mem0):
    bench = make_bench(home.use_mem0(mem0).configure(batch_turns=5))
    mem0.fault = lambda request: 422 if "question 2" in request.text else None
    sync(bench, range(7))
    assert bench.drain()
    assert mem0.texts() == questions([0, 1, 3, 4, 5, 6])
    assert bench.client.status()["dead"] == 1


def test_a_batch_in_doubt_takes_no_new_members(make_bench, home, mem0):
    bench = make_bench(home.use_mem0(mem0).configure(batch_turns=5))
    mem0.fail(LOSE_REPLY)
    sync(bench, [1, 2])
    bench.sweep()
    sync(bench, [3])
    assert bench.drain()
    assert mem0.texts() == questions([1, 2, 3])


@pytest.mark.parametrize("fault", [LOSE_REPLY, LOSE_REQUEST, 504])
def test_a_doubtful_write_settles_and_is_read_back_before_any_resend(bench, mem0, fault):
    mem0.fail(fault)
    sync(bench, [1, 2])
    bench.sweep()
    bench.advance(20)
    assert not bench.client.flush(0)
    assert bench.sweep() == []

    bench.advance(11)
    bench.sweep()
    assert mem0.requests[1].is_search
    assert mem0.texts() == questions([1, 2])
    assert bench.attempts() == ["unknown", "delivered", "delivered"]


def test_doubt_lasts_through_a_failed_read_back(bench, mem0):
    mem0.fail(LOSE_REPLY, 503, Reply(200, b"<html>"), when=lambda request: True)
    sync(bench, [1])
    assert bench.drain()
    assert mem0.texts() == questions([1])


def test_poison_dies_while_the_provider_takes_others(bench, mem0):
    mem0.fault = lambda request: 500 if "poison" in request.text else None
    bench.client.session("bad").sync_turn("poison", "x")
    bench.client.session("bad").sync_turn("behind it", "x")
    for n in range(8):
        sync(bench, [n], "good")
        bench.sweep()
        assert f"question {n}" in mem0.texts()
        bench.advance(20)
    assert bench.client.status()["dead"] == 1
    assert "behind it" in mem0.texts()


def test_poison_with_nothing_to_compare_waits_and_can_be_discarded(bench, mem0):
    mem0.fault = lambda request: 500 if "poison" in request.text else None
    bench.client.session("s").sync_turn("poison", "x")
    sync(bench, [1])
    assert not bench.drain(rounds=40)
    status = bench.client.status()
    assert (status["dead"], status["pending"]) == (0, 2)
    assert "memspool jobs discard 1" in status["problems"][-1]["cure"]

    bench.home.run("jobs", "discard", "1")
    assert bench.drain()
    assert mem0.texts() == questions([1])


def test_a_flaky_provider_makes_no_dead_letters(bench, mem0):
    """One event is unlucky eight times running, while others fail and then succeed."""
    unlucky, failed_once = [500] * 8, set()

    def fault(request):
        if "unlucky" in request.text:
            return unlucky.pop() if unlucky else None
        if request.is_add and request.text not in failed_once:
            failed_once.add(request.text)
            return 500
        return None

    mem0.fault = fault
    bench.client.session("a").sync_turn("unlucky", "x")
    sync(bench, range(12), "b")
    assert bench.drain()
    assert bench.client.status()["dead"] == 0
    assert len(mem0.texts()) == 13


def test_a_replace_waits_for_its_add_and_holds_up_no_other_user(bench, mem0):
    mem0.fail(503)
    bench.client.session("s1", "u1").mirror("add", "memory", "Port is 81")
    bench.client.session("s2", "u1").mirror("replace", "memory", "Port is 82", old_text="81")
    bench.client.session("s3", "u2").mirror("add", "memory", "Door is red")
    bench.sweep()
    assert mem0.texts() == ["Door is red"]
    assert bench.drain()
    assert mem0.texts("u1") == ["Port is 82"]


def test_a_retried_dead_letter_arrives_late(bench, mem0):
    mem0.fail(422)
    sync(bench, [1, 2])
    bench.client.session("s").end()
    assert bench.drain()
    with bench.context.database.write() as tx:
        job_actions.retry(tx, "default", 1)
    bench.advance(11)
    assert bench.drain()
    assert mem0.texts() == questions([2, 1])
    assert bench.home.kinds().count("session_end") == 2
    assert bench.client.status()["healthy"]


def test_a_dead_letter_never_undoes_a_later_write(bench, mem0):
    mem0.fail(422)
    session = bench.client.session("s")
    session.mirror("add", "memory", "Port is 81")
    session.mirror("replace", "memory", "Port is 82", old_text="81")
    assert bench.drain()
    with pytest.raises(InvalidInput, match="later write"), bench.context.database.write() as tx:
        job_actions.retry(tx, "default", 1)
    assert mem0.texts() == ["Port is 82"]


def test_pending_work_goes_to_the_provider_it_was_meant_for(bench, mem0):
    session = bench.client.session("s")
    session.mirror("add", "memory", "for mem0")
    bench.home.configure(provider="holographic")
    session.mirror("add", "memory", "for holographic")
    assert bench.drain()
    assert (mem0.texts(), bench.home.facts()) == (["for mem0"], ["for holographic"])


def test_turns_outlast_an_outage_of_the_model_while_notes_go_through(bench, mem0):
    down = Reply(502, {"code": "provider_unavailable"})
    mem0.fault = lambda request: down if request.is_add and request.body["infer"] else None
    sync(bench, [1])
    for n in range(20):
        bench.client.session("s").mirror("add", "memory", f"note {n}")
        bench.sweep()
        bench.advance(20)
    assert (len(mem0.texts()), bench.client.status()["dead"]) == (20, 0)


def test_a_rejected_batch_of_long_turns_repeats_none(make_bench, home, mem0):
    bench = make_bench(home.use_mem0(mem0).configure(batch_turns=5))
    mem0.fault = lambda request: 422 if "T3" in request.text else None
    for n in range(1, 6):
        bench.client.session("s").sync_turn(f"T{n}", "word " * 600)
    assert bench.drain()
    assert mem0.texts() == ["T1", "T2", "T4", "T5"]


def test_discarding_one_of_a_batch_in_doubt_repeats_no_other(make_bench, home, mem0):
    bench = make_bench(home.use_mem0(mem0).configure(batch_turns=5))
    mem0.fail(LOSE_REPLY)
    sync(bench, [1, 2, 3])
    bench.sweep()
    with bench.context.database.write() as tx:
        job_actions.discard(tx, "default", 1)
    assert bench.drain()
    assert mem0.texts() == questions([1, 2, 3])


def test_a_dead_letter_never_undoes_a_tools_later_write(bench, mem0):
    session = bench.client.session("s")
    session.mirror("add", "memory", "Port is 80")
    mem0.fail(None, 422)
    session.mirror("replace", "memory", "Port is 81", old_text="80")
    assert bench.drain()
    session.call_tool("mem0_update", {"memory_id": next(iter(mem0.memories)), "text": "Port is 82"})
    with pytest.raises(InvalidInput, match="later write"), bench.context.database.write() as tx:
        job_actions.retry(tx, "default", 2)


def test_a_tool_is_not_told_of_a_mended_error_while_the_probe_is_under_way(bench, mem0):
    session = bench.client.session("s")
    mem0.fail(401)
    session.mirror("add", "user", "Likes figs")
    bench.sweep()
    bench.advance(61)
    # The probe goes on until the tool's write is in the journal.
    mem0.fault = lambda request: until(lambda: "call_tool" in bench.home.kinds()) and None
    bench.serve()
    until(lambda: len(mem0.requests) == 2)
    assert session.call_tool("mem0_add", {"content": "Tea, no sugar"})["result"] == "Stored."
