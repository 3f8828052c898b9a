"""Rows for the jobs that wait in the journal.

Flower learns of a task from its events. A job behind another, behind a breaker, or with no worker
to ring has sent none, and those sent before Flower started are gone.
"""

import time
import uuid
from dataclasses import dataclass
from typing import Any

from celery import states

from memspool.events import Kind
from memspool.journal import Transaction
from memspool.journal.db.database import Row
from memspool.journal.queue import backlog, providers, workers
from memspool.journal.queue.providers import Health
from memspool.tasks.broker import Notification

_STREAMS = 50
_DEPTH = 10
_SENDER = "journal"
_NOTHING_DONE = repr({"delivered": 0})


@dataclass(frozen=True)
class WaitingJob:
    task_id: str
    name: str
    arguments: str
    since: float
    retries: int
    cause: str | None
    notified_as: str | None
    """The arguments of the task that would deliver it now, if it heads its stream."""


def read(tx: Transaction) -> list[WaitingJob]:
    found = []
    for profile in backlog.profiles(tx):
        rows = backlog.next_jobs(tx, profile, _STREAMS, _DEPTH)
        health = {name: providers.health(tx, profile, name) for name in {r.provider for r in rows}}
        staffed = not rows or bool(workers.alive(tx, profile))
        found += [_job(profile, row, health[row.provider], staffed) for row in rows]
    return found


def _job(profile: str, row: Row, health: Health, staffed: bool) -> WaitingJob:
    notification = Notification(
        Kind.of_task_for(row.kind), "", profile, row.provider, stream=row.stream_id
    )
    cause: str | None
    if health.paused:
        cause = "delivery is paused"
    elif not staffed:
        cause = "no worker is running"
    else:
        cause = row.error or health.error or (None if row.is_head else "behind another job")
    own_id = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{row.uid}/{row.id}"))
    return WaitingJob(
        task_id=(row.is_head and row.task_id) or own_id,
        name=notification.kind.task,
        arguments=repr({"profile": profile, "provider": row.provider, "job": row.id}),
        since=row.queued_at,
        retries=row.failures,
        cause=cause,
        notified_as=notification.label() if row.is_head else None,
    )


def show(state: Any, jobs: list[WaitingJob]) -> None:
    """Make these the stand-ins in Flower's `state`, but for those that a real task stands for."""
    tasks = state.tasks.data
    stand_ins = {id_ for id_, task in tasks.items() if task.client == _SENDER and not task.worker}
    under_way = {
        task.kwargs
        for task in tasks.values()
        if task.kwargs and task.state in (states.RECEIVED, states.STARTED) and task.worker.alive
    }
    wanted = {
        job.task_id: job
        for job in jobs
        if job.notified_as not in under_way
        and (job.task_id in stand_ins or job.task_id not in tasks)
    }
    for task_id in stand_ins - wanted.keys():
        _remove(state, task_id)
    for task_id, job in wanted.items():
        if task_id not in stand_ins:
            state.tasks[task_id] = state.Task(task_id, state, client=_SENDER, timestamp=time.time())
        task = tasks[task_id]
        task.name, task.kwargs, task.received = job.name, job.arguments, job.since
        task.retries, task.exception = job.retries, job.cause
        task.state = states.RETRY if job.retries else states.PENDING
        state.search_engine.upsert(task)


def drop_if_idle(state: Any, task_id: str) -> None:
    """A ring that came twice delivers nothing. Its SUCCESS would say that the job had arrived."""
    task = state.tasks[task_id]
    if task.result == _NOTHING_DONE and "'stream'" in (task.kwargs or "") and not task.retries:
        _remove(state, task_id)


def _remove(state: Any, task_id: str) -> None:
    del state.tasks[task_id]
    state.search_engine.remove(task_id)
