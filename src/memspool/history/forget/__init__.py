"""Forgets a session, a user, or all that holds a text."""

import os
from typing import Any

from memspool.errors import InvalidInput, JournalError
from memspool.events import Kind, Origin
from memspool.history.forget import report
from memspool.history.forget.choice import Choice
from memspool.history.forget.eraser import Eraser
from memspool.history.forget.finding import Found, search
from memspool.history.importing.memory_files import TARGETS, entries_in
from memspool.history.importing.run import is_running
from memspool.ingest.runtime import Runtime
from memspool.journal import removal
from memspool.journal.records import memory_files, tombstones
from memspool.journal.records.tombstones import Tombstone
from memspool.journal.search import recall_state

_WAIT_SECONDS = 15.0


def forget(
    runtime: Runtime,
    *,
    session: str | None = None,
    user: str | None = None,
    match: str | None = None,
    dry_run: bool = False,
) -> dict[str, Any]:
    """Erase, or with `dry_run` say what would go. `docs/history.md` describes the result.

    Stopped half-way, it can be run again. It waits a little for providers, and no longer.
    """
    choice = Choice.of(session, user, match)
    runtime.refresh()
    if not dry_run and not runtime.outbox.forward():
        raise JournalError(f"nothing was erased, as spooled writes wait: {runtime.outbox.problem}")
    importing = is_running(runtime.profile.home)
    in_files = _entries_in_files(runtime, choice)
    if not dry_run:
        _bury(runtime, choice, in_files)  # first, so that an import adds nothing behind the search
    found = search(runtime, choice)
    eraser = Eraser(runtime, choice, found)
    remains = []
    if dry_run:
        tally = eraser.count()
    else:
        tally = eraser.erase()
        try:
            remains = _clear_traces(runtime, choice)
            jobs = [job for queued in tally.jobs.values() for job in queued]
            report.wait_for_jobs(runtime, jobs, _WAIT_SECONDS)
            if jobs and choice.user:  # they held the user's id
                runtime.database.scrub()
        finally:
            _empty_server_logs(runtime)
    if choice.match and (importing or is_running(runtime.profile.home)):
        note = "it is running, and may add the text again; run this again when it has finished"
        remains.append({"place": "An import", "note": note})
    return {
        "erased": not dry_run,
        "turns": tally.kinds[Kind.TURN],
        "entries": len(tally.entries),
        "tool_calls": tally.kinds[Kind.TOOL],
        "titles": _titles(choice, found),
        "cancelled": tally.cancelled,
        "sessions": sorted(tally.sessions),
        "excerpts": tally.excerpts if dry_run else [],
        "providers": report.providers(runtime, tally, dry_run=dry_run),
        "remains": [*remains, *report.elsewhere(runtime, choice, found, tally)],
    }


def _entries_in_files(runtime: Runtime, choice: Choice) -> list[str]:
    """The journal may never have seen them, and would copy them at the next comparison."""
    texts = []
    for target in TARGETS if choice.match else ():
        with runtime.database.read() as tx:
            texts += memory_files.last_seen(tx, runtime.profile.name, target) or []
        texts += entries_in(runtime, target)
    return list(filter(choice.is_in, texts))


def _bury(runtime: Runtime, choice: Choice, in_files: list[str]) -> None:
    marks = [tombstones.of_entry(text) for text in in_files]
    if choice.session:
        marks.append(tombstones.of_session(choice.session))
    if choice.user:
        marks.append(tombstones.of_user(choice.user))
    with runtime.database.write() as tx:
        tombstones.add(tx, runtime.profile.name, (Tombstone(mark, tx.now) for mark in marks))


def _clear_traces(runtime: Runtime, choice: Choice) -> list[dict[str, str]]:
    def chosen(origin: Origin, text: str) -> bool:
        return choice.covers(origin) or choice.is_in(text) or choice.clear(origin) != origin

    profile = runtime.profile
    with runtime.database.write() as tx:
        for target in TARGETS:
            memory_files.drop_forgotten(tx, profile.name, target)
        removal.drop_requests(tx, profile.name, chosen)
        for name in {profile.settings.provider, *removal.providers_known(tx, profile.name)}:
            recall_state.invalidate(tx, profile.name, name)
    _drop_refused(runtime, choice)
    remains = []
    if not (runtime.cache.purge() or runtime.cache.purge()):
        cure = "it did not answer; its cached recall is never shown again, and expires in a day"
        remains.append({"place": "Redis", "note": cure})
    if note := runtime.database.scrub():
        remains.append({"place": "The database server", "note": note})
    return remains


def _drop_refused(runtime: Runtime, choice: Choice) -> None:
    """Spooled writes that the journal would not take. A damaged one could be anybody's."""
    spool = runtime.outbox.spool
    for path in spool.refused.glob("*"):
        try:
            found = spool.read(path)
        except InvalidInput:
            found = None
        text = path.read_text(errors="replace")
        if found is None or choice.covers(found[1].origin) or choice.is_in(text):
            path.unlink(missing_ok=True)


def _empty_server_logs(runtime: Runtime) -> None:
    """A provider's server that Memspool started may quote what it was sent."""
    for path in runtime.stack.directory.glob("*.log*"):
        if not path.name.startswith(runtime.stack.log.name):
            os.truncate(path, 0)


def _titles(choice: Choice, found: Found) -> int:
    """Sessions that lose their title or a person's name."""
    return len(found.sessions) if choice.match else 0
