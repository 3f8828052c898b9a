"""Checks the path from the agent to a worker: settings, journal, broker, workers and queue."""

import os
from collections.abc import Iterator
from pathlib import Path

from memspool.broker import fault_of
from memspool.cli.doctor.context import (
    Condition,
    DoctorContext,
    Finding,
    ok,
    problem,
    quote,
    skipped,
    warning,
)
from memspool.client import index, status
from memspool.config.profile import Profile
from memspool.config.settings import PREFIX, Settings
from memspool.config.stack import StackFiles, redis_url
from memspool.history.importing.memory_files import read_errors
from memspool.ingest.spool import Spool
from memspool.journal.queue import backlog
from memspool.journal.queue import workers as heartbeats
from memspool.journal.queue.jobs import State
from memspool.journal.search import index_state

_REDIS_SECONDS = 3
_ONLY_VARIABLES = ("api_token", "embedding_api_key", "flower_password")
_NO_SETTINGS = skipped("the settings cannot be read")


def settings(context: DoctorContext) -> Iterator[Finding]:
    """Check the settings and the memory files."""
    profile, _ = context.profile, context.provider
    if error := context.failures.get("settings"):
        yield problem(f"{error}.", "Fix that file or variable, and run this again.")
    elif not os.path.isdir(context.home):  # noqa: PTH112 - it never raises
        remedy = "Pass --home or set HERMES_HOME. For a new home, run `memspool setup`."
        yield warning(f"There is no home at {context.home}, so the defaults apply.", remedy)
    elif profile:
        yield ok(f"The profile {profile.name} in {profile.home} uses {profile.settings.provider}.")
    for source in profile.files.variables(PREFIX) if profile else ():
        for key in sorted(source.values.keys() - {*Settings.model_fields, *_ONLY_VARIABLES}):
            yield warning(f"{source.label(key)} is not a setting.", "Fix its name, or remove it.")
    for unreadable in read_errors(context.home):
        yield problem(*status.cause_and_remedy(unreadable))


def journal(context: DoctorContext) -> Iterator[Finding]:
    """Check that the journal takes writes, or can be created."""
    if (profile := context.profile) is None:
        yield _NO_SETTINGS
        return
    condition, path = context.journal, profile.journal_path
    name = "The journal on PostgreSQL" if profile.postgres_url else f"The journal {path}"
    if condition is None:
        yield problem(*status.cause_and_remedy(context.failures["journal"]))
    elif condition is Condition.READY:
        yield ok(f"{name} takes writes.")
    elif not profile.postgres_url and (obstacle := obstacle_to(path)):
        yield obstacle
    elif condition is Condition.RELOCATED:
        yield ok(f"{name} was moved or copied here. A copy leaves pending work to its original.")
    else:
        yield ok(f"{name} will be created, or brought up to date, at its next use.")


def broker(context: DoctorContext) -> Iterator[Finding]:
    """Check that Redis answers, if one is used."""
    from memspool.workers.local.private_redis import find_program

    if (profile := context.profile) is None:
        yield _NO_SETTINGS
    elif url := redis_url(profile):
        own = profile.settings.redis_url
        name = "The Redis at redis_url" if own else "The stack's private Redis"
        if reason := fault_of(url, _REDIS_SECONDS):
            context.broker_is_down = True
            restart = "Run `memspool down`, then `memspool up --detach`."
            remedy = status.NO_REDIS[1] if own else restart
            yield problem(f"{name} {reason}, so nothing is delivered.", remedy)
        else:
            yield ok(f"{name} answers.")
    elif profile.in_fleet:
        yield warning(
            "There is no redis_url, so workers have to poll for work, and Flower sees no tasks.",
            "Set memory.memspool.redis_url for the agents and the workers alike.",
        )
    elif find_program() and not StackFiles(profile.home).running():
        yield ok("The stack starts a private Redis when it is needed.")
    else:
        yield ok("The in-process transport is in use. Only Flower's task pages need redis-server.")


def workers(context: DoctorContext) -> Iterator[Finding]:
    """Check that a worker is running, or will start when it is needed."""
    if context.profile is None or context.journal is None:
        yield _without_journal(context)
        return
    profile, alive, problems = context.profile, [], []
    if database := context.database:
        with database.read() as tx:
            alive = heartbeats.alive(tx, profile.name)
            problems = list(status.worker_problems(tx, profile, database.id))
    if alive:
        yield ok(f"Running: {', '.join(f'{each.pid} on {each.host}' for each in alive)}.")
    elif problems:
        yield from (problem(*each) for each in problems)
    elif not StackFiles(profile.home).running():
        yield _no_worker(profile)
    elif database:
        yield ok("The stack is starting one.")
    else:
        cause = "The running stack is an earlier release's, or has another journal."
        yield problem(cause, "Run `memspool down`; the next one starts when it is needed.")


def queue(context: DoctorContext) -> Iterator[Finding]:
    """Check for spooled, stuck and dead jobs."""
    yield from (problem(*each) for each in status.spool_problems(Spool(context.home)))
    if context.profile is None or context.database is None:
        yield _without_journal(context)
        return
    profile = context.profile
    with context.database.read() as tx:
        counts = backlog.counts(tx, profile.name)
        problems = list(status.queue_problems(tx, profile, context.provider, counts[State.DEAD]))
    yield from (problem(*each) for each in problems)
    if not problems:
        yield ok(f"Pending: {counts[State.PENDING]}. Delivered: {counts[State.DELIVERED]}.")


def recall(context: DoctorContext) -> Iterator[Finding]:
    """Say how recall searches. A model that fails is a warning, as words still work."""
    if context.profile is None or context.database is None:
        yield _without_journal(context)
        return
    with context.database.read() as tx:
        report, state = index.report(tx, context.profile), index_state.get(tx, context.profile.name)
    line = f"Recall is {index.describe(report)}."
    if state.failed and state.words_only == report["words_only"]:
        yield warning(line, "Workers keep trying, and `memspool flush --index` tries at once.")
    else:
        yield ok(line)


def obstacle_to(path: Path) -> Finding | None:
    """Report what would keep this user from making or changing a file."""
    nearest = next(place for place in (path, *path.parents) if os.path.exists(place))  # noqa: PTH110
    if nearest != path and not nearest.is_dir():
        return problem(f"{path} cannot be made, as {nearest} is a file.", "Move that file away.")
    if os.access(nearest, os.W_OK | os.X_OK * nearest.is_dir()):
        return None
    return problem(
        f"{path} cannot be written, as {nearest} is closed to this user.",
        f"Make this user its owner, and run {quote('chmod', 'u+rwX', nearest)}.",
    )


def _no_worker(profile: Profile) -> Finding:
    if profile.in_fleet:
        return problem("No worker serves this profile.", status.how_to_start(profile))
    if profile.settings.autostart:
        return ok("None is running. The stack starts when it is needed.")
    return warning("None is running, and autostart is off.", "Run `memspool up --detach`.")


def _without_journal(context: DoctorContext) -> Finding:
    if context.profile is None:
        return _NO_SETTINGS
    unused = context.journal in (Condition.UNPREPARED, Condition.RELOCATED)
    return skipped(f"the journal {'awaits its next use' if unused else 'cannot be used'}")
