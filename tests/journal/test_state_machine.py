"""The journal beside a model made of lists, under any order of writes, leases, faults and time."""

import uuid
from collections import Counter
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from itertools import product, takewhile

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
from sqlalchemy import bindparam, select

from memspool import InvalidInput
from memspool.config.profile import Profile
from memspool.events import Message, Origin, Turn
from memspool.history.forget.eraser import delete_events
from memspool.journal import open_journal
from memspool.journal.queue import backlog, batches, jobs, streams
from memspool.journal.queue.jobs import Attempt, Lease
from memspool.journal.queue.streams import LeaseLost
from memspool.journal.records import job_actions, undo
from memspool.journal.records.events import Appender
from memspool.journal.schema import EVENTS, JOBS, STREAMS
from support.queue import first_pending, next_batch

LEASE = 15
BACK_OFF = 10
NAMES = st.sampled_from("ab")
PICK = st.integers(0, 59)
STATES = ("pending", "delivered", "dead", "discarded")
OUTCOMES = ("delivered", "failed", "snoozed", "held", "dead")
EXPORTED = {"finished_at": 1.0, "batch": None, "ref": None, "result": None}
TURN = Turn((Message("user", "Hello"),))
STORED = (
    select(JOBS.c.id, JOBS.c.state, JOBS.c.in_flight)
    .join(STREAMS)
    .where(STREAMS.c.profile == bindparam("profile"))
    .order_by(JOBS.c.id)
)

EDGES = {
    (None, "write", "pending"),
    *((None, "restore", state) for state in STATES),
    *(("pending", outcome, "pending") for outcome in ("failed", "snoozed", "held", "broken up")),
    ("pending", "delivered", "delivered"),
    ("pending", "dead", "dead"),
    ("dead", "retry", "pending"),
    ("delivered", "resend", "pending"),
    *((s, a, "discarded") for s in ("pending", "dead") for a in ("discard", "undo", "copy")),
    *((state, "adopt", "delivered") for state in ("pending", "dead")),
    *((state, "forget", None) for state in STATES),
}


@dataclass(eq=False)
class Stream:
    id: int
    name: str
    pending: list = field(default_factory=list)
    """The jobs, in the order in which they must be sent."""
    has_due_time: bool = False
    holder: Lease | None = None
    leased_until: float = 0
    not_before: float = 0

    def release(self):
        self.holder, self.leased_until, self.not_before = None, 0, 0
        self.has_due_time = bool(self.pending)

    def next_batch(self, most):
        if self.pending and (key := self.pending[0].batch):
            return [job for job in self.pending if job.batch == key]
        return list(takewhile(lambda job: not job.batch, self.pending[:most]))


@dataclass(eq=False)
class Job:
    id: int
    event_id: int
    stream: Stream
    state: str | None = None
    batch: str | None = None
    in_flight: bool = False


