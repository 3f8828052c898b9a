"""Keeps the mirrored entries of MEMORY.md and USER.md, and journals the writes to memories."""

import uuid
from collections.abc import Sequence

from sqlalchemy import Row, bindparam, delete, exists, insert, select, update

from memspool.errors import InvalidInput
from memspool.events import Action, Kind, Mirror, Origin, Target, ToolUse, decode_origin
from memspool.journal.db.database import Transaction, chunks
from memspool.journal.queue.jobs import Lease, State, in_state
from memspool.journal.records.events import Appended, Appender, Retraction
from memspool.journal.schema import ENTRIES, EVENTS, JOBS, PASSAGES, STREAMS
from memspool.journal.search import passages
from memspool.journal.search.passages import Passage
from memspool.text.redact import REDACTED, is_mixed

_LABELS = {"memory": "Note", "user": "About the user"}

WRITES_IT = (EVENTS.c.profile == ENTRIES.c.profile) & (EVENTS.c.subject == ENTRIES.c.subject)
"""The condition that an event is a write to an entry."""

_Entry = Row[int, str, str]
_IN_FILE = select(ENTRIES.c.id, ENTRIES.c.subject, ENTRIES.c.text).filter_by(
    profile=bindparam("profile"), user_id=bindparam("user"), target=bindparam("target")
)
_WITH_TEXT = _IN_FILE.where(ENTRIES.c.text.in_([bindparam("text"), bindparam("fragment")]))
_ADD = insert(ENTRIES)


def mirror(
    appender: Appender,
    origin: Origin,
    action: Action,
    target: Target,
    text: str,
    fragment: str,
    *,
    whole: bool = False,
) -> None:
    """Apply one change. `fragment` picks the entry to replace or remove, and may be its `whole`."""
    tx, profile = appender.tx, appender.profile
    candidates = _WITH_TEXT if whole or action == "add" else _IN_FILE
    file = {"profile": profile, "user": origin.user, "target": target}
    current = tx.execute(candidates, **file, text=text, fragment=fragment).all()
    if whole:
        entry = next((row for row in current if row.text == fragment), None)
    else:
        entry = None if action == "add" else _find(current, fragment, target)
    if twin := next((row for row in current if row.text == text), None):
        # Replacing one entry by a copy of another leaves the other.
        if entry is not twin and (entry or whole):
            action, text = "remove", ""
        elif _changed_by_a_tool(tx, profile, twin.subject):
            action, entry = "replace", twin
        else:
            return

    subject = entry.subject if entry else f"entry:{uuid.uuid4()}"
    previous = entry.text if entry else fragment
    if entry:
        tx.execute(delete(ENTRIES).filter_by(id=entry.id))
        passages.remove_subject(tx, profile, subject)
    if text:
        add(tx, profile, origin.user, target, subject, text)
    appender.append(
        origin,
        Mirror(action, target, text, previous),
        subject=subject,
        excerpts=excerpts_of(target, text),
        retracts=None if action == "add" else Retraction(text=previous),
    )


def excerpts_of(target: Target, text: str) -> list[Passage]:
    """Split an entry into passages, labelled by its file."""
    return passages.of_note(_LABELS[target], text)


def check(tx: Transaction, profile: str, origin: Origin, change: Mirror) -> None:
    """Raise if `mirror` would refuse a change now."""
    file = {"profile": profile, "user": origin.user, "target": change.target}
    _find(tx.execute(_IN_FILE, **file).all(), change.previous, change.target)


def tool_write(
    appender: Appender,
    origin: Origin,
    use: ToolUse,
    remembers: str,
    ref: str | None,
    *,
    retracts: bool,
) -> Appended:
    """Journal a tool's write. `ref` names the memory that it changes, which may be an entry."""
    tx, profile = appender.tx, appender.profile
    subject = None
    if ref:
        entries = _stored_as(tx, profile, appender.provider, ref)
        own = (entry.subject for entry in entries if entry.user_id == origin.user)
        subject = next(own, f"{appender.provider}:{ref}")
        if retracts:
            passages.remove_subject(tx, profile, subject, origin.user)
    return appender.append(
        origin,
        use,
        subject=subject,
        excerpts=passages.of_note("Note", remembers),
        retracts=Retraction(ref=ref) if retracts else None,
    )


