"""Every table of the journal, as one SQLAlchemy `MetaData`.

The migrations in `db/migrations/` build these tables, and a test checks that the two agree on both
databases. Only the full-text indexes are missing here, as each database has its own: see `search/`.

Times are seconds since the epoch. The user of a profile's owner is the empty string.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Named,
    Table,
    Text,
    TypedColumns,
    false,
    text,
    true,
)

METADATA = MetaData()

_ID = BigInteger().with_variant(Integer(), "sqlite")


def _text() -> Column[Any]:
    """Return a text column. Its annotation says whether it may be NULL."""
    return Column(Text)


def _key() -> Column[Any]:
    return Column(Text, primary_key=True)


def _count() -> Column[Any]:
    return Column(BigInteger, server_default=text("0"))


def _flag() -> Column[Any]:
    return Column(Boolean, server_default=false())


def _link(table: str, *, primary_key: bool = False) -> Column[Any]:
    return Column(_ID, ForeignKey(f"{table}.id", ondelete="CASCADE"), primary_key=primary_key)


def _index(
    table: Table[Any], columns: str, *, where: str = "", unique: bool = False, name: str = ""
) -> Index:
    """Add an index to `table`, partial if `where` is given."""
    condition = text(where) if where else None
    return Index(
        f"ix_{table.name}_{name or columns.replace(', ', '_')}",
        *(table.c[column] for column in columns.split(", ")),
        unique=unique,
        sqlite_where=condition,
        postgresql_where=condition,
    )


class _Numbered(TypedColumns):
    """A row with an id. With `sqlite_autoincrement`, no later row gets a deleted one's."""

    id: Named[int] = Column(_ID, primary_key=True)
    profile: Named[str] = _text()


class _OfProvider(TypedColumns):
    """A row about one provider of one profile."""

    profile: Named[str] = _key()
    provider: Named[str] = _key()


# Records: what was said.


class _Events(_Numbered):
    """What an agent handed over. `origin` and `payload` are versioned JSON; see `events.py`."""

    uid: Named[str] = _text()
    user_id: Named[str] = _text()
    session_id: Named[int | None] = _link("sessions")
    kind: Named[str] = _text()
    caller_key: Named[str | None] = _text()  # makes a repeated write count once
    subject: Named[str | None] = _text()  # the memory that it changes
    created_at: Named[float]
    origin: Named[str] = _text()
    payload: Named[str] = _text()
    undone_as: Named[str | None] = _text()  # set if `/undo` took the turn back
    indexed_for: Named[str | None] = _text()  # the provider, if it was indexed and not sent


class _Sessions(_Numbered):
    """A conversation of one user, and when its provider is owed an end."""

    user_id: Named[str] = _text()
    name: Named[str] = _text()  # the agent's session id
    provider: Named[str] = _text()
    origin: Named[str] = _text()
    turns: Named[int] = _count()
    uncommitted: Named[int] = _count()  # turns since the last end
    ended: Named[bool] = _flag()
    close_at: Named[float | None]  # when it counts as idle
    context_from: Named[int] = _count()  # later events are still in the agent's context
    ahead: Named[str | None] = _text()  # unconfirmed turns, as JSON


class _Transcripts(_Numbered):
    """A digest of each message of a session that the journal has seen, in runs."""

    session: Named[str] = _text()
    digests: Named[str] = _text()


class _Entries(_Numbered):
    """The mirrored entries of MEMORY.md and USER.md, as they stand now."""

    user_id: Named[str] = _text()
    target: Named[str] = _text()
    subject: Named[str] = _text()
    text: Named[str] = _text()


class _MemoryFiles(TypedColumns):
    """What MEMORY.md and USER.md held when they were last compared."""

    profile: Named[str] = _key()
    target: Named[str] = _key()
    entries: Named[str] = _text()


class _Tombstones(TypedColumns):
    """Digests of what was forgotten or pruned, so that no import or transcript brings it back."""

    profile: Named[str] = _key()
    mark: Named[str] = _key()
    up_to: Named[float]


class _Receipts(_Numbered):
    """The ids that pruned history has at providers, so that `forget` can still erase it there."""

    user_id: Named[str] = _text()
    session: Named[str] = _text()
    provider: Named[str] = _text()
    stream: Named[str] = _text()
    origin: Named[str] = _text()
    writes: Named[str] = _text()


