"""Finds the jobs that an operator asks for, and their attempts."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from memspool.journal.db.database import Transaction
from memspool.journal.queue.jobs import JOBS, SUMMARY, Job, loaded

# REPLACE finds a part of a text on both databases, and has no wildcards.
_CONDITIONS = {
    "provider": "s.provider = :provider",
    "session": "REPLACE(e.origin, :session, '') <> e.origin",
    "user": "e.user_id = :user",
    "older_than": "e.created_at < :now - :older_than",
    "newer_than": "e.created_at >= :now - :newer_than",
    "error": "REPLACE(LOWER(d.error), LOWER(:error), '') <> LOWER(d.error)",
}


@dataclass(frozen=True, kw_only=True)
class Filter:
    """A job must meet all that are given. Ages are in seconds."""

    states: Sequence[str] = ()
    kinds: Sequence[str] = ()
    provider: str | None = None
    session: str | None = None
    user: str | None = None
    older_than: float | None = None
    newer_than: float | None = None
    error: str | None = None


@dataclass(frozen=True)
class Found(Job):
    user: str | None
    session: str


def search(tx: Transaction, profile: str, wanted: Filter, limit: int) -> list[Found]:
    """The newest that match, oldest first."""
    matching, values = _matching(profile, wanted)
    rows = tx.rows(
        f"SELECT {SUMMARY}, NULLIF(e.user_id, '') AS \"user\", e.origin AS session {matching} "
        "ORDER BY d.id DESC LIMIT :limit",
        limit=limit,
        **values,
    )
    return [
        Found(**row._asdict() | {"session": _session_of(row.session)}) for row in reversed(rows)
    ]


def ids_of(tx: Transaction, profile: str, wanted: Filter) -> dict[int, str]:
    """All that match, oldest first, each with its state."""
    matching, values = _matching(profile, wanted)
    rows = tx.rows(f"SELECT d.id, d.state {matching} ORDER BY d.id", **values)
    return {row.id: row.state for row in rows}


def states_of(tx: Transaction, ids: Sequence[int]) -> dict[int, str]:
    rows = tx.rows("SELECT id, state FROM deliveries WHERE id IN :ids", ids=list(ids))
    return {row.id: row.state for row in rows}


def attempts_of(tx: Transaction, ids: Sequence[int]) -> dict[int, list[dict[str, Any]]]:
    """Without the provider's replies, which may quote the text."""
    found = defaultdict(list)
    for row in tx.rows(
        "SELECT delivery_id, number, finished_at, outcome, error FROM attempts "
        "WHERE delivery_id IN :ids ORDER BY number",
        ids=list(ids),
    ):
        attempt = row._asdict()
        found[attempt.pop("delivery_id")].append(attempt)
    return found


def has_several_users(tx: Transaction, profile: str) -> bool:
    """Whether two named users have had a session. The profile's owner may be either of them."""
    rows = tx.rows(
        "SELECT DISTINCT user_id FROM sessions WHERE profile = :profile AND user_id <> '' LIMIT 2",
        profile=profile,
    )
    return len(rows) > 1


def _session_of(origin: str) -> str:
    """A job must be listed even if this release cannot decode it."""
    fields = loaded(origin)
    return str(fields.get("session_id", "")) if isinstance(fields, dict) else ""


def _matching(profile: str, wanted: Filter) -> tuple[str, dict[str, Any]]:
    values = {name: value for name in _CONDITIONS if (value := getattr(wanted, name)) is not None}
    conditions = [_CONDITIONS[name] for name in values]
    if wanted.session is not None:
        values["session"] = f'"session_id":{json.dumps(wanted.session, ensure_ascii=False)}'
    for column, choices in (("state", wanted.states), ("kind", wanted.kinds)):
        if named := {f"{column}{number}": str(each) for number, each in enumerate(choices)}:
            conditions.append(f"{column} IN ({', '.join(f':{name}' for name in named)})")
            values |= named
    return " AND ".join([JOBS, *conditions]), values | {"profile": profile}
