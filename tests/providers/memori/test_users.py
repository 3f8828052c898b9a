"""Keeping users apart, where the contract's case does not reach."""

import json

import pytest

READS = ("memori_recall", "memori_recall_summary", "memori_compaction")


@pytest.fixture
def bench(use):
    """The owner and u1 have each had a turn in a session named s."""
    bench = use()
    bench.home.configure(recall_history=False)
    bench.client.session("s").sync_turn("The shed key is blue", "Noted")
    bench.client.session("s", "u1").sync_turn("The locker key is red", "Noted")
    assert bench.drain()
    return bench.serve()


@pytest.mark.parametrize("scope", [{}, {"projectId": "hermes", "sessionId": "s"}])
@pytest.mark.parametrize("tool", READS)
def test_a_named_user_reads_their_own_memories_and_the_shared_ones(bench, tool, scope):
    for user, private in (("u1", True), ("u2", False), (None, False)):
        found = json.dumps(
            bench.client.session("t", user).call_tool(tool, {"query": "key", **scope})
        )
        assert ("shed" in found, "locker" in found) == (True, private)


def test_recall_reads_both_with_one_request_each(bench, fake):
    session = bench.client.session("t", "u1")
    for message in ("Which key?", "And the other key?"):
        recalled = session.prefetch(message)
        assert ("shed" in recalled, "locker" in recalled) == (True, True)
    assert len(fake.recalls()) == 2


def test_private_turns_share_no_name_with_the_shared_store(bench, fake):
    bench.client.session("s", "U1" * 100).sync_turn("Hello", "Hi")
    assert bench.client.flush()
    names = [(t["attribution"]["entity"], t["project"], t["session"]) for t in fake.turns]
    assert ({"id": "ann"}, {"id": "hermes"}, {"id": "s"}) in names
    assert [len({each["id"] for each in kind}) for kind in zip(*names, strict=True)] == [3, 3, 3]


@pytest.mark.parametrize("user", ["u2", None])
def test_anothers_project_or_session_is_unknown_in_any_spelling(bench, fake, user):
    [turn] = (turn for turn in fake.turns if turn["project"]["id"] != "hermes")
    call, before = bench.client.session("t", user).call_tool, len(fake.requests)
    for name, kind in (("projectId", "project"), ("sessionId", "session")):
        for spelling in (str, str.upper):
            answer = call("memori_recall_summary", {name: spelling(turn[kind]["id"])})
            assert answer == {"error": "Memori knows no such project or session."}
    assert len(fake.requests) == before
