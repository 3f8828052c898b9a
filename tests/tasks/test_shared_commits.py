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
from memspool.tasks.commits import SharedCommits
from support.waiting import until


@pytest.fixture
def database(home):
    with closing(open_journal(Profile.load(home.path), timeout=10)) as opened:
        yield opened


def note(name, then=lambda tx: None):
    def work(tx):
        tx.execute(PAUSES.insert(), profile=name)
        then(tx)
        return tx

    return work


def together(commits, *works):
    """Their futures. All of them are waiting by the time a transaction can begin."""
    with ThreadPoolExecutor(len(works)) as pool, commits._database.write():
        futures = []
        for work in works:
            futures.append(pool.submit(commits.run, work))
            until(lambda: len(commits._waiting) == len(futures))
    return futures


def noted(home):
    return sorted(name for (name,) in home.sql("SELECT profile FROM pauses"))


def test_those_who_wait_share_one_transaction(database, home):
    futures = together(SharedCommits(database, 60), *map(note, "abc"))
    assert len({future.result() for future in futures}) == 1
    assert noted(home) == ["a", "b", "c"]


def test_a_transaction_that_has_had_its_time_takes_no_more(database, home):
    futures = together(SharedCommits(database, 0), *map(note, "abc"))
    assert len({future.result() for future in futures}) == 3
    assert noted(home) == ["a", "b", "c"]


def lose_the_lease(tx):
    raise LeaseLost


@pytest.mark.parametrize(
    ("fault", "error"),
    [(lose_the_lease, LeaseLost), (note("b"), JournalError)],
    ids=["ours", "sql"],
)
def test_a_failure_undoes_its_own_work_alone(database, home, fault, error):
    before, failing, after = together(
        SharedCommits(database, 60), note("a"), note("b", fault), note("c")
    )
    assert isinstance(failing.exception(), error)
    assert before.result() is after.result()
    assert noted(home) == ["a", "c"]


def test_nobody_returns_before_the_commit(database, home):
    commits = SharedCommits(database)

    def write_and_look(name):
        commits.run(note(name))
        return name in noted(home)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(write_and_look, map(str, range(100))))


def test_all_who_wait_hear_that_the_journal_is_locked(database, home):
    commits, all_wait = SharedCommits(database), threading.Event()

    def refuse():
        all_wait.wait()
        del database.write
        raise JournalBusy("locked")

    database.write = refuse
    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(commits.run, note(name)) for name in "abc"]
        until(lambda: len(commits._waiting) == 3)
        all_wait.set()
    assert [type(future.exception()) for future in futures] == [JournalBusy] * 3
    commits.run(note("d"))
    assert noted(home) == ["d"]


@pytest.mark.parametrize(("status", "said"), [(503, "will be tried again"), (422, "dead letter")])
def test_a_failure_is_logged_once_though_its_record_is_made_twice(
    bench, mem0, monkeypatch, caplog, status, said
):
    def after_an_undone_try(work):
        with suppress(LeaseLost), bench.context.database.write() as tx:
            work(tx)
            raise LeaseLost  # another task's
        return run(work)

    run = bench.context.commits.run
    monkeypatch.setattr(bench.context.commits, "run", after_an_undone_try)
    mem0.fail(status)
    bench.client.session("s").sync_turn("question", "answer")
    bench.sweep()
    assert caplog.text.count(said) == 1
