"""The mirrored entries of MEMORY.md and USER.md, as they stand now."""

import uuid
from collections.abc import Sequence

from memspool.errors import InvalidInput
from memspool.events import Action, Kind, Mirror, Origin, Target
from memspool.journal import passages
from memspool.journal.database import Row, Transaction
from memspool.journal.events import Appender, Retraction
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
    current = tx.rows(
        "SELECT id, subject, text FROM entries "
        "WHERE profile = :profile AND user_id = :user AND target = :target",
        profile=appender.profile,
        user=origin.user,
        target=target,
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


def subject_of(tx: Transaction, profile: str, provider: str, ref: str) -> str:
    """What a tool changes when it names a memory by its id: a mirrored entry, if it is one."""
    subject: str | None = tx.value(
        """
        SELECT n.subject FROM entries n
        JOIN events e ON e.profile = n.profile AND e.subject = n.subject
        JOIN deliveries d ON d.event_id = e.id JOIN streams s ON s.id = d.stream_id
        WHERE n.profile = :profile AND s.provider = :provider AND d.ref = :ref
        ORDER BY e.id DESC LIMIT 1
        """,
        profile=profile,
        provider=provider,
        ref=ref,
    )
    return subject or f"{provider}:{ref}"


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
