"""Finds all that a choice covers. It reads a page at a time, and changes nothing."""

import json
from dataclasses import dataclass, field

from memspool.events import Kind
from memspool.history.forget.choice import Choice, values_in
from memspool.ingest.runtime import Runtime
from memspool.journal import Transaction, receipts, removal
from memspool.journal.records import erasures
from memspool.journal.removal import Event, SessionRow


@dataclass
class Found:
    events: list[int] = field(default_factory=list)
    """By session, the newest first: what is unsent is cancelled before anything else is done."""
    titled: list[int] = field(default_factory=list)
    """Events that stay, and lose a title or a name."""
    quoted: list[int] = field(default_factory=list)
    """Events that stay, and lose what a provider said of them."""
    sessions: list[SessionRow] = field(default_factory=list)
    shared: set[str] = field(default_factory=set)
    """The names of sessions in which something of another user's stays."""
    receipts: list[int] = field(default_factory=list)
    erasures: list[int] = field(default_factory=list)
    """Those that an earlier forget queued for this session or user."""
    in_ids: bool = False


def search(runtime: Runtime, choice: Choice) -> Found:
    profile, found = runtime.profile.name, Found()
    places: list[tuple[int, int]] = []
    after = 0
    while True:
        with runtime.database.read() as tx:
            page = removal.scan(tx, profile, after, choice.session, choice.user_ids)
            if not page:
                break
            after = page[-1].id
            answered = _search_replies(tx, choice, page, found)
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

    with runtime.database.read() as tx:
        kept = receipts.find(tx, profile, choice.session, choice.user_ids)
        found.receipts = [each for each, origin in kept.items() if choice.covers(origin)]
        sessions = removal.session_rows(tx, profile)
    for session in sessions:
        origin = session.origin
        named = any(map(choice.is_in, [origin.author or "", *session.authors]))
        if named or choice.covers(origin) or choice.clear(origin) != origin:
            found.sessions.append(session)
        if not choice.covers(origin):
            found.shared.add(origin.session_id)
        found.in_ids = found.in_ids or choice.is_in_ids(origin)
    return found


def _search_replies(tx: Transaction, choice: Choice, page: list[Event], found: Found) -> set[int]:
    """Returns the tool calls whose result has the text."""
    answered = set()
    ids = [e.id for e in page if choice.match and not erasures.in_payload(e.payload)]
    for reply in removal.replies(tx, ids):
        if not reply.result and choice.is_in(reply.text):
            found.quoted.append(reply.event_id)
        elif reply.result and any(map(choice.is_in, values_in(json.loads(reply.text)))):
            answered.add(reply.event_id)
    return answered
