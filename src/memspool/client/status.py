"""Reports whether memory is flowing and, if it is not, why and what to do."""

import time
from collections.abc import Iterator
from functools import partial

from memspool.broker import route_of
from memspool.client import index
from memspool.client.hermes_plugin import plugin_problems
from memspool.config.profile import Profile
from memspool.config.stack import StackFiles
from memspool.errors import JournalBusy, JournalDamaged, JournalError, JournalUnreachable
from memspool.ingest.inbox import catch_up, writes_optional
from memspool.ingest.runtime import Runtime
from memspool.ingest.spool import Spool
from memspool.journal import Database, Transaction
from memspool.journal.queue import backlog, job_search, providers, stalls, workers
from memspool.journal.queue.job_search import Filter
from memspool.journal.queue.jobs import State
from memspool.journal.queue.providers import Breaker, Health
from memspool.journal.queue.streams import GATHER_SECONDS
from memspool.journal.records import copies, identity, inbox
from memspool.providers.contract import Provider
from memspool.results import JournalFigures, Status

_OLD_SECONDS = 300
_STANDING_SECONDS = 1800  # imports and replays give way to live turns, and so get longer
_START_SECONDS = 15

Problem = tuple[str, str]
"""A cause and its remedy."""

NO_REDIS = (
    "The Redis at redis_url does not answer, so nothing is delivered.",
    "Start it, or fix the address and password in that setting.",
)
_NO_WORKER = "Work is waiting, and no worker is running."
_START_A_WORKER = (
    "Start `memspool worker` with this profile's home, on a machine that has its keys."
)
_PAUSED = ("Delivery is paused. Writes are accepted, and wait.", "Run `memspool resume`.")


def report(runtime: Runtime) -> Status:
    """Check the settings, the journal, the workers and the spool."""
    settings, info = runtime.profile.settings, runtime.stack.info()
    problems = []
    if settings.redis_url and not runtime.cache.redis_answers():
        problems.append(NO_REDIS)
    if runtime.settings_problem:
        problems.append(
            (runtime.settings_problem, "Until then, this program uses its former settings.")
        )
    try:
        runtime.database.verify()
        figures, in_journal = _from_journal(runtime)
    except (JournalUnreachable, JournalDamaged, JournalBusy) as error:
        figures = JournalFigures(
            pending=None,
            delivered=None,
            dead=None,
            oldest_pending_seconds=None,
            paused=None,
            last_error=str(error),
            workers=[],
            index=None,
        )
        in_journal = [cause_and_remedy(error)]
    problems += [*in_journal, *spool_problems(runtime.spool), *plugin_problems(runtime.profile)]
    return {
        "healthy": not problems,
        "profile": runtime.profile.name,
        "provider": settings.provider,
        **figures,
        "spooled": runtime.spool.count(),
        "transport": "redis" if settings.redis_url else info.transport if info else None,
        "problems": [{"cause": cause, "cure": remedy} for cause, remedy in problems],
    }


def report_neighbour(own: Profile, database: Database, name: str) -> Status:
    """Report on another profile of a home's journal. Its settings and spool are out of sight."""
    with writes_optional():
        catch_up(database, name)
    with database.read() as tx:
        profile = neighbour(own, name, provider_of(tx, name))
        figures, health = _figures(tx, profile)
        problems = [
            *neighbour_worker_problems(tx, profile, database.id),
            *_job_problems(tx, profile, None, figures["dead"] or 0),
            *read_problems(profile, health),
        ]
    return {
        "healthy": not problems,
        "profile": name,
        "provider": profile.settings.provider,
        **figures,
        "spooled": 0,
        "transport": None,
        "problems": [{"cause": cause, "cure": remedy} for cause, remedy in problems],
    }


def neighbour(own: Profile, name: str, provider: str = "") -> Profile:
    """Stand in for another profile of a home's journal, whose own settings are elsewhere."""
    return own.with_settings(profile=name, provider=provider)


def provider_of(tx: Transaction, profile: str) -> str:
    """Return the provider that a profile's workers use, or else that of its newest job."""
    if announced := workers.announced_provider(tx, profile):
        return announced
    return next((job.provider for job in job_search.search(tx, profile, Filter(), 1)), "")


def old_after(runtime: Runtime) -> float:
    """Return the age at which a waiting job becomes a problem."""
    return _old_after(runtime.provider)


def cause_and_remedy(error: object, usual_remedy: str = "Fix that, and try again.") -> Problem:
    """Split an error's message, which may end in its remedy after a semicolon."""
    cause, *fix = (part[:1].upper() + part[1:] for part in str(error).rstrip(".").rsplit("; ", 1))
    return f"{cause}.", f"{fix[0]}." if fix else usual_remedy


