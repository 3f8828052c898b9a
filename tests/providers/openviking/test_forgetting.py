"""Forgetting a session whose memories the server has extracted and not yet embedded."""

import pytest

from support.erasing import forget
from support.openapi import check_traffic
from support.openviking_fake import error, ok
from support.waiting import until


@pytest.fixture(autouse=True)
def extracted(bench, session, viking):
    viking.embeds_at_once = False
    session.sync_turn("Snails move slowly", "They do")
    session.end()
    assert bench.drain()


def test_the_delete_waits_for_the_embedder(bench, viking):
    forget(bench.client, session="s")
    bench.serve()
    until(lambda: viking.sent_to("/observer/queue") or not viking.memories())
    viking.embed()
    assert bench.client.flush(30)
    found = bench.client.session("next").call_tool("viking_search", {"query": "snails"})
    assert (found["results"], viking.memories()) == ([], [])
    check_traffic("openviking", viking)


def test_a_busy_embedder_does_not_delay_the_delete_of_an_old_session(bench, viking):
    for task in viking.tasks.values():
        task["updated_at"] -= 2 * 3600
    forget(bench.client, session="s")
    assert bench.drain()
    assert viking.memories() == []


@pytest.mark.parametrize(
    "answer",
    [
        ok({"name": "queue", "status": "| Queue | Pending |"}),
        error(404, "NOT_FOUND", "Not Found"),
        error(403, "PERMISSION_DENIED"),
    ],
)
def test_a_server_that_does_not_show_its_queues_still_deletes(bench, viking, answer):
    viking.fault = lambda request: answer if request.route == "/observer/queue" else None
    forget(bench.client, session="s")
    assert bench.drain()
    assert viking.memories() == []
