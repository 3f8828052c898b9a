"""The mirrored entries of MEMORY.md and USER.md, as they stand now."""

import uuid
from collections.abc import Sequence

from memspool.errors import InvalidInput
from memspool.events import Action, Kind, Mirror, Origin, Target, ToolUse, decode_origin
from memspool.journal.db.database import Row, Transaction
from memspool.journal.queue.jobs import Lease
from memspool.journal.records.events import Appended, Appender, Retraction
from memspool.journal.search import passages
from memspool.text.redact import REDACTED, is_mixed

_LABELS = {"memory": "Note", "user": "About the user"}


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
    tx = appender.tx
    exact = " AND text IN (:text, :fragment)" if whole or action == "add" else ""
    current = tx.rows(
        "SELECT id, subject, text FROM entries "
        f"WHERE profile = :profile AND user_id = :user AND target = :target{exact}",
        profile=appender.profile,
        user=origin.user,
        target=target,
        text=text,
        fragment=fragment,
    )
    if whole:
        entry = next((row for row in current if row.text == fragment), None)
    else:
        entry = None if action == "add" else _find(list(current), fragment, target)
    if twin := next((row for row in current if row.text == text), None):
        # Replacing one entry by a copy of another leaves the other.
        if entry is not twin and (entry or whole):
            action, text = "remove", ""
        elif _changed_by_a_tool(tx, appender.profile, twin.subject):
            action, entry = "replace", twin
        else:
            return

    subject = entry.subject if entry else f"entry:{uuid.uuid4()}"
    previous = entry.text if entry else fragment
    if entry:
        tx.run("DELETE FROM entries WHERE id = :id", id=entry.id)
        passages.remove_subject(tx, appender.profile, subject)
    if text:
        add(tx, appender.profile, origin.user, target, subject, text)
    appender.append(
        origin,
        Mirror(action, target, text, previous),
        subject=subject,
        excerpts=passages.of_note(_LABELS[target], text),
        retracts=None if action == "add" else Retraction(text=previous),
    )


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
    tx.run(
        "INSERT INTO entries (profile, user_id, target, subject, text) "
        "VALUES (:profile, :user, :target, :subject, :text)",
        profile=profile,
        user=user,
        target=target,
        subject=subject,
        text=text,
    )


def take(tx: Transaction, profile: str, subjects: Sequence[str]) -> set[str]:
    """Drop these entries. Returns those that stood, and that no tool had retracted."""
    chosen = "FROM entries WHERE profile = :profile AND subject IN :ids"
    standing = tx.rows(
        f"SELECT subject {chosen} AND EXISTS (SELECT 1 FROM events e "
        "JOIN passages p ON p.event_id = e.id WHERE e.profile = entries.profile "
        "AND e.subject = entries.subject AND e.kind = 'mirror_write')",
        profile=profile,
        ids=list(subjects),
    )
    tx.run(f"DELETE {chosen}", profile=profile, ids=list(subjects))
    return {row.subject for row in standing}


def link_tool_write(tx: Transaction, lease: Lease, event_id: int) -> None:
    """Note that a tool has changed another user's entry, now that the provider has allowed it."""
    subject = tx.value("SELECT subject FROM events WHERE id = :id", id=event_id) or ""
    ref = subject.removeprefix(f"{lease.provider}:")
    for entry in _stored_as(tx, lease.profile, lease.provider, ref):
        if not decode_origin(entry.origin).isolated:
            sql = "UPDATE events SET subject = :subject WHERE id = :id"
            tx.run(sql, id=event_id, subject=entry.subject)
            passages.remove_subject(tx, lease.profile, entry.subject)
            return


def last_sent_origin(tx: Transaction, lease: Lease, subject: str | None) -> Origin | None:
    """Return the origin of the last write of an entry or a fact that this stream delivered."""
    origin = tx.value(
        """
        SELECT e.origin FROM events e JOIN deliveries d ON d.event_id = e.id
        WHERE e.profile = :profile AND e.subject = :subject AND d.stream_id = :stream_id
            AND d.state = 'delivered' AND e.kind = 'mirror_write'
        ORDER BY e.id DESC LIMIT 1
        """,
        profile=lease.profile,
        subject=subject,
        stream_id=lease.stream_id,
    )
    return decode_origin(origin) if origin else None


def _stored_as(tx: Transaction, profile: str, provider: str, ref: str) -> Sequence[Row]:
    """Find the entries that have this id at the provider, newest first."""
    return tx.rows(
        """
        SELECT n.subject, n.user_id, e.origin FROM entries n
        JOIN events e ON e.profile = n.profile AND e.subject = n.subject
        JOIN deliveries d ON d.event_id = e.id JOIN streams s ON s.id = d.stream_id
        WHERE n.profile = :profile AND s.provider = :provider AND d.ref = :ref
        ORDER BY e.id DESC
        """,
        profile=profile,
        provider=provider,
        ref=ref,
    )


def _changed_by_a_tool(tx: Transaction, profile: str, subject: str) -> bool:
    last = tx.value(
        "SELECT kind FROM events WHERE profile = :profile AND subject = :subject "
        "ORDER BY id DESC LIMIT 1",
        profile=profile,
        subject=subject,
    )
    return bool(last == Kind.TOOL)


def _find(current: list[Row], fragment: str, target: Target) -> Row | None:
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
