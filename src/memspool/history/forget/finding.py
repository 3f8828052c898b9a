"""Finds all that a choice covers. It reads a page at a time, and changes nothing."""

import json
from dataclasses import dataclass, field

from sqlalchemy import select

from memspool.events import Kind, Origin, decode_origin
from memspool.history import stored
from memspool.history.forget.choice import Choice, values_in
from memspool.ingest.runtime import Runtime
from memspool.journal import Transaction
from memspool.journal.records import erasures
from memspool.journal.schema import ATTEMPTS, EVENTS, JOBS, RECEIPTS, SESSIONS

_PAGE = 200


@dataclass
class Found:
    """The rows that a choice erases or changes, by their ids."""

    events: list[int] = field(default_factory=list)
    """By session, the newest first: what is unsent is cancelled before anything else is done."""
    titled: list[int] = field(default_factory=list)
    """Events that stay, and lose a title or a name."""
    quoted: list[int] = field(default_factory=list)
    """Events that stay, and lose what a provider said of them."""
    sessions: list[tuple[int, Origin]] = field(default_factory=list)
    shared: set[str] = field(default_factory=set)
    """The names of sessions in which something of another user's stays."""
    receipts: list[int] = field(default_factory=list)
    erasures: list[int] = field(default_factory=list)
    """The erasures that an earlier forget queued for this session or user."""
    in_ids: bool = False


def search(runtime: Runtime, choice: Choice) -> Found:
    """Search the journal's events, sessions and receipts."""
    profile, found = runtime.profile.name, Found()
    _search_events(runtime, choice, found)
    named = (RECEIPTS.c.session == choice.session) | RECEIPTS.c.user_id.in_(choice.user_ids)
    receipts = select(RECEIPTS.c.id, RECEIPTS.c.origin).filter_by(profile=profile).where(named)
    sessions = select(*SESSIONS.c["id", "origin", "ahead"]).filter_by(profile=profile)
    with runtime.database.read() as tx:
        for receipt_id, encoded in tx.execute(receipts.order_by(RECEIPTS.c.id)):
            found.receipts += [receipt_id] * choice.covers(decode_origin(encoded))
        session_rows = tx.execute(sessions).all()
    for session_id, encoded, unconfirmed_turns in session_rows:
        origin = decode_origin(encoded)
        if not choice.reaches(origin):
            continue
        authors = [origin.author, *(t["author"] for t in json.loads(unconfirmed_turns or "[]"))]
        names_author = any(map(choice.is_in, filter(None, authors)))
        if names_author or choice.covers(origin) or choice.clear(origin) != origin:
            found.sessions.append((session_id, origin))
        if not choice.covers(origin):
            found.shared.add(origin.session_id)
        found.in_ids = found.in_ids or choice.is_in_ids(origin)
    return found


def _search_events(runtime: Runtime, choice: Choice, found: Found) -> None:
    scope = EVENTS.c.profile == runtime.profile.name
    if not choice.match:  # the events of other sessions can be passed over
        named = (SESSIONS.c.name == choice.session) | SESSIONS.c.user_id.in_(choice.user_ids)
        sessions = select(SESSIONS.c.id).filter_by(profile=runtime.profile.name).where(named)
        scope &= EVENTS.c.session_id.is_(None) | EVENTS.c.session_id.in_(sessions)
    if choice.reach:
        scope &= EVENTS.c.user_id == choice.reach.asker.user
    places: list[tuple[int, int]] = []
    after = 0
    while True:
        with runtime.database.read() as tx:
            if not (page := stored.events(tx, EVENTS.c.id > after, scope, limit=_PAGE)):
                break
            after = page[-1].id
            page = [event for event in page if choice.reaches(event.origin, event.id)]
            answered = _search_replies(tx, choice, page, found) if choice.match else set()
        for event in page:
            if erasures.in_payload(event.payload):
                found.erasures += [event.id] * choice.covers(event.origin)
                continue
            if event.id in answered or choice.takes(event.origin, event.payload):
                places.append((event.session_id or 0, event.id))
            elif choice.clear(event.origin) != event.origin:
                found.titled.append(event.id)
            if event.kind is not Kind.TURN:  # a turn's ids are its session's
                found.in_ids = found.in_ids or choice.is_in_ids(event.origin)
    found.events = [event_id for _, event_id in sorted(places, reverse=True)]


def _search_replies(
    tx: Transaction, choice: Choice, page: list[stored.Event], found: Found
) -> set[int]:
    """Note the failed attempts that quote the text, and return the tool calls whose result does."""
    ids = [event.id for event in page if not erasures.in_payload(event.payload)]
    details = select(JOBS.c.event_id, ATTEMPTS.c.detail).join(ATTEMPTS)
    for event_id, detail in tx.execute(details.where(JOBS.c.event_id.in_(ids))):
        if detail and choice.is_in(detail):
            found.quoted.append(event_id)
    return {
        job.event_id
        for job in stored.jobs(tx, ids)
        if job.result and any(map(choice.is_in, values_in(json.loads(job.result))))
    }
