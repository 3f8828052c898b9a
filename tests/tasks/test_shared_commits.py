"""Tasks that settle at the same moment share a transaction, and nothing else."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from memspool.config.profile import Profile
from memspool.errors import JournalBusy, JournalError
from memspool.journal import open_journal
from memspool.journal.queue.streams import LeaseLost
from memspool.journal.schema import PAUSES
from memspool.tasks import steps
from memspool.tasks.commits import SharedCommits
from support.waiting import until


@pytest.fixture
def database(home):
    with closing(open_journal(Profile.load(home.path), timeout=10)) as opened:
        yield opened


def noting(database, transactions):
    """A transaction that stores each item, and fails on "ours" or on one that is there already."""

    def transaction(names):
        with database.write() as tx:
            transactions.append(names)
            for name in names:
                tx.execute(PAUSES.insert(), profile=name)
            if "ours" in names:
                raise LeaseLost
        return [name.upper() for name in names]

    return transaction


def together(commits, transaction, *names):
    """Their futures. All of them wait behind one that is in the middle of its transaction."""
    go_on = threading.Event()
    with ThreadPoolExecutor(len(names) + 1) as pool:
        pool.submit(commits.run, lambda items: [go_on.wait()], None)
        until(lambda: commits._committing)
        futures = []
        for name in names:
            futures.append(pool.submit(commits.run, transaction, name))
            until(lambda: len(commits._waiting) == len(futures))
        go_on.set()
    return futures


def noted(home):
    return sorted(name for (name,) in home.sql("SELECT profile FROM pauses"))


def test_those_who_wait_share_one_transaction(database, home):
    transactions = []
    futures = together(SharedCommits(), noting(database, transactions), *"abc")
    assert [future.result() for future in futures] == ["A", "B", "C"]
    assert transactions == [noted(home)] == [["a", "b", "c"]]


@pytest.mark.parametrize(("fault", "error"), [("ours", LeaseLost), ("a", JournalError)])
def test_a_failure_undoes_its_own_work_alone(database, home, fault, error):
    before, failing, after = together(SharedCommits(), noting(database, []), "a", fault, "c")
    assert isinstance(failing.exception(), error)
    assert (before.result(), after.result(), noted(home)) == ("A", "C", ["a", "c"])


def test_nobody_returns_before_the_commit(database, home):
    commits, transaction = SharedCommits(), noting(database, [])

    def write_and_look(name):
        commits.run(transaction, name)
        return name in noted(home)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(write_and_look, map(str, range(100))))


def test_all_who_wait_hear_that_the_journal_is_locked(database, home):
    commits, tries = SharedCommits(), []

    def refuse(names):
        tries.append(names)
        raise JournalBusy("locked")

    futures = together(commits, refuse, *"abc")
    assert ([type(future.exception()) for future in futures], len(tries)) == ([JournalBusy] * 3, 1)
    commits.run(noting(database, []), "d")
    assert noted(home) == ["d"]


@pytest.mark.parametrize(("status", "said"), [(503, "will be tried again"), (422, "dead letter")])
def test_a_failure_is_logged_once_though_its_record_is_made_twice(
    bench, mem0, monkeypatch, caplog, status, said
):
    def after_an_undone_try(context, requests):
        with monkeypatch.context() as patched, suppress(LeaseLost):
            patched.setattr(steps._Stepper, "lease_streams", fail)  # as another task's step might
            take(context, requests)
        return take(context, requests)

    def fail(*_):
        raise LeaseLost

    take = steps.take
    monkeypatch.setattr(steps, "take", after_an_undone_try)
    mem0.fail(status)
    bench.client.session("s").sync_turn("question", "answer")
    bench.sweep()
    assert caplog.text.count(said) == 1
