"""Says what became of the text at each provider, and where else it still is."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from memspool.errors import InvalidInput, SettingsError
from memspool.history.forget import hermes_sessions
from memspool.history.forget.choice import Choice
from memspool.history.forget.eraser import Tally
from memspool.history.forget.finding import Found
from memspool.history.importing.memory_files import TARGETS, entries_in, path_of
from memspool.history.recipients import recipient
from memspool.ingest.runtime import Runtime
from memspool.journal import Transaction, receipts
from memspool.journal.queue import job_search
from memspool.journal.queue.jobs import State
from memspool.journal.records import erasures
from memspool.text.quantities import counted

_JOBS_NAMED = 50


def wait_for_jobs(runtime: Runtime, queued: Sequence[int], seconds: float) -> None:
    """Until each has ended or met an obstacle."""
    waiting = list(queued)

    def settled(tx: Transaction) -> bool:
        while waiting:
            job = job_search.outcome(tx, waiting[-1])
            if job.state == State.PENDING and not job.obstacle:
                return False
            waiting.pop()
        return True

    if waiting and runtime.find_worker():
        runtime.wait_for(settled, seconds)


def providers(runtime: Runtime, tally: Tally, *, dry_run: bool) -> list[dict[str, Any]]:
    reports = []
    for name, writes in sorted(tally.writes.items()):
        kept: Counter[str] = Counter()
        pending, obstacle = [], None
        if reason := recipient(runtime.profile, name).cannot_forget:
            kept[reason] = len(writes)
        with runtime.database.read() as tx:
            outcomes = {job: job_search.outcome(tx, job) for job in tally.jobs[name]}
        for job, outcome in outcomes.items():
            if outcome.state == State.PENDING:
                pending.append(job)
                obstacle = outcome.obstacle or outcome.error or obstacle
            elif outcome.state == State.DELIVERED:
                kept.update(json.loads(outcome.result)["kept"])
            else:
                cure = f"`memspool jobs retry {job}` tries again"
                kept[f"job {job} failed: {outcome.error}; {cure}"] = tally.jobs[name][job]
        if pending and not obstacle and not runtime.find_worker():
            obstacle = "no worker is running; run `memspool flush`"
        reports.append(
            {
                "provider": name,
                "writes": len(writes),
                "pending_jobs": pending,
                "waiting_for": obstacle,
                "not_deleted": [{"reason": why, "writes": count} for why, count in kept.items()],
            }
        )
    return reports


def elsewhere(runtime: Runtime, choice: Choice, found: Found, tally: Tally) -> list[dict[str, str]]:
    places = _elsewhere(runtime, choice, found, tally)
    return [{"place": str(place), "note": note} for place, note in places]


def _elsewhere(
    runtime: Runtime, choice: Choice, found: Found, tally: Tally
) -> Iterator[tuple[object, str]]:
    home, profile = runtime.profile.home, runtime.profile.name
    yield from _earlier_erasures(runtime, tally)
    if (home / "state.db").exists():
        yield home / "state.db", _in_hermes(home / "state.db", choice, tally)
    for target in TARGETS:
        try:
            texts = entries_in(runtime, target)
        except SettingsError as error:
            yield path_of(runtime, target), f"it was not searched: {error}"
            continue
        if count := sum(choice.is_in(t) or t in tally.texts for t in texts):
            yield (
                path_of(runtime, target),
                f"the text is in {counted(count, 'entry')}, and Hermes reads it; edit the file",
            )
    if found.in_ids:
        yield (
            "Ids and folders",
            "the text is in an id or a working directory, and those stay as they are",
        )
    with runtime.database.read() as tx:
        if choice.user and tally.jobs and erasures.unfinished(tx, profile):
            yield "The user's id", "the jobs that delete at a provider keep it until they end"
        if choice.match and receipts.any_kept(tx, profile):
            yield (
                "Pruned history",
                "a provider may have it; only `--session` and `--user` reach that",
            )
    if runtime.profile.in_fleet and choice.match:
        yield "Other machines", "an agent that could not reach the journal has writes in its spool"
    if runtime.provider:
        yield runtime.provider.name, "keeps whatever it has that did not come through Memspool"
    yield "Exports and backups", "any made before now, and the files that you imported"


def _in_hermes(state: Path, choice: Choice, tally: Tally) -> str:
    fix = "remove one with `hermes sessions delete ID`"
    try:
        sessions = hermes_sessions.holding(state, choice, tally)
    except InvalidInput as error:
        return f"Hermes's own record of its sessions was not searched, as {error}; {fix}"
    if not sessions:
        return f"Hermes's own record of its sessions; {fix}"
    named = ", ".join(sessions)
    return f"resuming these sessions of Hermes's sends the text to the model again: {named}; {fix}"


def _earlier_erasures(runtime: Runtime, tally: Tally) -> Iterator[tuple[str, str]]:
    """A second run finds nothing in the journal, though the provider may still have the text."""
    with runtime.database.read() as tx:
        unfinished = erasures.unfinished(tx, runtime.profile.name)
    earlier = defaultdict(list)
    for job in unfinished:
        if job.id not in tally.jobs.get(job.provider, ()):
            earlier[job.provider, job.state].append(str(job.id))
    for (name, state), ids in earlier.items():
        cure = "flush" if state == State.PENDING else f"jobs retry {' '.join(ids[:_JOBS_NAMED])}"
        left = counted(len(ids), f"{state} job")
        yield name, f"an earlier forget has {left}; run `memspool {cure}`"
