"""Each write returns a receipt, which follows it to the provider."""

import pytest

from memspool import InvalidInput, Receipt


def test_every_write_goes_from_pending_to_delivered(bench):
    session, said = bench.client.session("s"), [{"role": "user", "content": "two"}]
    receipts = [
        session.sync_turn("one", "x"),
        session.mirror("add", "user", "Likes tea"),
        session.mirror("replace", "user", "Likes figs", "tea"),
        session.pre_compress(said),
        session.end(said),
    ]
    assert {(type(each), each.state, each.wait(0)) for each in receipts} == {
        (Receipt, "pending", False)
    }
    bench.serve()
    assert all(each.wait(30) for each in receipts)
    assert {bench.client.receipt(each.id).state for each in receipts} == {"delivered"}


def test_a_repeated_key_follows_the_first_write(bench, mem0):
    session = bench.client.session("s")
    session.sync_turn("one", "x", key="1")
    again = session.sync_turn("one", "x", key="1")
    bench.due()
    assert again.state == "pending"
    assert bench.drain()
    assert (again.state, mem0.texts()) == ("delivered", ["one"])


def test_a_wait_ends_at_once_for_what_will_never_arrive(bench, mem0):
    mem0.fail(422)
    refused = bench.client.session("s").sync_turn("one", "x")
    skipped = bench.client.session("t", platform="cron").sync_turn("two", "x")
    bench.sweep()
    assert [(each.state, each.wait(600)) for each in (refused, skipped)] == [
        ("dead", False),
        ("skipped", False),
    ]


def test_what_the_journal_does_not_have_is_unknown(offline):
    receipt = offline.session("s").sync_turn("one", "x")
    offline.forget(session="s")
    assert receipt.state == offline.receipt("no such id").state == "unknown"
    with pytest.raises(InvalidInput, match="timeout"):
        receipt.wait(-1)
