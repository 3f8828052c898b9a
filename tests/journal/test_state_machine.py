"""The journal beside a model made of lists, under any order of writes, leases, faults and time."""

import uuid
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from itertools import takewhile

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from memspool.config.profile import Profile
from memspool.events import Message, Origin, Turn
from memspool.journal import open_journal
from memspool.journal.queue import batches, jobs, streams
from memspool.journal.queue.batches import Attempt
from memspool.journal.queue.streams import LeaseLost
from memspool.journal.records.events import Appender

LEASE = 15
BACK_OFF = 10
NAMES = st.sampled_from("ab")


@dataclass
class Stream:
    pending: list = field(default_factory=list)
    """The jobs' ids, in the order in which they must be sent."""
    tried: list = field(default_factory=list)
    """The batch at the head, once it has been begun."""
    in_flight: bool = False
    holder: object = None
    leased_until: float = 0
    not_before: float = 0


class Journal(RuleBasedStateMachine):
    def __init__(self, database):
        super().__init__()
        self.database = database
        self.profile = uuid.uuid4().hex
        self.now = 1000.0
        database.clock = lambda: self.now
        self.streams = {}
        self.ids = {}
        self.finished = {}
        self.retried = set()
        self.workers = []
        """Each with a lease and a batch. Any may have been overtaken."""

    def write(self):
        return self.database.write(durable=False)

    def is_due(self, stream):
        return bool(stream.pending) and max(stream.leased_until, stream.not_before) <= self.now

    def append(self, tx, name):
        turn = Turn((Message("user", "Hello"),))
        return Appender(tx, self.profile, "mem0").append(Origin(session_id=name), turn).delivery_id

    @rule(name=NAMES, count=st.integers(1, 3))
    def an_agent_writes(self, name, count):
        with self.write() as tx:
            written = [self.append(tx, name) for _ in range(count)]
            sql = "SELECT stream_id FROM deliveries WHERE id = :id"
            self.ids[name] = tx.value(sql, id=written[0])
        self.streams.setdefault(self.ids[name], Stream()).pending += written

    @rule(name=NAMES)
    def an_agent_dies_before_its_commit(self, name):
        with pytest.raises(SystemExit), self.write() as tx:  # noqa: PT012
            self.append(tx, name)
            raise SystemExit

    @precondition(lambda self: self.streams)
    @rule(data=st.data(), most=st.integers(1, 3))
    def a_worker_is_rung(self, data, most):
        stream_id = self.ids[data.draw(st.sampled_from(sorted(self.ids)))]
        stream = self.streams[stream_id]
        with self.write() as tx:
            lease = streams.acquire(tx, stream_id, self.profile, LEASE)
            assert bool(lease) == self.is_due(stream)
            if not lease:
                return
            batch = batches.head(tx, lease, most, 10**6)
            batches.begin(tx, batch)
        fresh = list(takewhile(lambda job: job not in self.retried, stream.pending[:most]))
        assert [job.id for job in batch] == (stream.tried or fresh or stream.pending[:1])
        assert batch[0].in_flight == stream.in_flight
        stream.tried, stream.in_flight = [job.id for job in batch], True
        stream.holder, stream.leased_until = lease, self.now + LEASE
        self.workers.append((lease, batch))

    def some_worker(self, data):
        lease, batch = self.workers[data.draw(st.integers(0, len(self.workers) - 1))]
        return lease, batch, self.streams[lease.stream_id]

    @precondition(lambda self: self.workers)
    @rule(data=st.data())
    def a_worker_renews(self, data):
        lease, _, stream = self.some_worker(data)
        with self.write() as tx:
            assert streams.renew(tx, lease, LEASE) == (stream.holder is lease)
        if stream.holder is lease:
            stream.leased_until = self.now + LEASE

    @precondition(lambda self: self.workers)
    @rule(data=st.data())
    def a_worker_leaves_in_mid_call(self, data):
        lease, _, stream = self.some_worker(data)
        with self.write() as tx:
            streams.abandon(tx, lease)
        if stream.holder is lease:
            stream.holder, stream.leased_until = None, 0

    @precondition(lambda self: self.workers)
    @rule(data=st.data(), outcome=st.sampled_from(["delivered", "failed", "dead"]))
    def a_worker_settles(self, data, outcome):
        lease, batch, stream = self.some_worker(data)
        self.workers.remove((lease, batch))
        if stream.holder is not lease:
            with pytest.raises(LeaseLost), self.write() as tx:
                streams.fence(tx, lease, LEASE)
            return
        stream.holder, stream.leased_until, stream.in_flight = None, 0, False
        with self.write() as tx:
            streams.fence(tx, lease, LEASE)
            if outcome == "delivered":
                batches.complete(tx, lease, batch, None, None)
            else:
                batches.fail(tx, batch, Attempt(outcome, "no"), in_doubt=False, strikes=0)
            if outcome == "failed":
                streams.postpone(tx, lease, BACK_OFF, at_least=0, retries=1, task_id=None)
                stream.not_before = self.now + BACK_OFF
                return
            for job in batch if outcome == "dead" else ():
                batches.break_up(tx, [job])
                batches.dead_letter(tx, job, "no")
            more = streams.release(tx, lease.stream_id, lease.provider)
        self.finished |= dict.fromkeys(stream.tried, outcome)
        stream.pending, stream.tried = stream.pending[len(batch) :], []
        assert bool(more) == bool(stream.pending)

    @precondition(lambda self: "dead" in self.finished.values())
    @rule(retry=st.booleans())
    def an_operator_sees_to_a_dead_letter(self, retry):
        job = next(job for job, state in self.finished.items() if state == "dead")
        with self.write() as tx:
            (jobs.retry if retry else jobs.discard)(tx, self.profile, job)
            stream_id = tx.value("SELECT stream_id FROM deliveries WHERE id = :id", id=job)
        self.finished[job] = "discarded"
        if retry:
            del self.finished[job]
            self.retried.add(job)
            self.streams[stream_id].pending.append(job)

    @rule()
    def someone_flushes(self):
        with self.write() as tx:
            streams.retry_now(tx, self.profile)
        for stream in self.streams.values():
            stream.not_before = 0

    @rule(seconds=st.sampled_from([5, BACK_OFF, LEASE]))
    def time_passes(self, seconds):
        self.now += seconds

    @invariant()
    def no_job_is_lost_and_a_sweeper_finds_just_what_is_due(self):
        with self.database.read() as tx:
            due = {stream.id for stream in streams.due(tx, self.profile, 100)}
            counts, busy = jobs.counts(tx, self.profile), jobs.any_pending(tx, self.profile)
        pending = sum(len(stream.pending) for stream in self.streams.values())
        assert due == {each for each, stream in self.streams.items() if self.is_due(stream)}
        assert Counter(counts) == Counter(self.finished.values(), pending=pending)
        assert busy == bool(pending)

    @invariant()
    def each_stream_has_the_right_job_next(self):
        with self.database.read() as tx:
            for stream_id, stream in self.streams.items():
                lease = streams.Lease(stream_id, 0, self.profile, "mem0", background=False)
                assert [job.id for job in batches.head(tx, lease, 1, 0)][:1] == stream.pending[
                    :1
                ]


def test_the_journal_agrees_with_its_model(home):
    with closing(open_journal(Profile.load(home.path))) as database:
        effort = settings(max_examples=40, stateful_step_count=60)
        run_state_machine_as_test(lambda: Journal(database), settings=effort)
