"""Whether memory is flowing and, if not, why and what to do."""

import time
from collections.abc import Iterator
from typing import Any

from memspool.client.runtime import Runtime
from memspool.errors import JournalError
from memspool.journal import Transaction, identity, jobs, providers, workers
from memspool.journal.deliveries import State
from memspool.journal.providers import Breaker
from memspool.journal.streams import GATHER_SECONDS

_OLD_SECONDS = 300
_START_SECONDS = 15

Problem = tuple[str, str]

NO_REDIS = (
    "The Redis at redis_url does not answer, so nothing is delivered.",
    "Start it, or mend the address and password in that setting.",
)


def report(runtime: Runtime) -> dict[str, Any]:
    name, settings = runtime.profile.name, runtime.profile.settings
    info = runtime.stack.info()
    with runtime.database.read() as tx:
        counts = jobs.counts(tx, name)
        oldest = jobs.oldest_pending(tx, name)
        age = max(tx.now - oldest.created_at, 0) if oldest else 0.0
        alive = workers.alive(tx, name)
        failed = jobs.last_failed(tx, name, State.PENDING) or jobs.last_failed(tx, name, State.DEAD)
        recall_error = providers.health(tx, name, settings.provider).recall_error
        problems = list(_problems(tx, runtime, counts, age, staffed=bool(alive)))
    if settings.redis_url and not runtime.cache.redis_answers():
        problems.insert(0, NO_REDIS)
    last_error = failed.error if failed else recall_error
    try:
        with runtime.database.write(durable=False) as tx:
            identity.touch(tx)
    except JournalError as error:  # a full disk still answers every read
        last_error = str(error)
        problems.insert(
            0, (f"Nothing can be stored: {error}.", "What was accepted earlier is safe.")
        )
    return {
        "healthy": not problems,
        "profile": name,
        "provider": settings.provider,
        "pending": counts[State.PENDING],
        "delivered": counts[State.DELIVERED],
        "dead": counts[State.DEAD],
        "oldest_pending_seconds": round(age, 3),
        "last_error": last_error,
        "workers": [{"pid": worker.pid, "host": worker.host} for worker in alive],
        "transport": "redis" if settings.redis_url else info.transport if info else None,
        "problems": [{"cause": cause, "cure": cure} for cause, cure in problems],
    }


def old_after(runtime: Runtime) -> float:
    """The age at which a waiting job becomes a problem."""
    gathers = runtime.provider is not None and runtime.provider.gather_turns > 1
    return _OLD_SECONDS + GATHER_SECONDS * gathers


def _problems(
    tx: Transaction, runtime: Runtime, counts: dict[State, int], age: float, *, staffed: bool
) -> Iterator[Problem]:
    name = runtime.profile.name
    if runtime.settings_problem:
        yield runtime.settings_problem, "Until then, this program uses its former settings."
    if not staffed:
        yield from _no_worker(runtime, pending=counts[State.PENDING])
    if refusal := providers.health(tx, name, runtime.profile.settings.provider).reads_refused:
        yield f"Recall and tools fail: {refusal}.", "Mend the setting."
    if failing := jobs.last_failed(tx, name, State.PENDING):
        yield _failing(tx, name, failing)
    elif staffed and age > old_after(runtime):
        yield f"The oldest job has waited {age / 60:.0f} minutes.", f"See {runtime.stack.log}."
    if dead := jobs.last_failed(tx, name, State.DEAD):
        yield (
            f"Dead letters: {counts[State.DEAD]}. The latest is job {dead.id}: {dead.error}.",
            f"See `memspool jobs show {dead.id}`, then `jobs retry` or `jobs discard` it.",
        )
    if not runtime.profile.settings.database_url:
        for other in set(jobs.profiles_with_work(tx)) - {name}:
            yield (
                f"This home's journal has work for the profile {other!r}.",
                f"Run `memspool worker` with MEMSPOOL_PROFILE set to {other!r}.",
            )


def _no_worker(runtime: Runtime, pending: int) -> Iterator[Problem]:
    info = runtime.stack.info()
    if info and info.route != runtime.route:
        yield (
            "This home's stack was started with another profile or database_url.",
            "Run `memspool worker` with these settings, or `memspool down` first.",
        )
    elif info and (pending or time.time() - info.started_at > _START_SECONDS):
        yield "The stack has no worker yet.", f"If none starts, see {runtime.stack.log}."
    elif pending:
        cure = "Run `memspool up --detach` or `memspool flush`."
        yield "Work is waiting, and no worker is running.", cure


def _failing(tx: Transaction, profile: str, job: jobs.Job) -> Problem:
    health = providers.health(tx, profile, job.provider)
    if health.breaker is Breaker.HELD:
        return f"Work is held: {health.error}.", "Mend the setting. Delivery resumes by itself."
    cause = f"Job {job.id} ({job.kind}) is waiting after {job.attempts} attempts: {job.error}."
    cure = "It is retried until it is delivered; `memspool flush` tries now."
    if health.breaker is Breaker.CLOSED:
        cure += f" If this one event is at fault, drop it with `memspool jobs discard {job.id}`."
    return cause, cure