class Journal(RuleBasedStateMachine):
    def __init__(self, database, taken):
        super().__init__()
        self.database = database
        self.taken = taken
        self.profile = uuid.uuid4().hex
        self.now = 1000.0
        database.clock = lambda: self.now
        self.streams = {}
        self.jobs = []
        self.workers = []
        """Each with a lease, a stream and a batch. Any may have been overtaken."""

    def write(self):
        return self.database.write(durable=False)

    def move(self, job, action, state):
        self.taken.add((job.state, action, state))
        if job.state == "pending" and state != "pending":
            job.stream.pending.remove(job)
        elif job.state != "pending" and state == "pending":
            job.stream.pending.append(job)
            job.stream.has_due_time = True
        job.state = state

    def is_leased(self, stream):
        return stream.leased_until > self.now

    def is_due(self, stream):
        return stream.has_due_time and max(stream.leased_until, stream.not_before) <= self.now

    def may_be_finished_by_hand(self, job):
        being_sent = job.in_flight and self.is_leased(job.stream)
        return job.state in ("pending", "dead") and not being_sent

    def finish_by_hand(self, job, action, state):
        was_first = job.stream.pending[:1] == [job]
        self.move(job, action, state)
        if was_first and not self.is_leased(job.stream):
            job.stream.release()

    def some_job(self, state, pick):
        """One in that state if there is any, so that no state is starved of actions."""
        among = [job for job in self.jobs if job.state == state] or self.jobs
        return among[pick % len(among)]

    def add(self, tx, name, event_id, job_id):
        stream_id = tx.execute(select(JOBS.c.stream_id).filter_by(id=job_id)).scalar_one()
        stream = self.streams.setdefault(name, Stream(stream_id, f"session:{name}"))
        self.jobs.append(Job(job_id, event_id, stream))
        return self.jobs[-1]

    def append(self, tx, name, **options):
        return Appender(tx, self.profile, "mem0", **options).append(Origin(session_id=name), TURN)

    @rule(name=NAMES, count=st.integers(1, 3))
    def an_agent_writes(self, name, count):
        with self.write() as tx:
            for _ in range(count):
                written = self.append(tx, name)
                self.move(
                    self.add(tx, name, written.event_id, written.delivery_id), "write", "pending"
                )

    @rule(name=NAMES)
    def an_agent_dies_before_its_commit(self, name):
        with pytest.raises(SystemExit), self.write() as tx:  # noqa: PT012
            self.append(tx, name)
            raise SystemExit

    @rule(name=NAMES, state=st.sampled_from(STATES))
    def an_export_brings_a_job(self, name, state):
        with self.write() as tx:
            event_id = self.append(tx, name, sends=False).event_id
            stream = tx, self.profile, "mem0", f"session:{name}"
            if state == "pending":
                stream_id, position, _ = streams.extend(*stream, TURN.kind)
            else:
                stream_id, position, *_ = streams.next_position(*stream)
            job_id = jobs.enqueue(tx, event_id, stream_id, position, state=state)
            self.move(self.add(tx, name, event_id, job_id), "restore", state)

    @precondition(lambda self: self.streams)
    @rule(pick=PICK, most=st.integers(1, 3))
    def a_worker_is_notified(self, pick, most):
        stream = list(self.streams.values())[pick % len(self.streams)]
        with self.write() as tx:
            lease = streams.acquire(tx, stream.id, self.profile, LEASE)
            assert bool(lease) == self.is_due(stream)
            if not lease:
                return
            batch, expected = next_batch(tx, lease, most), stream.next_batch(most)
            assert [(job.id, job.in_flight) for job in batch] == [
                (job.id, job.in_flight) for job in expected
            ]
            if not batch:
                streams.release(tx, stream.id, "mem0")
                stream.release()
                return
            jobs.begin(tx, lease, batches.ids(batch), batch[0].batch_key)
        for job in expected:
            job.batch, job.in_flight = batch[0].batch_key, True
        stream.holder, stream.leased_until = lease, self.now + LEASE
        self.workers.append((lease, stream, expected))

    @precondition(lambda self: self.workers)
    @rule(pick=PICK)
    def a_worker_renews_and_saves_its_progress(self, pick):
        lease, stream, batch = self.workers[pick % len(self.workers)]
        holds = stream.holder is lease
        with self.write() as tx:
            assert streams.renew(tx, lease, LEASE) == holds
            saved = jobs.record_steps(tx, lease, batch[0].id, {"part": 1})
            assert saved == (holds and batch[0].state == "pending")
            if saved:  # so that the model need not know which batches `undo` keeps whole
                tx.execute(JOBS.update().filter_by(id=batch[0].id).values(steps=None))
        if holds:
            stream.leased_until = self.now + LEASE

    @precondition(lambda self: self.workers)
    @rule(pick=PICK)
    def a_worker_leaves_in_mid_call(self, pick):
        lease, stream, _ = self.workers[pick % len(self.workers)]
        with self.write() as tx:
            streams.abandon(tx, lease)
        if stream.holder is lease:
            stream.holder, stream.leased_until = None, 0

    @precondition(lambda self: self.workers)
    @rule(pick=PICK, outcome=st.sampled_from(OUTCOMES))
    def a_worker_settles(self, pick, outcome):
        """It does so even if it has lost its lease, when the guards alone must stop it."""
        lease, stream, batch = self.workers.pop(pick % len(self.workers))
        ids, holds = [job.id for job in batch], stream.holder is lease
        if outcome == "dead" and len(batch) > 1:
            outcome = "broken up"
        changed = [job for job in batch if holds and job.state == "pending"]
        with self.write() as tx:
            with nullcontext() if holds else pytest.raises(LeaseLost):
                streams.fence(tx, lease, LEASE)
            if outcome == "delivered":
                head = batches.heads(tx, self.profile, [lease], ids).get(lease)
                assert (head.unsettled if head else 0) == len(changed)
                jobs.complete(tx, lease, ids, None, None)
            elif outcome == "snoozed":
                jobs.snooze(tx, lease, ids, None)
            elif outcome == "held":
                jobs.hold(tx, lease, ids[0], Attempt("crashed", "no"))
                jobs.snooze(tx, lease, ids, None)
            else:
                jobs.fail(tx, lease, ids, Attempt(outcome, "no"), in_doubt=False, strikes=0)
            if outcome == "broken up":
                jobs.break_up(tx, lease, ids)
            elif outcome == "dead":
                assert jobs.dead_letter(tx, lease, ids[0], "no") == bool(changed)
            for job in changed:
                job.in_flight = False
                self.move(job, outcome, outcome if outcome in STATES else "pending")
                if outcome == "broken up":
                    job.batch = self.uid(tx, job)
            if holds and outcome in ("failed", "snoozed", "held"):
                streams.postpone(tx, lease, BACK_OFF, at_least=0, retries=1, task_id=None)
                stream.holder, stream.leased_until = None, 0
                stream.not_before = self.now + BACK_OFF
            elif holds:
                assert bool(streams.release(tx, stream.id, "mem0")) == bool(stream.pending)
                stream.release()

    def uid(self, tx, job):
        return tx.execute(select(EVENTS.c.uid).filter_by(id=job.event_id)).scalar_one()

    @precondition(lambda self: self.workers and self.jobs)
    @rule(pick=PICK, state=st.sampled_from(STATES))
    def an_erasure_has_a_job_sent_again(self, pick, state):
        lease, stream, _ = self.workers[pick % len(self.workers)]
        job, key = self.some_job(state, pick), uuid.uuid4().hex
        allowed = job.state == "delivered" and job.stream is stream and stream.holder is lease
        with self.write() as tx:
            _, position, *_ = streams.next_position(tx, self.profile, "mem0", stream.name)
            assert jobs.resend(tx, lease, job.id, position, key) == allowed
        if allowed:
            job.batch = key
            self.move(job, "resend", "pending")

    @precondition(lambda self: self.jobs)
    @rule(pick=PICK, state=st.sampled_from(STATES))
    def an_operator_retries(self, pick, state):
        job = self.some_job(state, pick)
        if job.state == "dead":
            with self.write() as tx:
                job_actions.retry(tx, self.profile, job.id)
            self.move(job, "retry", "pending")
            return
        with self.write() as tx:
            assert not jobs.retry(tx, job.id, 10**6)
            with pytest.raises(InvalidInput):
                job_actions.retry(tx, self.profile, job.id)

    @precondition(lambda self: self.jobs)
    @rule(pick=PICK, state=st.sampled_from(STATES))
    def an_operator_discards(self, pick, state):
        job = self.some_job(state, pick)
        allowed = self.may_be_finished_by_hand(job)
        with self.write() as tx:
            with nullcontext() if allowed else pytest.raises(InvalidInput):
                job_actions.discard(tx, self.profile, job.id)
            assert not jobs.discard(tx, job.id)
        if allowed:
            self.finish_by_hand(job, "discard", "discarded")

    @precondition(lambda self: self.jobs)
    @rule(pick=PICK, state=st.sampled_from(STATES))
    def an_export_shows_that_a_job_was_delivered(self, pick, state):
        job = self.some_job(state, pick)
        with self.write() as tx:
            job_actions.adopt_delivery(tx, self.profile, job.id, EXPORTED)
        if self.may_be_finished_by_hand(job):
            self.finish_by_hand(job, "adopt", "delivered")

    @precondition(lambda self: self.jobs)
    @rule(pick=PICK, state=st.sampled_from(STATES))
    def a_user_undoes_a_turn(self, pick, state):
        job = self.some_job(state, pick)
        with self.write() as tx:
            exchange = undo.Exchange([job.event_id], "Hello", self.now, undone=False)
            undo.take_back(tx, self.profile, exchange, "undone")
        if job.state in ("pending", "dead") and not job.in_flight:
            self.finish_by_hand(job, "undo", "discarded")

    @precondition(lambda self: self.jobs)
    @rule(pick=PICK, state=st.sampled_from(STATES))
    def a_user_has_a_turn_forgotten(self, pick, state):
        job = self.some_job(state, pick)
        with self.write() as tx:
            delete_events(tx, [job.event_id])
        unfinished, stream = job.state in ("pending", "dead"), job.stream
        self.move(job, "forget", None)
        self.jobs.remove(job)
        if unfinished and not stream.pending and not self.is_leased(stream):
            stream.release()

    @precondition(lambda self: len(self.jobs) > 8)
    @rule()
    def the_journal_is_found_to_be_a_copy(self):
        with self.write() as tx:
            jobs.discard_all(tx, "left to the original")
            for stream in self.streams.values():
                streams.release(tx, stream.id, "mem0")
        for job in self.jobs:
            if job.state in ("pending", "dead"):
                job.in_flight = False
                self.move(job, "copy", "discarded")
        for stream in self.streams.values():
            stream.release()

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
    def each_job_is_in_its_state_and_a_scheduler_finds_just_what_is_due(self):
        with self.database.read() as tx:
            stored = tx.execute(STORED, profile=self.profile).all()
            due = {stream.id for stream in streams.due(tx, self.profile, 100)}
            counts, busy = backlog.counts(tx, self.profile), backlog.any_pending(tx, self.profile)
        assert stored == [(job.id, job.state, job.in_flight) for job in self.jobs]
        assert due == {stream.id for stream in self.streams.values() if self.is_due(stream)}
        assert Counter(counts) == Counter(job.state for job in self.jobs)
        assert busy == any(stream.has_due_time for stream in self.streams.values())
        assert all(stream.has_due_time for stream in self.streams.values() if stream.pending)

    @invariant()
    def each_stream_has_the_right_job_next(self):
        with self.database.read() as tx:
            for stream in self.streams.values():
                lease = Lease(stream.id, 0, self.profile, "mem0", background=False)
                expected = [job.id for job in stream.next_batch(1)]
                assert batches.ids(first_pending(tx, lease)) == expected


