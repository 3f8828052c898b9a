"""Ends, commits and polling, with a provider that records its calls."""

import pytest

from memspool.providers.contract import Adapter, Guarantee, Provider
from memspool.providers.outcomes import Receipt, Unfinished
from support.chat import exchanges


class Recorder(Provider, Adapter):
    name = "holographic"
    guarantee = Guarantee.IDEMPOTENT

    def __init__(self):
        self.calls = []

    def connect(self):
        return self

    def sync_turns(self, jobs):
        self.calls += [job.payload.dialogue[0].text for job in jobs]
        return Receipt()

    def pre_compress(self, job):
        self.calls.append(f"compress {len(job.history())}")
        return Receipt()

    def session_end(self, job):
        self.calls.append(f"commit {len(job.history())}")
        return Receipt()

    def close(self):
        pass

    mirror = write_tool = read_tool = recall = None


@pytest.fixture
def recorder(monkeypatch):
    recorder = Recorder()
    monkeypatch.setattr("memspool.tasks.context.load_provider", lambda *_: recorder)
    return recorder


@pytest.fixture
def bench(make_bench, home, recorder):
    return make_bench(home.configure(commit_turns=20, session_idle_seconds=1800))


def test_an_abandoned_session_is_committed_once_when_idle(bench, recorder):
    session = bench.client.session("s")
    session.sync_turn("one", "x")
    bench.advance(1000)
    session.sync_turn("two", "x")
    bench.advance(1000)
    bench.drain()
    assert recorder.calls == ["one", "two"]
    for _ in range(2):
        bench.advance(2000)
        bench.drain()
    assert recorder.calls == ["one", "two", "commit 2"]


def test_a_long_session_is_committed_at_intervals(bench, recorder):
    for n in range(1, 46):
        bench.client.session("s").sync_turn(str(n), "x")
    bench.drain()
    numbers = [str(n) for n in range(1, 46)]
    assert recorder.calls == [
        *numbers[:20],
        "commit 20",
        *numbers[20:40],
        "commit 20",
        *numbers[40:],
    ]


@pytest.mark.parametrize("by_flush", [False, True])
def test_a_turn_after_the_end_earns_another_soon(bench, recorder, by_flush):
    session = bench.client.session("s")
    session.sync_turn("one", "x")
    session.end()
    session.end()
    session.sync_turn("two", "x")
    bench.client.flush(0) if by_flush else bench.advance(11)
    bench.drain()
    assert recorder.calls == ["one", "commit 1", "two", "commit 1"]


def test_an_end_that_overtakes_the_last_turn_still_follows_it(bench, recorder):
    session = bench.client.session("s")
    session.sync_turn("question 1", "answer 1")
    session.end(exchanges([1, 2]))
    session.sync_turn("question 2", "answer 2")
    bench.advance(4000)
    bench.drain()
    assert recorder.calls == ["question 1", "question 2", "commit 2"]


def test_a_compression_follows_the_turns_it_covers(bench, recorder):
    session = bench.client.session("s")
    session.sync_turn("question 1", "answer 1")
    session.pre_compress(exchanges([1, 2]))
    session.pre_compress(exchanges([1, 2]))
    session.pre_compress(exchanges([2, 3]))
    session.end()
    bench.drain()
    expected = ["question 1", "question 2", "compress 2", "question 3", "compress 1", "commit 3"]
    assert recorder.calls == expected


def test_recent_turns_go_to_one_end_or_compression_with_their_authors(bench, recorder):
    seen = []

    def note(job):
        seen.append([(turn.messages[0].text, turn.messages[0].name) for turn in job.recent()])
        return Receipt()

    recorder.pre_compress = recorder.session_end = note
    session = bench.client.session("s")
    session.sync_turn("one", "x", author="u1")
    session.pre_compress([])
    session.sync_turn("two", "x")
    session.end()
    session.pre_compress([])
    bench.drain()
    assert seen == [[("one", "u1")], [("two", None)], []]


def test_an_unfinished_write_holds_its_stream_but_spends_no_attempt(bench, recorder):
    def session_end(job):
        polls = job.steps.get("polls") or 0
        job.steps.record("polls", polls + 1)
        recorder.calls.append(f"poll {polls}")
        if polls < 2:
            raise Unfinished(poll_after=5)
        return Receipt()

    recorder.session_end = session_end
    session = bench.client.session("s")
    session.sync_turn("one", "x")
    session.end()
    session.sync_turn("two", "x")
    for _ in range(4):
        bench.sweep()
    assert recorder.calls == ["one", "poll 0"]
    assert bench.client.status()["last_error"] is None
    assert not bench.context.leases

    assert bench.drain()
    assert recorder.calls[:5] == ["one", "poll 0", "poll 1", "poll 2", "two"]
    assert set(bench.attempts()) == {"delivered"}


def test_an_adapters_own_bug_is_on_record_without_the_text(bench, recorder, caplog):
    recorder.sync_turns = lambda jobs: {}[jobs[0].payload.dialogue[0].text]
    bench.client.session("s").sync_turn("my private words", "x")
    [report] = bench.sweep()
    assert "KeyError" in report.error
    assert "private" not in report.error + caplog.text
    assert bench.client.status()["pending"] == 1
