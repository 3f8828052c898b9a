"""A short campaign, and proof that its checker can fail."""

import pytest

from campaign.checker import Call, Record, check
from campaign.conductor import Plan, run
from campaign.faults import KINDS, POOLER_FAULTS

DATABASES = ("sqlite", "postgresql")


@pytest.fixture
def campaign(with_redis, tmp_path):
    return lambda **plan: run(Plan(seed=1, **plan), tmp_path)


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize("journal", DATABASES)
def test_nothing_is_lost_doubled_or_reordered(campaign, journal):
    result = campaign(journal=journal, events=2000, faults=len(KINDS[journal]))
    assert result.passed, result
    assert set(result.accepted) >= {"turn", "checkpoint", "end", "mirror"}


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_the_same_holds_through_a_pooler_and_a_failover(campaign):
    kinds = (*POOLER_FAULTS, "promote-postgres-standby", "lost-replies")
    result = campaign(journal="pgbouncer", events=300, faults=len(kinds), kinds=kinds)
    assert result.passed, result
    assert result.faults["promote-postgres-standby"]


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    ("without", "fault"), [("fencing", "freeze-until-overtaken"), ("read-back", "lost-replies")]
)
@pytest.mark.parametrize("journal", DATABASES)
def test_the_checker_fails_with_a_safeguard_off(campaign, journal, without, fault):
    only = {"kinds": (fault,), "guarantees": ("read-back",), "until_doubled": True}
    result = campaign(journal=journal, events=300, faults=20, without=without, **only)
    assert result.verdicts["read-back"].doubled


def judged(stored, *, last_accepted=True, reads_back=False):
    """The agent said a, b, a compression and c. `stored` has a word or a kind for each record."""
    told = [("turn", ["a"]), ("turn", ["b"]), ("checkpoint", [])]
    calls = [*(Call("s", *each, True) for each in told), Call("s", "turn", ["c"], last_accepted)]
    records = []
    for entry in stored:
        name, *rest = (entry,) if isinstance(entry, str) else entry
        is_word = len(name) == 1
        records.append(Record("s", "turn" if is_word else name, [name] * is_word, name, *rest))
    return check(calls, records, reads_back=reads_back).faults


@pytest.mark.parametrize(
    ("stored", "faults"),
    [
        ("a b checkpoint c end", []),
        ("a end b checkpoint end c end", []),
        ("b checkpoint c end", ["lost"]),
        ("a b c end", ["lost"]),
        ("", ["lost"]),
        ("a a b checkpoint c end", ["doubled"]),
        ("a b checkpoint c end end", ["doubled"]),
        ("b checkpoint a c end", ["out_of_order"]),
        ("a checkpoint b c end", ["lost", "never_written"]),
        ("a b checkpoint end c", ["never_ended"]),
        ("a b checkpoint c z end", ["never_written"]),
    ],
)
def test_each_fault_is_named(stored, faults):
    assert list(judged(stored.split())) == faults


def test_a_call_that_never_returned_may_be_stored_or_not():
    assert not judged(["a", "b", "checkpoint", "end"], last_accepted=False)
    assert not judged(["a", "b", "checkpoint", "c", "end"], last_accepted=False)


def test_read_back_excuses_one_late_request_of_an_overtaken_worker_and_no_more():
    whole = [(name, 2) for name in ("a", "b", "checkpoint", "c", "end")]
    assert not judged([*whole, ("a", 1)], reads_back=True)
    assert not judged([("a", 1), ("a", 2, 0), *whole[1:]], reads_back=True)
    assert judged([*whole, ("a", 1)]) != {}
    assert "doubled" in judged([*whole, ("a", 1), ("b", 1)], reads_back=True)
    assert "doubled" in judged([("a", 1), *whole], reads_back=True)
    assert "doubled" in judged([("a", 1), ("a", 2, 1), *whole[1:]], reads_back=True)