@pytest.fixture
def database(home):
    with closing(open_journal(Profile.load(home.path))) as database:
        yield database


def test_the_journal_agrees_with_its_model(database):
    taken = set()
    effort = settings(max_examples=60, stateful_step_count=60)
    run_state_machine_as_test(lambda: Journal(database, taken), settings=effort)
    assert taken <= EDGES


def test_the_model_has_every_edge_and_no_other(database):
    """Each action is tried on a job in each state, which a random walk may not get round to."""
    taken = set()
    by_hand = (
        Journal.an_operator_retries,
        Journal.an_operator_discards,
        Journal.an_export_shows_that_a_job_was_delivered,
        Journal.a_user_undoes_a_turn,
        Journal.a_user_has_a_turn_forgotten,
        Journal.an_erasure_has_a_job_sent_again,
        lambda model, *_: model.the_journal_is_found_to_be_a_copy(),
    )
    for state, action in product(STATES, by_hand):
        model = Journal(database, taken)
        model.an_agent_writes("a", 1)
        model.a_worker_is_notified(0, most=1)
        model.an_export_brings_a_job("a", state)
        action(model, 1, state)
        model.each_job_is_in_its_state_and_a_scheduler_finds_just_what_is_due()
    for outcome, most in product(OUTCOMES, (1, 2)):
        model = Journal(database, taken)
        model.an_agent_writes("a", 2)
        model.a_worker_is_notified(0, most)
        model.a_worker_settles(0, outcome)
        model.each_job_is_in_its_state_and_a_scheduler_finds_just_what_is_due()
    assert taken == EDGES


def test_a_job_discarded_while_its_lease_had_lapsed_is_not_delivered_after_all(database):
    model = Journal(database, set())
    model.an_agent_writes("a", 2)
    model.a_worker_is_notified(0, most=2)
    model.time_passes(LEASE)
    model.an_operator_discards(1, "pending")  # not the first, so the lease can still be renewed
    model.a_worker_settles(0, "delivered")
    with database.read() as tx:
        stored = tx.execute(STORED, profile=model.profile)
        assert [job.state for job in stored] == ["delivered", "discarded"]
