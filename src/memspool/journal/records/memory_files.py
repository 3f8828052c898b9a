"""Follows MEMORY.md and USER.md, whose changes come both as reports and by comparison.

The journal keeps each file's entries as last seen. A change is mirrored by whichever way notices it
first, and the other then finds nothing to do. The files belong to the whole profile, while a
mirrored entry belongs to the user who wrote it.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

from memspool.events import IMPORTED, Action, Mirror, Origin, Target, decode_origin
from memspool.journal.db.database import Transaction
from memspool.journal.records import entries, tombstones
from memspool.journal.records.events import Appender

_THIS = "profile = :profile AND target = :target"
_GUESSED = "found_by_comparison"
_MOST_PAIRS = 2500  # of a removed and a new entry; beyond it, none is taken for the other's edit


def last_seen(tx: Transaction, profile: str, target: Target) -> list[str] | None:
    stored = tx.value(
        f"SELECT entries FROM memory_files WHERE {_THIS}", profile=profile, target=target
    )
    return None if stored is None else list(json.loads(stored))


def unchanged(tx: Transaction, profile: str, target: Target, now: Sequence[str]) -> bool:
    seen = last_seen(tx, profile, target)
    if seen is None:
        return False
    return seen == list(now) or seen == _unforgotten(tx, profile, target, now)


def drop_forgotten(tx: Transaction, profile: str, target: Target) -> None:
    if (seen := last_seen(tx, profile, target)) is not None:
        _remember(tx, profile, target, seen)


def stop_following(tx: Transaction, profile: str) -> None:
    tx.run("DELETE FROM memory_files WHERE profile = :profile", profile=profile)


def skip_to(tx: Transaction, profile: str, target: Target, now: Sequence[str]) -> None:
    """Of the changes since the last comparison, leave only the removals of mirrored entries."""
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
    """Whose turn was the last by then."""
    origin = tx.value(
        "SELECT origin FROM events WHERE profile = :profile AND kind = 'sync_turn' "
        "AND created_at <= :when ORDER BY id DESC LIMIT 1",
        profile=profile,
        when=when,
    )
    return decode_origin(origin) if origin else None


def _change(appender: Appender, origin: Origin, target: Target, old: str, text: str) -> None:
    """One user's words never replace another's: the old entry goes, and the new one is theirs."""
    owners = _owners(appender.tx, appender.profile, target, old).get(old)
    if owners and old == text:
        return
    for owner in owners or ():
        if owner.user != origin.user:
            entries.mirror(appender, owner, "remove", target, "", old)
    # An imported entry may be anyone's at the provider.
    theirs = (
        owner.user == origin.user or IMPORTED in (owner.labels or {}) for owner in owners or ()
    )
    if not owners or any(theirs):
        action: Action = "replace" if text else "remove"
        entries.mirror(appender, origin, action, target, text, old, whole=True)
    elif text:
        entries.mirror(appender, origin, "add", target, text, "")


def _owners(
    tx: Transaction, profile: str, target: Target, text: str | None = None
) -> dict[str, list[Origin]]:
    """Return who has mirrored each entry, or only the one with this text."""
    rows = tx.rows(
        f"""
        SELECT text, (SELECT origin FROM events e WHERE e.profile = entries.profile
            AND e.subject = entries.subject AND e.kind = 'mirror_write' ORDER BY e.id DESC LIMIT 1
        ) AS origin FROM entries WHERE {_THIS} AND text = COALESCE(:text, text)
        """,
        profile=profile,
        target=target,
        text=text,
    )
    owners: dict[str, list[Origin]] = {}
    for row in rows:
        owners.setdefault(row.text, []).append(decode_origin(row.origin))
    return owners


def _unforgotten(tx: Transaction, profile: str, target: Target, texts: Sequence[str]) -> list[str]:
    """A forgotten entry may still be in the file. It counts only if it was written anew."""
    marks = {text: tombstones.of_entry(text) for text in texts}
    gone = tombstones.among(tx, profile, list(marks.values()))
    mirrored = _owners(tx, profile, target) if gone else {}
    return [text for text in texts if marks[text] not in gone or text in mirrored]


def _remember(tx: Transaction, profile: str, target: Target, texts: Sequence[str]) -> None:
    tx.run(
        "INSERT INTO memory_files (profile, target, entries) VALUES (:profile, :target, :entries) "
        "ON CONFLICT (profile, target) DO UPDATE SET entries = excluded.entries",
        profile=profile,
        target=target,
        entries=json.dumps(_unforgotten(tx, profile, target, texts), ensure_ascii=False),
    )
