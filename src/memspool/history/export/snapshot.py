"""Reads the records of an export from one snapshot: a whole profile's, or one user's."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice

from sqlalchemy import ColumnElement, exists, func, select, true

from memspool.events import Kind, Origin, decode, decode_origin
from memspool.history.export import records
from memspool.journal import Transaction
from memspool.journal.records import audiences, tombstones, transcripts
from memspool.journal.schema import (
    ATTEMPTS,
    ENTRIES,
    EVENTS,
    JOBS,
    PASSAGES,
    RECEIPTS,
    SESSIONS,
    STREAMS,
    TRANSCRIPTS,
    UNINDEXED,
)

_DIGESTS_PER_LINE = 2000


@dataclass(frozen=True)
class Audience:
    """Whose history is exported: a user's id, which may be as in `slack:alex`, or None for all."""

    user: str | None

    def may_own(self, user_id: ColumnElement[str]) -> ColumnElement[bool]:
        """Build a condition that passes over most rows that `owns` would refuse."""
        if self.user is None:
            return true()
        return user_id.in_({self.user, self.user.partition(":")[2] or self.user})

    def owns(self, origin: Origin) -> bool:
        """Say whether something of this origin is exported."""
        return self.user in (None, origin.user, audiences.qualified_user(origin))


def records_of(tx: Transaction, profile: str, audience: Audience) -> Iterator[records.Record]:
    """Yield the records in the order in which an import needs them.

    Claims on ids and tombstones are digests that name no user, so only a whole export has them.
    """
    whole = audience.user is None
    for digest, platform in audiences.id_claims(tx, profile).items() if whole else ():
        yield records.IdClaim(digest=digest, platform=platform)
    own_chats, other_chats = set[str](), set[str]()
    for session in _sessions(tx, profile):
        if is_own := audience.owns(session.origin):
            yield session
        if not whole:
            (own_chats if is_own else other_chats).add(session.origin.session_id)
    # A shared chat's digests are of everyone's messages.
    for name in _chats(tx, profile) if whole else sorted(own_chats - other_chats):
        digests = transcripts.each(tx, profile, name)
        for start in count(0, _DIGESTS_PER_LINE):
            if not (part := list(islice(digests, _DIGESTS_PER_LINE))):
                break
            yield records.Transcript(session=name, start=start, digests=part)
    yield from (event for event in _events(tx, profile, audience) if audience.owns(event.origin))
    for row in tx.paged(select(RECEIPTS).filter_by(profile=profile)):
        if audience.owns(origin := decode_origin(row.origin)):
            loaded = {"origin": origin, "writes": json.loads(row.writes)}
            yield records.Receipt.model_validate(row._asdict() | loaded)
    # Last, since they are for what comes later, and must not keep out the events above.
    after = ""
    while whole and (page := tombstones.page(tx, profile, after)):
        yield from (records.Tombstone(**tombstone._asdict()) for tombstone in page)
        after = page[-1].mark


def _sessions(tx: Transaction, profile: str) -> Iterator[records.Session]:
    its_context = (EVENTS.c.session_id == SESSIONS.c.id) & (EVENTS.c.id <= SESSIONS.c.context_from)
    last_out = select(EVENTS.c.uid).where(its_context).order_by(EVENTS.c.id.desc()).limit(1)
    sessions = select(SESSIONS, last_out.label("context_after")).filter_by(profile=profile)
    for row in tx.paged(sessions):
        yield records.Session.model_validate(row._asdict() | {"origin": decode_origin(row.origin)})


def _chats(tx: Transaction, profile: str) -> Iterator[str]:
    name: str | None = ""
    first_chat = select(func.min(TRANSCRIPTS.c.session)).filter_by(profile=profile)
    while name := tx.execute(first_chat.where(TRANSCRIPTS.c.session > name)).scalar():
        yield name


def _events(tx: Transaction, profile: str, audience: Audience) -> Iterator[records.Event]:
    later = EVENTS.alias()
    stands = (
        (EVENTS.c.kind == Kind.MIRROR.value)
        & EVENTS.c.subject.in_(select(ENTRIES.c.subject).filter_by(profile=profile))
        & ~exists()
        .where(later.c.profile == profile, later.c.subject == EVENTS.c.subject)
        .where(later.c.kind == EVENTS.c.kind, later.c.id > EVENTS.c.id)
    )
    # A turn that still waits for the index has to be indexed by an import too.
    awaits_index = exists().where(UNINDEXED.c.event_id == EVENTS.c.id, EVENTS.c.undone_as.is_(None))
    indexed = exists().where(PASSAGES.c.event_id == EVENTS.c.id) | awaits_index.correlate(EVENTS)
    events = select(EVENTS, indexed.label("indexed"), stands.label("stands"))
    rows = tx.paged(events.where(EVENTS.c.profile == profile, audience.may_own(EVENTS.c.user_id)))
    while page := list(islice(rows, 100)):
        jobs, excerpts = _jobs(tx, [row.id for row in page]), defaultdict(list)
        others = [row.id for row in page if row.kind != Kind.TURN]  # a turn's follow from its text
        texts = select(PASSAGES.c.event_id, PASSAGES.c.text).where(PASSAGES.c.event_id.in_(others))
        for event_id, text in tx.execute(texts.order_by(PASSAGES.c.id)):
            excerpts[event_id].append(text)
        for row in page:
            decode(Kind(row.kind), row.payload)  # raises, rather than export a later format as this
            yield records.Event(
                uid=row.uid,
                kind=row.kind,
                at=row.created_at,
                origin=decode_origin(row.origin),
                payload={k: v for k, v in json.loads(row.payload).items() if k != "v"},
                key=row.caller_key,
                subject=row.subject,
                undone=row.undone_as,
                indexed=row.indexed and row.kind == Kind.TURN,
                indexed_for=row.indexed_for,
                excerpts=excerpts[row.id],
                current=bool(row.stands),
                jobs=jobs[row.id],
            )


def _jobs(tx: Transaction, event_ids: list[int]) -> dict[int, list[records.Job]]:
    """Return each event's jobs, with their attempts."""
    theirs, tries, jobs = JOBS.c.event_id.in_(event_ids), defaultdict(list), defaultdict(list)
    for each in tx.execute(select(ATTEMPTS).join(JOBS).where(theirs).order_by(ATTEMPTS.c.number)):
        tries[each.delivery_id].append(each._asdict())
    found = select(JOBS, STREAMS.c.provider, STREAMS.c.name.label("stream")).join(STREAMS)
    for job in tx.execute(found.where(theirs).order_by(JOBS.c.id)):
        added = {"in_doubt": job.in_doubt or job.in_flight, "tries": tries[job.id]}
        jobs[job.event_id].append(records.Job.from_columns(job._asdict() | added))
    return jobs