def add(tx: Transaction, profile: str, user: str, target: Target, subject: str, text: str) -> None:
    """Store an entry, without journaling an event for it."""
    tx.execute(_ADD, profile=profile, user_id=user, target=target, subject=subject, text=text)


def take(tx: Transaction, profile: str, subjects: Sequence[str]) -> set[str]:
    """Delete these entries, and return those that existed and that no tool had retracted."""
    indexed = exists().where(WRITES_IT, EVENTS.c.kind == Kind.MIRROR)
    indexed = indexed.where(PASSAGES.c.event_id == EVENTS.c.id)
    standing: set[str] = set()
    for some in chunks(subjects):
        chosen = (ENTRIES.c.profile == profile) & ENTRIES.c.subject.in_(some)
        standing.update(tx.execute(select(ENTRIES.c.subject).where(chosen, indexed)).scalars())
        tx.execute(delete(ENTRIES).where(chosen))
    return standing


def link_tool_write(tx: Transaction, lease: Lease, event_id: int) -> None:
    """Note that a tool has changed another user's entry, now that the provider has allowed it."""
    subject = tx.execute(select(EVENTS.c.subject).filter_by(id=event_id)).scalar() or ""
    ref = subject.removeprefix(f"{lease.provider}:")
    for entry in _stored_as(tx, lease.profile, lease.provider, ref):
        if not decode_origin(entry.origin).isolated:
            tx.execute(update(EVENTS).filter_by(id=event_id), subject=entry.subject)
            passages.remove_subject(tx, lease.profile, entry.subject)
            return


def last_sent_origin(tx: Transaction, lease: Lease, subject: str | None) -> Origin | None:
    """Return the origin of the last write of an entry or a fact that this stream delivered."""
    writes = select(EVENTS.c.origin).filter_by(profile=lease.profile, subject=subject or "")
    writes = writes.filter_by(kind=Kind.MIRROR).order_by(EVENTS.c.id.desc()).limit(1)
    sent = writes.join(JOBS).filter_by(stream_id=lease.stream_id).where(in_state(State.DELIVERED))
    origin = tx.execute(sent).scalar()
    return decode_origin(origin) if origin else None


def _stored_as(tx: Transaction, profile: str, provider: str, ref: str) -> list[Row[str, str, str]]:
    """Find the entries that have this id at the provider, newest first."""
    found = select(ENTRIES.c.subject, ENTRIES.c.user_id, EVENTS.c.origin)
    found = found.join_from(ENTRIES, EVENTS, WRITES_IT).where(ENTRIES.c.profile == profile)
    found = found.join(JOBS).filter_by(ref=ref).join(STREAMS).filter_by(provider=provider)
    return list(tx.execute(found.order_by(EVENTS.c.id.desc())))


def _changed_by_a_tool(tx: Transaction, profile: str, subject: str) -> bool:
    writes = select(EVENTS.c.kind).filter_by(profile=profile, subject=subject)
    return tx.execute(writes.order_by(EVENTS.c.id.desc()).limit(1)).scalar() == Kind.TOOL


def _find(current: Sequence[_Entry], fragment: str, target: Target) -> _Entry | None:
    matches = [row for row in current if row.text == fragment]
    matches = matches or [row for row in current if fragment in row.text]
    if len(matches) > 1:
        raise InvalidInput(
            f"old_text matches {len(matches)} entries of {target!r}; give more of the entry's text"
        )
    hidden = any(REDACTED in row.text for row in current)
    if not matches and hidden and any(map(is_mixed, fragment.split())):
        raise InvalidInput(
            f"old_text matches no entry of {target!r}, and may quote a credential that was "
            "redacted from one; give other words of the entry"
        )
    return matches[0] if matches else None
