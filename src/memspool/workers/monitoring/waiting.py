"""Reads from the journal what Flower's own tabs cannot learn from Celery's events."""

import uuid
from dataclasses import dataclass

from memspool.broker import Notification
from memspool.config.profile import Profile
from memspool.events import Kind
from memspool.ingest import inbox
from memspool.journal import Database, Transaction, open_journal
from memspool.journal.queue import backlog, providers, workers
from memspool.journal.queue.providers import Health

_MOST_STREAMS = 50
_MOST_JOBS_PER_STREAM = 10


@dataclass(frozen=True)
class WaitingJob:
    """A job in the journal that Flower, which learns of tasks from their events, would miss.

    A job behind another, behind a breaker or without a worker has sent no event, and the events
    from before Flower started are gone.
    """

    task_id: str
    name: str
    arguments: str
    since: float
    retries: int
    cause: str | None
    notified_as: str | None
    """The arguments of the task that would deliver it now, if it heads its stream."""


def apply_unserved(own: Profile, database: Database) -> None:
    """Turn accepted writes into jobs, which can be listed, where no worker is there to do it."""
    with database.read() as tx:
        names = [name for name in backlog.profiles_with_work(tx) if not workers.alive(tx, name)]
    for name in names:
        with inbox.writes_optional():
            inbox.catch_up(database_of(own, database, name), name)


def database_of(own: Profile, database: Database, name: str) -> Database:
    """Return the database through which to change any profile of a home's journal."""
    if not database.shared:
        return database
    # On a server, a write takes the locks of the profile for which the database was opened.
    return open_journal(own.with_settings(profile=name))


def waiting_jobs(tx: Transaction) -> list[WaitingJob]:
    """Return the jobs at the front of each stream, with the reason why each is waiting."""
    found = []
    for profile in backlog.profiles(tx):
        rows = backlog.next_jobs(tx, profile, _MOST_STREAMS, _MOST_JOBS_PER_STREAM)
        health = {name: providers.health(tx, profile, name) for name in {r.provider for r in rows}}
        has_worker = not rows or bool(workers.alive(tx, profile))
        found += [_job(profile, row, health[row.provider], has_worker) for row in rows]
    return found


def _job(profile: str, row: backlog.NextJob, health: Health, has_worker: bool) -> WaitingJob:
    kind = Kind.of_task_for(row.kind)
    notification = Notification(kind, "", profile, row.provider, stream=row.stream_id)
    cause: str | None
    if health.paused:
        cause = "delivery is paused"
    elif not has_worker:
        cause = "no worker is running"
    else:
        cause = row.error or health.error or (None if row.is_head else "behind another job")
    own_id = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{row.uid}/{row.id}"))
    return WaitingJob(
        task_id=(row.is_head and row.task_id) or own_id,
        name=kind.task,
        arguments=repr({"job": row.id, "profile": profile, "provider": row.provider}),
        since=row.queued_at,
        retries=row.failures,
        cause=cause,
        notified_as=notification.label() if row.is_head else None,
    )
