"""Takes the entries that a chat's user has had forgotten out of MEMORY.md and USER.md.

The files belong to the whole profile. An entry is its writer's, or the owner's if nobody wrote it.
"""

import fcntl
from collections.abc import Sequence

from sqlalchemy import select

from memspool.config.editing import write_atomically
from memspool.config.files import privately, read_text
from memspool.events import Kind, Target
from memspool.history.forget.choice import Choice
from memspool.history.importing.memory_files import BETWEEN_ENTRIES, TARGETS, entries_in, path_of
from memspool.ingest.runtime import Runtime
from memspool.journal.records import tombstones
from memspool.journal.records.entries import WRITES_IT
from memspool.journal.records.memory_files import drop_forgotten
from memspool.journal.records.tombstones import Tombstone
from memspool.journal.schema import ENTRIES, EVENTS


def matches(runtime: Runtime, choice: Choice) -> list[tuple[Target, str]]:
    """List the files' entries that have the text, whoever wrote them."""
    return [(t, text) for t in TARGETS for text in entries_in(runtime, t) if choice.is_in(text)]


def unowned_matches(runtime: Runtime, choice: Choice) -> list[str]:
    """List the matching entries that nobody has mirrored, if it is the owner who asks."""
    if choice.reach and (choice.reach.asker.user or choice.reach.asker.group):
        return []
    mirrored = _last_writes(runtime)
    return [text for _, text in matches(runtime, choice) if text not in mirrored]


def remove(runtime: Runtime, choice: Choice, unowned: Sequence[str], events: Sequence[int]) -> None:
    """Remove the `unowned` entries, and the matching ones that only these events have written."""
    erased, profile = set(events), runtime.profile.name
    written = [text for text, writes in _last_writes(runtime).items() if writes <= erased]
    for target, text in matches(runtime, choice):
        if text in written or text in unowned:
            # First, or a comparison would journal the removal, and the text with it.
            with runtime.database.write() as tx:
                tombstones.add(tx, profile, [Tombstone(tombstones.of_entry(text), tx.now)])
                drop_forgotten(tx, profile, target)
            _remove_entry(runtime, target, text)


def _last_writes(runtime: Runtime) -> dict[str, set[int]]:
    """Return the text of each mirrored entry, with the last write of each user who has it."""
    writes = select(EVENTS.c.id).filter_by(kind=Kind.MIRROR).where(WRITES_IT)
    last = writes.order_by(EVENTS.c.id.desc()).limit(1).scalar_subquery()
    found: dict[str, set[int]] = {}
    with runtime.database.read() as tx:
        entries = select(ENTRIES.c.text, last).filter_by(profile=runtime.profile.name)
        for text, event_id in tx.execute(entries):
            found.setdefault(text, set()).add(event_id)
    return found


def _remove_entry(runtime: Runtime, target: Target, text: str) -> None:
    """Rewrite a file without an entry, under the lock that Hermes's memory tool takes."""
    path = path_of(runtime, target)
    with open(f"{path}.lock", "ab", opener=privately) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        entries = (part.strip() for part in BETWEEN_ENTRIES.split(read_text(path)))
        kept = [each for each in entries if each and runtime.cleaner.text(each).strip() != text]
        write_atomically(path, "\n§\n".join(kept))