def how_to_start(profile: Profile) -> str:
    """Say how to get a worker for this profile."""
    if profile.in_fleet:
        return _START_A_WORKER
    return "Run `memspool up --detach` or `memspool flush`."


def spool_problems(spool: Spool) -> Iterator[Problem]:
    """Report writes that wait in the spool, or were set aside there."""
    if waiting := spool.count():
        yield (
            f"Writes that wait for the journal in {spool.directory}: {waiting}. They are safe.",
            "Once the journal is in reach, a running agent forwards them, "
            "and so does `memspool flush` on this machine.",
        )
    if refused := len(list(spool.refused.glob("*.json"))):
        yield (
            f"Spooled writes that were damaged, or that the journal refused: {refused}.",
            f"Read them in {spool.refused}, write again what matters, and delete that directory.",
        )


def worker_problems(tx: Transaction, profile: Profile, journal_id: str) -> Iterator[Problem]:
    """Report a worker that is needed and missing."""
    if workers.alive(tx, profile.name):
        name = profile.settings.provider
        if (owner := workers.store_owner(tx, profile.name, name)) and not owner.present:
            yield (
                f"The {name} store is on {owner.host}, where no worker is running.",
                "Start one there. Or move that home to another worker's machine, and there "
                f"create the file memspool/{name}.takeover in it.",
            )
        return
    stack = StackFiles(profile.home)
    info, pending = stack.info(), backlog.any_pending(tx, profile.name)
    if info and info.route != route_of(journal_id, profile.name):
        yield (
            "This home's stack was started with another profile or database_url.",
            "Run `memspool worker` with these settings, or `memspool down` first.",
        )
    elif info and (pending or time.time() - info.started_at > _START_SECONDS):
        yield "The stack has no worker yet.", f"If none starts, see {stack.log}."
    elif pending:
        yield _NO_WORKER, how_to_start(profile)


def neighbour_worker_problems(
    tx: Transaction, profile: Profile, journal_id: str
) -> Iterator[Problem]:
    """Report a missing worker for a profile whose home, and so whose stack, is elsewhere."""
    if workers.alive(tx, profile.name):
        yield from worker_problems(tx, profile, journal_id)
    elif backlog.any_pending(tx, profile.name):
        yield _NO_WORKER, _START_A_WORKER


def queue_problems(
    tx: Transaction, profile: Profile, provider: Provider | None, dead_letters: int
) -> Iterator[Problem]:
    """Report a pause, jobs that are held, failing, old or dead, and another profile's jobs."""
    yield from _job_problems(tx, profile, provider, dead_letters)
    if not profile.settings.database_url:
        for other in set(backlog.profiles_with_work(tx)) - {profile.name}:
            yield (
                f"This home's journal has work for the profile {other!r}.",
                f"Run `memspool worker` with MEMSPOOL_PROFILE set to {other!r}.",
            )


def stall_problems(tx: Transaction, profile: str) -> Iterator[Problem]:
    """Report work that is stuck through Memspool's fault, not a provider's."""
    yield from map(cause_and_remedy, stalls.problems(tx, profile))
    for write in inbox.held(tx, profile)[:1]:
        yield (
            f"An accepted write cannot be applied, as {write.problem}.",
            f"`memspool flush` tries it again. It is row {write.id} of the journal's `inbox`, "
            "where it can be read and deleted.",
        )
    if fault := stalls.fault(tx, profile):
        yield f"A worker cannot do its work, as {fault}.", "See its log, and report that as a bug."


def waiting_problems(
    tx: Transaction, profile: Profile, provider: Provider | None
) -> Iterator[Problem]:
    """Report the pending job that failed last, or else that the oldest has waited too long."""
    name, stack = profile.name, StackFiles(profile.home)
    served = workers.alive(tx, name) and not providers.is_paused(tx, name)
    if failing := job_search.last_failed(tx, name, State.PENDING):
        if not stalls.is_held(tx, failing.id):
            yield _failing(tx, profile, failing)
    elif served and (age := _waited(tx, name)) > _old_after(provider):
        log = stack.log if stack.running() else "the workers' logs"
        yield f"The oldest job has waited {age / 60:.0f} minutes.", f"See {log}."


def breaker_problem(profile: Profile, provider: str, health: Health) -> Problem:
    """Explain a breaker that is not closed."""
    if provider != profile.settings.provider:
        return _former_provider(provider, health.error)
    if health.breaker is Breaker.HELD:
        return f"Work is held: {health.error}.", f"{_fix(profile)} Delivery resumes by itself."
    return (
        f"The provider {provider} is down: {health.error}.",
        "Nothing is lost. One job at a time tries it, and the rest follow once it answers.",
    )