class _IdClaims(TypedColumns):
    """For a digest of each gateway user's id, the platform that keeps that id unqualified."""

    profile: Named[str] = _key()
    digest: Named[str] = _key()
    platform: Named[str] = _text()


class _Inbox(_Numbered):
    """Writes that have been accepted, and have yet to become events. `body` is JSON."""

    write_id: Named[str] = _text()
    provider: Named[str] = _text()
    kind: Named[str] = _text()  # the name of its class in `ingest/writes.py`
    user_id: Named[str] = _text()
    group_id: Named[str | None] = _text()
    session: Named[str] = _text()
    accepted_at: Named[float]
    problem: Named[str | None] = _text()  # why it is held
    original: Named[str | None] = _text()  # in a copied journal, the one that will deliver it
    body: Named[str] = _text()


class _AppliedWrites(TypedColumns):
    """The ids of recent writes, which a spool might bring again, and the events of each."""

    id: Named[str] = _key()
    profile: Named[str] = _text()
    applied_at: Named[float]
    first_event: Named[int | None] = Column(BigInteger)
    last_event: Named[int | None] = Column(BigInteger)


EVENTS = Table("events", METADATA, _Events, sqlite_autoincrement=True)
SESSIONS = Table("sessions", METADATA, _Sessions, sqlite_autoincrement=True)
TRANSCRIPTS = Table("transcripts", METADATA, _Transcripts, sqlite_autoincrement=True)
ENTRIES = Table("entries", METADATA, _Entries, sqlite_autoincrement=True)
MEMORY_FILES = Table("memory_files", METADATA, _MemoryFiles)
TOMBSTONES = Table("forgotten", METADATA, _Tombstones, sqlite_with_rowid=False)
RECEIPTS = Table("receipts", METADATA, _Receipts)
ID_CLAIMS = Table("id_claims", METADATA, _IdClaims)
INBOX = Table("inbox", METADATA, _Inbox)
APPLIED_WRITES = Table("applied_writes", METADATA, _AppliedWrites)

_index(EVENTS, "uid")
_index(EVENTS, "session_id, id")
_index(EVENTS, "session_id, caller_key", where="caller_key IS NOT NULL", unique=True)
_index(EVENTS, "profile, subject", where="subject IS NOT NULL")
_index(SESSIONS, "profile, user_id, name", unique=True)
_index(SESSIONS, "profile, name")
_index(SESSIONS, "close_at", where="close_at IS NOT NULL")
_index(TRANSCRIPTS, "profile, session")
_index(ENTRIES, "profile, user_id, target")
_index(RECEIPTS, "profile, session")
_index(INBOX, "profile, id").ddl_if(dialect="postgresql")  # a SQLite file has one profile
_index(APPLIED_WRITES, "profile, applied_at", name="age")


# The queue: what has yet to reach a provider.


class _Streams(_Numbered):
    """A sequence of jobs that must arrive in order, with its due time and its lease."""

    provider: Named[str] = _text()
    name: Named[str] = _text()
    background: Named[bool] = _flag()  # an import or a replay, which yields to live work
    last_position: Named[int] = _count()
    head_kind: Named[str | None] = _text()
    due_at: Named[float | None]  # NULL while it has no pending job
    not_before: Named[float | None]  # a wait that the provider asked for
    lease_token: Named[int] = _count()
    lease_until: Named[float | None]
    rung_until: Named[float | None]  # until then, a scheduler has just notified the workers
    retries: Named[int] = _count()
    task_id: Named[str | None] = _text()  # the Celery task that a retry continues


class _Jobs(TypedColumns):
    """One event's way to one provider. Only `queue/jobs.py` changes `state`."""

    id: Named[int] = Column(_ID, primary_key=True)
    event_id: Named[int] = _link("events")
    stream_id: Named[int] = _link("streams")
    position: Named[int] = Column(BigInteger)
    state: Named[str] = Column(Text, server_default="pending")
    in_flight: Named[bool] = _flag()  # an attempt has begun, and is not settled
    in_doubt: Named[bool] = _flag()  # an earlier attempt may have been stored
    batch: Named[str | None] = _text()  # the key of the batch in which it was first tried
    retracts: Named[str | None] = _text()  # a memory that recall must hide meanwhile, as JSON
    attempts: Named[int] = _count()
    failures: Named[int] = _count()  # attempts that failed since it was last queued
    strikes: Named[int] = _count()  # failures that count towards a dead letter
    error: Named[str | None] = _text()
    steps: Named[str | None] = _text()  # the adapter's progress within the write, as JSON
    ref: Named[str | None] = _text()  # the provider's id for it
    result: Named[str | None] = _text()
    queued_at: Named[float | None]
    failed_at: Named[float | None]
    finished_at: Named[float | None]
    trace: Named[str | None] = _text()  # the W3C traceparent of the request that wrote it


