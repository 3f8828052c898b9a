"""Forgets a session, a user, or all that holds a text."""

import os

from sqlalchemy import delete, select

from memspool.errors import InvalidInput, JournalError, JournalTooNew
from memspool.events import Kind, decode_origin
from memspool.history.forget import report
from memspool.history.forget.choice import Choice
from memspool.history.forget.eraser import Eraser, Tally
from memspool.history.forget.finding import Found, search
from memspool.history.importing.memory_files import TARGETS, entries_in
from memspool.history.importing.run import is_running
from memspool.ingest import envelopes
from memspool.ingest.runtime import Runtime
from memspool.journal.records import copies, inbox, memory_files, tombstones
from memspool.journal.records.tombstones import Tombstone
from memspool.journal.schema import PROVIDERS, REQUESTS
from memspool.journal.search import mentions, recall_state
from memspool.results import ForgetReport

_WAIT_SECONDS = 15.0


def forget(
    runtime: Runtime,
    *,
    session: str | None = None,
    user: str | None = None,
    match: str | None = None,
    dry_run: bool = False,
    quick: bool = False,
) -> ForgetReport:
    """Erase a session, a user or a text, or with `dry_run` say what would go.

    Stopped half-way, it can be run again. It waits a little for providers, and no longer.
    `quick` does not wait, rewrite the journal's file, or look for other copies of the text.
    """
    choice = Choice.of(session, user, match)
    runtime.refresh()
    if not dry_run:
        require_spool_empty(runtime)
    if dry_run or not quick:  # the report looks for the indexed lines in Hermes's other sessions
        runtime.catch_up(index=not choice.match)
    importing = is_running(runtime.profile.home)
    in_files = _entries_in_files(runtime, choice)
    if not dry_run:  # first, so that an import adds nothing behind the search
        _add_tombstones(runtime, choice, in_files)
    found = search(runtime, choice)
    remains: list[tuple[object, str]] = []
    if dry_run:
        tally = Eraser(runtime, choice, found).count()
    else:
        wait = 0 if quick else _WAIT_SECONDS
        tally, not_cleared = carry_out(runtime, choice, found, wait, scrub=not quick)
        remains += not_cleared
    if choice.match and (importing or is_running(runtime.profile.home)):
        note = "it is running, and may add the text again; run this again when it has finished"
        remains.append(("An import", note))
    at_providers = report.providers(runtime, tally)
    remains += [] if quick else report.elsewhere(runtime, choice, found, tally)
    return {
        "erased": not dry_run,
        "turns": tally.kinds[Kind.TURN],
        "entries": len(tally.entries),
        "tool_calls": tally.kinds[Kind.TOOL],
        "titles": len(found.sessions) if choice.match else 0,
        "cancelled": tally.cancelled,
        "sessions": sorted(tally.sessions),
        "excerpts": tally.excerpts if dry_run else [],
        "providers": at_providers,
        "remains": [{"place": str(place), "note": note} for place, note in remains],
    }


def require_spool_empty(runtime: Runtime) -> None:
    """Bring waiting writes into the journal, where a search finds them, or raise."""
    if not runtime.outbox.forward():
        raise JournalError(f"nothing was erased, as spooled writes wait: {runtime.outbox.problem}")
    runtime.catch_up()


def carry_out(
    runtime: Runtime, choice: Choice, found: Found, wait: float, *, scrub: bool
) -> tuple[Tally, list[tuple[str, str]]]:
    """Erase what was found, and `wait` for providers. Also list the places not cleared."""
    tally = Eraser(runtime, choice, found).erase()
    try:
        not_cleared = _clear_traces(runtime, choice)
        if scrub and (left := runtime.database.scrub()):
            not_cleared.append(("The database server", left))
        jobs = [job for queued in tally.jobs.values() for job in queued]
        report.wait_for_jobs(runtime, jobs, wait)
        if scrub and jobs and choice.user:  # they held the user's id
            runtime.database.scrub()
    finally:
        _empty_server_logs(runtime)
    return tally, not_cleared


def _entries_in_files(runtime: Runtime, choice: Choice) -> list[str]:
    """List matching entries of the memory files, which the next comparison would copy in."""
    texts = []
    for target in TARGETS if choice.match else ():
        with runtime.database.read() as tx:
            texts += memory_files.last_seen(tx, runtime.profile.name, target) or []
        texts += entries_in(runtime, target)
    return list(filter(choice.is_in, texts))


def _add_tombstones(runtime: Runtime, choice: Choice, in_files: list[str]) -> None:
    marks = [tombstones.of_entry(text) for text in in_files]
    if choice.session:
        marks.append(tombstones.of_session(choice.session))
    if choice.user:
        marks.append(tombstones.of_user(choice.user))
    with runtime.database.write() as tx:
        tombstones.add(tx, runtime.profile.name, (Tombstone(mark, tx.now) for mark in marks))


def _clear_traces(runtime: Runtime, choice: Choice) -> list[tuple[str, str]]:
    """Clear requests, caches and copies. List each place where that fails."""
    profile = runtime.profile.name
    requests = select(*REQUESTS.c["id", "origin", "payload", "reply"]).filter_by(profile=profile)
    with runtime.database.write() as tx:
        for target in TARGETS:
            memory_files.drop_forgotten(tx, profile, target)
        for request_id, encoded, question, reply in tx.execute(requests).all():
            origin, text = decode_origin(encoded), f"{question} {reply or ''}"
            named = choice.covers(origin) or choice.is_in(text) or choice.clear(origin) != origin
            if named and choice.reaches(origin):
                tx.execute(delete(REQUESTS).filter_by(id=request_id))
        known = tx.execute(select(PROVIDERS.c.provider).filter_by(profile=profile)).scalars()
        for name in {runtime.profile.settings.provider, *known}:
            recall_state.invalidate(tx, profile, name)
        copies.drop_all(tx, profile)
        mentions.expire(tx)
    _drop_refused(runtime, choice)
    remains = []
    if not (runtime.cache.purge() or runtime.cache.purge()):
        note = "it did not answer; its cached recall is never shown again, and expires in a day"
        remains.append(("Redis", note))
    return remains


def _drop_refused(runtime: Runtime, choice: Choice) -> None:
    """Delete matching writes that the journal has refused, and damaged ones, whoever's."""

    def goes(stored: str) -> bool:
        try:
            origin = envelopes.decode(stored)[1].origin
        except (InvalidInput, JournalTooNew):
            return choice.reach is None
        return choice.reaches(origin) and (choice.covers(origin) or choice.is_in(stored))

    for path in runtime.outbox.spool.refused.glob("*"):
        if goes(path.read_text(errors="replace")):
            path.unlink(missing_ok=True)
    with runtime.database.write() as tx:
        inbox.remove(tx, [x.id for x in inbox.held(tx, runtime.profile.name) if goes(x.body)])


def _empty_server_logs(runtime: Runtime) -> None:
    """Empty the logs of providers' servers that Memspool started, which may quote the text."""
    for path in runtime.stack.directory.glob("*.log*"):
        if not path.name.startswith(runtime.stack.log.name):
            os.truncate(path, 0)
