"""Says what became of the text at each provider, and where else it still is."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from sqlalchemy import select

from memspool.errors import InvalidInput, SettingsError
from memspool.history.forget.choice import Choice, values_in
from memspool.history.forget.eraser import Tally
from memspool.history.forget.finding import Found
from memspool.history.forget.receipts import recipient
from memspool.history.importing import state_db
from memspool.history.importing.fields import Chat, Said
from memspool.history.importing.memory_files import TARGETS, entries_in, path_of
from memspool.ingest.runtime import Runtime
from memspool.journal import Transaction
from memspool.journal.queue import job_search
from memspool.journal.queue.jobs import State
from memspool.journal.records import erasures
from memspool.journal.schema import RECEIPTS
from memspool.results import ProviderErasure
from memspool.text.quantities import counted

_JOBS_NAMED = 50
_SENT_TO_THE_MODEL = ("content", "api_content", "tool_calls")


def wait_for_jobs(runtime: Runtime, queued: Sequence[int], seconds: float) -> None:
    """Wait until each job has ended or met an obstacle."""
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


def providers(runtime: Runtime, tally: Tally) -> list[ProviderErasure]:
    """Report what each provider has deleted, has yet to delete, and keeps."""
    reports: list[ProviderErasure] = []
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
                remedy = f"`memspool jobs retry {job}` tries again"
                kept[f"job {job} failed: {outcome.error}; {remedy}"] = tally.jobs[name][job]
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


def elsewhere(
    runtime: Runtime, choice: Choice, found: Found, tally: Tally
) -> Iterator[tuple[object, str]]:
    """Yield each place that may still hold the text, with a note on it."""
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
            note = f"the text is in {counted(count, 'entry')}, and Hermes reads it; edit the file"
            yield path_of(runtime, target), note
    if found.in_ids:
        note = "the text is in an id or a working directory, and those stay as they are"
        yield "Ids and folders", note
    with runtime.database.read() as tx:
        if choice.user and tally.jobs and erasures.unfinished(tx, profile):
            yield "The user's id", "the jobs that delete at a provider keep it until they end"
        any_receipt = select(RECEIPTS.c.id).filter_by(profile=profile).limit(1)
        if choice.match and tx.execute(any_receipt).first():
            note = "a provider may have it; only `--session` and `--user` reach that"
            yield "Pruned history", note
    if runtime.profile.in_fleet and choice.match:
        yield "Other machines", "an agent that could not reach the journal has writes in its spool"
    if runtime.provider:
        yield runtime.provider.name, "keeps whatever it has that did not come through Memspool"
    yield "Exports and backups", "any made before now, and the files that you imported"


def _in_hermes(state: Path, choice: Choice, tally: Tally) -> str:
    """Name the sessions in Hermes's `state.db` that still hold the text.

    Hermes keeps each message as it was sent to the model, recalled context included. So resuming a
    session can show the model words that were said, and forgotten, in another.
    """
    sessions: dict[str, None] = {}
    fix = "remove one with `hermes sessions delete ID`"
    try:
        for item in state_db.items_in(state):
            if not isinstance(item, Chat | Said) or item.chat in sessions:
                continue
            if _holds(item, choice, tally):
                sessions[item.chat] = None
    except InvalidInput as error:
        return f"Hermes's own record of its sessions was not searched, as {error}; {fix}"
    if not sessions:
        return f"Hermes's own record of its sessions; {fix}"
    named = ", ".join(sessions)
    return f"resuming these sessions of Hermes's sends the text to the model again: {named}; {fix}"


def _holds(item: Chat | Said, choice: Choice, erased: Tally) -> bool:
    """Say whether the text was said here, or put here by recall or a memory file."""
    if isinstance(item, Chat):
        # The rest of a system prompt is Hermes's own words, among which a short text is found too.
        prompt = str(item.fields.get("system_prompt") or "")
        return item.chat in erased.sessions or any(text in prompt for text in erased.texts if text)
    texts = values_in([item.fields.get(name) for name in _SENT_TO_THE_MODEL])
    recalled = str(item.fields.get("api_content") or "")
    quoted = recalled and any(line in recalled for line in erased.quotable)
    return bool(quoted) or any(map(choice.is_in, texts))


def _earlier_erasures(runtime: Runtime, tally: Tally) -> Iterator[tuple[str, str]]:
    """Name an earlier run's unfinished jobs, whose text a second run no longer finds here."""
    with runtime.database.read() as tx:
        unfinished = erasures.unfinished(tx, runtime.profile.name)
    earlier = defaultdict(list)
    for job_id, provider, state in unfinished:
        if job_id not in tally.jobs.get(provider, ()):
            earlier[provider, state].append(str(job_id))
    for (name, state), ids in earlier.items():
        remedy = "flush" if state == State.PENDING else f"jobs retry {' '.join(ids[:_JOBS_NAMED])}"
        left = counted(len(ids), f"{state} job")
        yield name, f"an earlier forget has {left}; run `memspool {remedy}`"