class _Attempts(TypedColumns):
    """The history of a job's attempts."""

    delivery_id: Named[int] = _link("deliveries", primary_key=True)
    number: Named[int] = Column(BigInteger, primary_key=True)
    finished_at: Named[float]
    outcome: Named[str] = _text()
    error: Named[str | None] = _text()
    detail: Named[str | None] = _text()


class _Providers(_OfProvider):
    """A provider's circuit breaker and rate limit, and how its recall has been doing."""

    breaker: Named[str] = Column(Text, server_default="closed")
    failures: Named[int] = _count()
    openings: Named[int] = _count()
    retry_at: Named[float | None]
    not_before: Named[float | None]
    error: Named[str | None] = _text()
    succeeded_at: Named[str | None] = _text()  # a time for each kind of event, as JSON
    recovered_at: Named[float | None]
    last_write_at: Named[float | None]
    recall_epoch: Named[int] = _count()  # incrementing it invalidates cached recall
    recall_seconds: Named[str | None] = _text()
    recall_error: Named[str | None] = _text()
    reads_refused: Named[str | None] = _text()


class _Pauses(TypedColumns):
    """The profiles whose delivery an operator has paused."""

    profile: Named[str] = _key()


class _Requests(_Numbered):
    """A read that an agent has asked a worker to make. It lives for seconds."""

    provider: Named[str] = _text()
    kind: Named[str] = _text()
    origin: Named[str] = _text()
    payload: Named[str] = _text()
    taken: Named[bool] = _flag()
    reply: Named[str | None] = _text()
    created_at: Named[float]
    expires_at: Named[float]


class _Workers(TypedColumns):
    """Each worker's heartbeat for each profile that it serves."""

    id: Named[str] = _key()
    profile: Named[str] = _key()
    host: Named[str] = _text()
    pid: Named[int]
    seen_at: Named[float]
    active_at: Named[float]


class _Owners(_OfProvider):
    """Whose disk has the provider's local store, in a fleet."""

    disk: Named[str] = _text()
    host: Named[str] = _text()
    seen_at: Named[float]


class _Notes(_OfProvider):
    """What an adapter keeps between calls."""

    name: Named[str] = _key()
    counted: Named[int] = _count()
    value: Named[str | None] = _text()
    used_at: Named[float]


class _Totals(_OfProvider):
    """The counters behind the metrics, which outlive the events that they count."""

    name: Named[str] = _key()
    value: Named[float]


STREAMS = Table("streams", METADATA, _Streams, sqlite_autoincrement=True)
JOBS = Table(
    "deliveries",
    METADATA,
    _Jobs,
    CheckConstraint(
        "state IN ('pending', 'delivered', 'dead', 'discarded')", name="ck_deliveries_state"
    ),
    sqlite_autoincrement=True,
)
ATTEMPTS = Table("attempts", METADATA, _Attempts)
PROVIDERS = Table("providers", METADATA, _Providers)
PAUSES = Table("pauses", METADATA, _Pauses)
REQUESTS = Table("requests", METADATA, _Requests, sqlite_autoincrement=True)
WORKERS = Table("workers", METADATA, _Workers)
OWNERS = Table("owners", METADATA, _Owners)
NOTES = Table("notes", METADATA, _Notes)
TOTALS = Table("totals", METADATA, _Totals)

_index(STREAMS, "profile, provider, name", unique=True)
_index(STREAMS, "profile, background, due_at", where="due_at IS NOT NULL", name="due")
_index(STREAMS, "profile, lease_until", where="lease_until IS NOT NULL", name="leased")
_index(JOBS, "state, stream_id, position")
_index(JOBS, "event_id")
_index(JOBS, "state", where="retracts IS NOT NULL")
_index(JOBS, "finished_at", where="state = 'delivered'")
_index(JOBS, "stream_id").ddl_if(dialect="postgresql")


# Search, and the journal itself.