def read_problems(profile: Profile, health: Health) -> Iterator[Problem]:
    """Report a wrong setting that keeps recall and tools from working."""
    if health.reads_refused:
        yield f"Recall and tools fail: {health.reads_refused}.", _fix(profile)


def _job_problems(
    tx: Transaction, profile: Profile, provider: Provider | None, dead_letters: int
) -> Iterator[Problem]:
    if providers.is_paused(tx, profile.name):
        yield _PAUSED
    yield from stall_problems(tx, profile.name)
    yield from waiting_problems(tx, profile, provider)
    if dead := job_search.last_failed(tx, profile.name, State.DEAD):
        yield (
            f"Dead letters: {dead_letters}. The latest is job {dead.id}: {dead.error}.",
            f"See `memspool jobs show {dead.id}`, then `jobs retry` or `jobs discard` it"
            + (", or take them all with --all." if dead_letters > 1 else "."),
        )


def _from_journal(runtime: Runtime) -> tuple[JournalFigures, list[Problem]]:
    refusal = None
    try:  # first, as a write corrects the heartbeats if the clock has gone back
        with runtime.database.write(lock="none", durable=False) as tx:
            identity.touch(tx)
        runtime.catch_up()
    except JournalError as error:  # a full disk still answers every read
        refusal = str(error)
    with runtime.database.read() as tx:
        figures, health = _figures(tx, runtime.profile)
        problems = [
            *worker_problems(tx, runtime.profile, runtime.database.id),
            *queue_problems(tx, runtime.profile, runtime.provider, figures["dead"] or 0),
            *read_problems(runtime.profile, health),
        ]
    if refusal:
        figures["last_error"] = refusal
        problems.insert(
            0, (f"Nothing can be stored: {refusal}.", "What was accepted earlier is safe.")
        )
    return figures, problems


def _figures(tx: Transaction, profile: Profile) -> tuple[JournalFigures, Health]:
    name, provider = profile.name, profile.settings.provider
    counts, health = backlog.counts(tx, name), providers.health(tx, name, provider)
    last_failed = partial(job_search.last_failed, tx, name)
    failed = last_failed(State.PENDING) or last_failed(State.DEAD)
    unlisted = copies.last_error(tx, name, provider)
    figures: JournalFigures = {
        "pending": counts[State.PENDING],
        "delivered": counts[State.DELIVERED],
        "dead": counts[State.DEAD],
        "oldest_pending_seconds": round(_age(tx, name), 3),
        "paused": health.paused,
        "last_error": failed.error if failed else health.recall_error or unlisted,
        "workers": [{"pid": each.pid, "host": each.host} for each in workers.alive(tx, name)],
        "index": index.report(tx, profile),
    }
    return figures, health


def _old_after(provider: Provider | None) -> float:
    """Allow for a provider that gathers turns before it is sent any, as an unknown one may."""
    return _OLD_SECONDS + GATHER_SECONDS * (provider is None or provider.gather_turns > 1)


def _age(tx: Transaction, profile: str, *, live_only: bool = False) -> float:
    since = backlog.waiting_since(tx, profile, live_only=live_only)
    return 0.0 if since is None else max(tx.now - since, 0)


def _waited(tx: Transaction, profile: str) -> float:
    """Return the age of the oldest live job, or of an import's that has long stood still."""
    age = _age(tx, profile)
    if age < _OLD_SECONDS:
        return age
    standing = min(age, tx.now - backlog.last_background_delivery(tx, profile))
    return max(_age(tx, profile, live_only=True), standing * (standing > _STANDING_SECONDS))


def _fix(profile: Profile) -> str:
    return f"Fix the setting{' in the home that the workers serve' * profile.in_fleet}."


def _former_provider(provider: str, error: str | None) -> Problem:
    return (
        f"Work for {provider}, which is no longer the provider, is waiting: {error}.",
        "Fix that and it is delivered, or drop it with "
        f"`memspool jobs discard --provider {provider} --state pending`.",
    )


def _failing(tx: Transaction, profile: Profile, job: job_search.Job) -> Problem:
    health = providers.health(tx, profile.name, job.provider)
    if job.provider != profile.settings.provider:
        return _former_provider(job.provider, job.error)
    if health.breaker is Breaker.HELD:
        return breaker_problem(profile, job.provider, health)
    cause = f"Job {job.id} ({job.kind}) is waiting after {job.attempts} attempts: {job.error}."
    remedy = "It is retried until it is delivered; `memspool flush` tries now, "
    remedy += "unless the provider has asked for a pause."
    if health.breaker is Breaker.CLOSED:
        remedy += f" If this one event is at fault, drop it with `memspool jobs discard {job.id}`."
    return cause, remedy
