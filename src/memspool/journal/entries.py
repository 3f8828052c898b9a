"""The mirrored entries of MEMORY.md and USER.md, as they stand now."""

import uuid

from memspool.errors import InvalidInput
from memspool.events import Action, Mirror, Origin, Target
from memspool.journal import passages
from memspool.journal.database import Row, Transaction
from memspool.journal.events import Appender, Retraction

_LABELS = {"memory": "Note", "user": "About the user"}


def mirror(
    appender: Appender, origin: Origin, action: Action, target: Target, text: str, fragment: str
) -> None:
    """Apply one change. `fragment` picks the entry to replace or remove."""
    tx = appender.tx
    scope = {"profile": appender.profile, "user": origin.user, "target": target}
    current = tx.rows(
        "SELECT id, subject, text FROM entries "
        "WHERE profile = :profile AND user_id = :user AND target = :target",
        **scope,
    )
    entry = None if action == "add" else _find(list(current), fragment, target)
    if twin := next((row for row in current if row.text == text), None):
        if entry is None or entry is twin:
            return
        action, text = (
            "remove",
            "",
        )  # replacing one entry by a copy of another leaves just the other

    subject = entry.subject if entry else f"entry:{uuid.uuid4()}"
    previous = entry.text if entry else fragment
    if entry:
        tx.run("DELETE FROM entries WHERE id = :id", id=entry.id)
        passages.remove_subject(tx, appender.profile, subject)
    if text:
        tx.run(
            "INSERT INTO entries (profile, user_id, target, subject, text) "
            "VALUES (:profile, :user, :target, :subject, :text)",
            subject=subject,
            text=text,
            **scope,
        )
    appender.append(
        origin,
        Mirror(action, target, text, previous),
        subject=subject,
        excerpts=passages.of_note(_LABELS[target], text),
        retracts=None if action == "add" else Retraction(text=previous),
    )


def unindex_by_ref(tx: Transaction, profile: str, provider: str, ref: str) -> None:
    """Take out of recall the entry whose copy at the provider a tool is changing."""
    rows = tx.rows(
        """
        SELECT DISTINCT n.subject FROM entries n
        JOIN events e ON e.profile = n.profile AND e.subject = n.subject
        JOIN passages p ON p.event_id = e.id
        JOIN deliveries d ON d.event_id = e.id JOIN streams s ON s.id = d.stream_id
        WHERE n.profile = :profile AND s.provider = :provider AND d.ref = :ref
        """,
        profile=profile,
        provider=provider,
        ref=ref,
    )
    for row in rows:
        passages.remove_subject(tx, profile, row.subject)


def _find(current: list[Row], fragment: str, target: Target) -> Row | None:
    matches = [row for row in current if row.text == fragment]
    matches = matches or [row for row in current if fragment in row.text]
    if len(matches) > 1:
        raise InvalidInput(
            f"old_text matches {len(matches)} entries of {target!r}; give more of the entry's text"
        )
    return matches[0] if matches else None