class _Passages(_Numbered):
    """An excerpt of an event that recall can quote, with its search terms and its audience."""

    event_id: Named[int] = _link("events")
    user_id: Named[str] = _text()
    platform: Named[str | None] = _text()
    group_id: Named[str | None] = _text()
    session_id: Named[int | None] = Column(_ID)
    position: Named[int] = Column(BigInteger)  # its message's place in the session
    part: Named[int] = Column(server_default=text("0"))  # its own place in that message
    parts: Named[int] = Column(server_default=text("1"))
    lead: Named[bool] = Column(server_default=true())  # false deep inside a long message
    role: Named[str | None] = _text()  # NULL until an earlier release's passage is replaced
    project: Named[str | None] = _text()  # the path of the agent's repository
    created_at: Named[float]
    text: Named[str] = _text()
    terms: Named[str] = _text()


class _Unindexed(TypedColumns):
    """The turns that have no passages yet, and their audiences."""

    event_id: Named[int] = _link("events", primary_key=True)
    profile: Named[str] = _text()
    user_id: Named[str] = _text()
    group_id: Named[str | None] = _text()


class _Vectors(_Numbered):
    """The embedding of a lead passage, with one signed byte for each dimension."""

    passage_id: Named[int] = _link("passages")
    model: Named[str] = _text()  # a digest of what made it
    vector: Named[bytes] = Column(LargeBinary)


class _Copies(_Numbered):
    """A local copy of the memories that a provider lists for one audience."""

    provider: Named[str] = _text()
    scope: Named[str] = _text()
    user_id: Named[str] = _text()
    origin: Named[str] = _text()  # as whom the provider is asked
    version: Named[str] = _text()  # random, and changed with the memories
    complete: Named[bool] = _flag()  # the provider has no more than these
    used_at: Named[float]
    store: Named[str | None] = _text()  # a digest of the place that was listed
    error: Named[str | None] = _text()  # why the last listing failed
    tried_at: Named[float | None]  # when the last listing began
    listed_at: Named[float | None]  # when the last one that succeeded began
    changed_at: Named[float | None]  # the last delivery that may have changed the memories
    due_at: Named[float | None]  # when it is listed again


class _CopiedMemories(TypedColumns):
    """One memory of a copy, with its search terms and its embedding."""

    id: Named[int] = Column(_ID, primary_key=True)
    copy_id: Named[int] = _link("copies")
    ref: Named[str | None] = _text()
    text: Named[str] = _text()
    terms: Named[str] = _text()
    standing: Named[bool] = _flag()
    updated_at: Named[float | None]
    expected_until: Named[float | None]  # it was delivered, and no listing has had it yet
    model: Named[str | None] = _text()
    vector: Named[bytes | None] = Column(LargeBinary)


class _RecallCache(_Numbered):
    """The provider's cached answers, where there is no Redis."""

    scope: Named[str] = _text()
    value: Named[str] = _text()
    expires_at: Named[float]


class _Meta(TypedColumns):
    """Named values about the whole journal, such as its id and the time of its last write."""

    name: Named[str] = _key()
    value: Named[str] = _text()


PASSAGES = Table("passages", METADATA, _Passages, sqlite_autoincrement=True)
UNINDEXED = Table("unindexed", METADATA, _Unindexed)
VECTORS = Table("vectors", METADATA, _Vectors, sqlite_autoincrement=True)
COPIES = Table("copies", METADATA, _Copies, sqlite_autoincrement=True)
COPIED_MEMORIES = Table("copied_memories", METADATA, _CopiedMemories, sqlite_autoincrement=True)
RECALL_CACHE = Table("recall_cache", METADATA, _RecallCache, sqlite_autoincrement=True)
META = Table("meta", METADATA, _Meta)

_index(PASSAGES, "event_id")
_index(PASSAGES, "session_id, position, part", name="order")
_index(PASSAGES, "profile, user_id, lead, created_at", name="of_user")
_index(
    PASSAGES, "profile, group_id, lead, created_at", where="group_id IS NOT NULL", name="of_group"
)
_index(PASSAGES, "profile, event_id", where="role IS NULL", name="outdated")
_index(UNINDEXED, "profile, event_id").ddl_if(dialect="postgresql")
_index(VECTORS, "passage_id", unique=True)
_index(VECTORS, "profile, model, id", name="order")
_index(COPIES, "profile, provider, scope", unique=True, name="scope")
_index(COPIES, "profile, provider, user_id", name="of_user")
_index(COPIES, "profile, provider, due_at", where="due_at IS NOT NULL", name="due")
_index(COPIED_MEMORIES, "copy_id")
_index(RECALL_CACHE, "profile, scope")
