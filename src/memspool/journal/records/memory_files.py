"""Follows MEMORY.md and USER.md, whose changes come both as reports and by comparison.

The journal keeps each file's entries as last seen. A change is mirrored by whichever way notices it
first, and the other then finds nothing to do. The files belong to the whole profile, while a
mirrored entry belongs to the user who wrote it.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

from sqlalchemy import bindparam, delete, select

from memspool.events import IMPORTED, Action, Kind, Mirror, Origin, Target, decode_origin
from memspool.journal.db.database import Transaction, upsert
from memspool.journal.records import entries, tombstones
from memspool.journal.records.events import Appender
from memspool.journal.schema import ENTRIES, EVENTS, MEMORY_FILES

_GUESSED = "found_by_comparison"
_MOST_PAIRS = 2500  # of a removed and a new entry; beyond it, none is taken for the other's edit

_LAST_SEEN = select(MEMORY_FILES.c.entries).filter_by(
    profile=bindparam("profile"), target=bindparam("target")
)


def last_seen(tx: Transaction, profile: str, target: Target) -> list[str] | None:
    """Return a file's entries as last seen, or None if the file is not followed."""
    stored = tx.execute(_LAST_SEEN, profile=profile, target=target).scalar()
    return None if stored is None else list(json.loads(stored))


def unchanged(tx: Transaction, profile: str, target: Target, now: Sequence[str]) -> bool:
    """Say whether a comparison with these entries would find nothing to do."""
    seen = last_seen(tx, profile, target)
    return seen is not None and (seen == [*now] or seen == _unforgotten(tx, profile, target, now))


def drop_forgotten(tx: Transaction, profile: str, target: Target) -> None:
    """Take forgotten entries out of the journal's copy of a file."""
    if (seen := last_seen(tx, profile, target)) is not None:
        _remember(tx, profile, target, seen)


def stop_following(tx: Transaction, profile: str) -> None:
    """Delete the journal's copies of the files."""
    tx.execute(delete(MEMORY_FILES).filter_by(profile=profile))


def skip_to(tx: Transaction, profile: str, target: Target, now: Sequence[str]) -> None:
    """Skip the changes since the last comparison, except for removals of mirrored entries."""
    if (before := last_seen(tx, profile, target)) is not None:
        mirrored = _owners(tx, profile, target)
        _remember(tx, profile, target, list(dict.fromkeys([*filter(mirrored.get, before), *now])))


def compare(appender: Appender, origin: Origin, target: Target, now: Sequence[str]) -> None:
    """Mirror what has changed. What a file holds when it is first seen is no change."""
    tx, profile = appender.tx, appender.profile
    before = last_seen(tx, profile, target)
    now = _unforgotten(tx, profile, target, now)
    _remember(tx, profile, target, now)
    if before is None:
        return
    origin = replace(origin, labels={**(origin.labels or {}), _GUESSED: "true"})
    known, kept = {*before, *_owners(tx, profile, target)}, set(now)
    new = [text for text in now if text not in known]
    removed = [text for text in before if text not in kept]
    look_for_edits = len(removed) * len(new) <= _MOST_PAIRS
    for old in removed:
        [text] = get_close_matches(old, new if look_for_edits else [], n=1) or [""]
        if text:
            new.remove(text)
        _change(appender, origin, target, old, text)
    for text in new:
        entries.mirror(appender, origin, "add", target, text, "")


def report(appender: Appender, origin: Origin, change: Mirror, now: Sequence[str] | None) -> None:
    """Mirror a change that the host has reported. `now` is None if there is no such file."""
    tx, profile, target = appender.tx, appender.profile, change.target
    seen = last_seen(tx, profile, target) or []
    owners = _owners(tx, profile, target)
    for owner in owners.get(change.text, ()):
        if _GUESSED in (owner.labels or {}) and owner.user != origin.user:
            # Another user's turn ended between the write and this report of it.
            entries.mirror(appender, owner, "remove", target, "", change.text)
            entries.mirror(appender, origin, "add", target, change.text, "")
            return
    known = {*seen, *owners} if change.previous else set()
    matches = known & {change.previous} or {text for text in known if change.previous in text}
    if len(matches) == 1:
        [old] = matches
        _change(appender, origin, target, old, change.text)
        seen = [text for text in seen if text != old]
    elif now is None or change.action == "add":
        entries.mirror(appender, origin, change.action, target, change.text, change.previous)
    else:  # the file tells more than this fragment does
        compare(appender, origin, target, now)
        return
    if change.text in (now or ()) and change.text not in seen:
        seen.append(change.text)
        place = {text: number for number, text in enumerate(now or ())}
        seen.sort(key=lambda text: place.get(text, len(place)))  # its last entry marks its end
    _remember(tx, profile, target, seen)


def speaker_at(tx: Transaction, profile: str, when: float) -> Origin | None:
    """Return the origin of the last turn before that time."""
    turns = select(EVENTS.c.origin).filter_by(profile=profile, kind=Kind.TURN)
    last = turns.where(EVENTS.c.created_at <= when).order_by(EVENTS.c.id.desc()).limit(1)
    origin = tx.execute(last).scalar()
    return decode_origin(origin) if origin else None


def _change(appender: Appender, origin: Origin, target: Target, old: str, text: str) -> None:
    """Replace or remove an entry. Another user's is removed, and the new one is added anew."""
    owners = _owners(appender.tx, appender.profile, target, old).get(old)
    if owners and old == text:
        return
    for owner in owners or ():
        if owner.user != origin.user:
            entries.mirror(appender, owner, "remove", target, "", old)
    # An imported entry may be anyone's at the provider.
    theirs = (each.user == origin.user or IMPORTED in (each.labels or {}) for each in owners or ())
    if not owners or any(theirs):
        action: Action = "replace" if text else "remove"
        entries.mirror(appender, origin, action, target, text, old, whole=True)
    elif text:
        entries.mirror(appender, origin, "add", target, text, "")


def _owners(
    tx: Transaction, profile: str, target: Target, text: str | None = None
) -> dict[str, list[Origin]]:
    """Return who has mirrored each entry, or only the one with this text."""
    writes = select(EVENTS.c.origin).filter_by(kind=Kind.MIRROR).where(entries.WRITES_IT)
    last_writer = writes.order_by(EVENTS.c.id.desc()).limit(1).scalar_subquery()
    found = select(ENTRIES.c.text, last_writer).filter_by(profile=profile, target=target)
    owners: dict[str, list[Origin]] = {}
    for entry, origin in tx.execute(found if text is None else found.filter_by(text=text)):
        owners.setdefault(entry, []).append(decode_origin(origin))
    return owners


def _unforgotten(tx: Transaction, profile: str, target: Target, texts: Sequence[str]) -> list[str]:
    """Leave out forgotten entries that are still in the file, unless they were written anew."""
    marks = {text: tombstones.of_entry(text) for text in texts}
    gone = tombstones.find(tx, profile, list(marks.values()))
    mirrored = _owners(tx, profile, target) if gone else {}
    return [text for text in texts if marks[text] not in gone or text in mirrored]


def _remember(tx: Transaction, profile: str, target: Target, texts: Sequence[str]) -> None:
    seen = {"entries": json.dumps(_unforgotten(tx, profile, target, texts), ensure_ascii=False)}
    file = upsert(MEMORY_FILES).values(profile=profile, target=target, **seen)
    tx.execute(file.on_conflict_do_update(index_elements=["profile", "target"], set_=seen))
