"""Stores the embeddings of lead passages and of copied memories, and finds those that lack one."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from sqlalchemy import (
    Integer,
    LargeBinary,
    Text,
    bindparam,
    delete,
    func,
    insert,
    select,
    tuple_,
    update,
)

from memspool.journal.db.database import Transaction
from memspool.journal.schema import COPIED_MEMORIES, COPIES, PASSAGES, SESSIONS, VECTORS

Source = Literal["passages", "memories"]

_P, _V, _M = PASSAGES.c, VECTORS.c, COPIED_MEMORIES.c
_PROFILE, _MODEL = bindparam("of", type_=Text), bindparam("key", type_=Text)
_LIMIT = bindparam("limit", type_=Integer)
_OURS = (_V.profile == _PROFILE) & (_V.model == _MODEL)
_LEADS = (_P.profile == _PROFILE) & (_P.lead == True)  # noqa: E712 - SQLite's indexes need `=`

_NEWEST = {"passages": select(func.max(_P.id)), "memories": select(func.max(_M.id))}
_LACKING = {
    # The comparison is wrapped, so that no planner prefers the profile's index to the ids.
    "passages": select(_P.id, _P.text)
    .outerjoin(VECTORS)
    .where(_LEADS.is_(True), _P.role.is_not(None), _V.model.is_distinct_from(_MODEL))
    .where(_P.id > bindparam("after"), _P.id <= bindparam("up_to"))
    .order_by(_P.id.desc()),
    "memories": select(_M.id, _M.text)
    .join(COPIES)
    .where((COPIES.c.profile == _PROFILE).is_(True), _M.model.is_distinct_from(_MODEL))
    .where(_M.id > bindparam("after"), _M.id <= bindparam("up_to"))
    .order_by(_M.id.desc()),
}
_LACKING = {source: query.limit(_LIMIT) for source, query in _LACKING.items()}
# A text may have been deleted while it was embedded, and after a restore its id may be another's.
_VECTOR = bindparam("embedding", type_=LargeBinary)
_REMOVE = delete(VECTORS).where(_V.passage_id == bindparam("row"))
_ADD = insert(VECTORS).from_select(
    ["passage_id", "profile", "model", "vector"],
    select(_P.id, _P.profile, _MODEL, _VECTOR).filter_by(
        id=bindparam("row"), text=bindparam("said")
    ),
)
_SET = (
    update(COPIED_MEMORIES)
    .filter_by(id=bindparam("row"), text=bindparam("said"))
    .values(model=_MODEL, vector=_VECTOR)
)

_STORED = select(
    *(_V.id, _V.passage_id, func.coalesce(_P.session_id, 0), _P.event_id, _P.created_at),
    *(_P.platform, _P.user_id, _P.group_id, _V.vector),
).select_from(PASSAGES.join(VECTORS))
_FROM = _STORED.where(_OURS, _V.id >= bindparam("start")).order_by(_V.id).limit(_LIMIT)
_LAST = _STORED.where(_OURS).order_by(_V.id.desc()).limit(_LIMIT)
_UP_TO = _V.id <= bindparam("up_to")
_COUNT = select(func.count()).where(_OURS, _UP_TO)
_IDS = select(_V.id).where(_OURS, _V.id > bindparam("after")).order_by(_V.id).limit(_LIMIT)
_OF_AUDIENCE = {
    is_group: _LEADS & (column == bindparam("name"))
    for is_group, column in ((False, _P.user_id), (True, _P.group_id))
}
_SIZE = {kind: select(func.count()).where(audience) for kind, audience in _OF_AUDIENCE.items()}
_PAGE = {
    kind: _STORED.where(audience, (_OURS & _UP_TO).is_(True), _P.created_at <= bindparam("at"))
    .where(tuple_(_P.created_at, _P.id) < tuple_(bindparam("at"), bindparam("row")))
    .order_by(_P.created_at.desc(), _P.id.desc())
    .limit(_LIMIT)
    for kind, audience in _OF_AUDIENCE.items()
}
_SESSIONS = select(SESSIONS.c.id, SESSIONS.c.user_id, SESSIONS.c.context_from).filter_by(
    profile=_PROFILE, name=bindparam("session")
)
_COPY = select(COPIES.c.id, COPIES.c.version).filter_by(
    profile=_PROFILE, provider=bindparam("provider"), scope=bindparam("scope")
)
_VERSIONS = select(COPIES.c.id, COPIES.c.version).filter_by(profile=_PROFILE)
_OF_COPY = select(_M.id, _M.model, _M.vector).filter_by(copy_id=bindparam("copy"))


class Audience(NamedTuple):
    """A user or a group, whose passages are searched together."""

    is_group: bool
    name: str


class Stored(NamedTuple):
    """A passage's vector, with what decides who may see it. Ids rise as vectors are stored."""

    id: int
    passage_id: int
    session_id: int
    event_id: int
    created_at: float
    platform: str | None
    user_id: str
    group_id: str | None
    vector: bytes

    @property
    def audiences(self) -> list[Audience]:
        """Its speaker, and the group in which it was said."""
        group = [Audience(True, self.group_id)] if self.group_id else []
        return [Audience(False, self.user_id), *group]


def newest_id(tx: Transaction, source: Source) -> int:
    """Return the highest id among the passages or the copied memories of all profiles."""
    return tx.execute(_NEWEST[source]).scalar() or 0


def count_leads(tx: Transaction, profile: str, audience: Audience | None = None) -> int:
    """Count the passages that should have a vector."""
    if audience is None:
        return tx.execute(select(func.count()).where(_LEADS), of=profile).scalar_one()
    return tx.execute(_SIZE[audience.is_group], of=profile, name=audience.name).scalar_one()


def own_context(
    tx: Transaction, profile: str, session: str, audience: Audience
) -> tuple[list[int], int]:
    """Return the ids of a session, and the event after which its agent still has its turns."""
    rows = tx.execute(_SESSIONS, of=profile, session=session).all()
    starts = (row[2] for row in rows if audience.is_group or row[1] == audience.name)
    return [row[0] for row in rows], max(starts, default=0)


def copy_of(tx: Transaction, profile: str, provider: str, scope: str) -> tuple[int, str] | None:
    """Return the id and the version of an asker's copy of the provider's memories."""
    row = tx.execute(_COPY, of=profile, provider=provider, scope=scope).first()
    return (row[0], row[1]) if row else None


def copies(tx: Transaction, profile: str) -> set[tuple[int, str]]:
    """Return the id and the version of each of a profile's copies."""
    return {(row[0], row[1]) for row in tx.execute(_VERSIONS, of=profile)}


class Vectors(NamedTuple):
    """The vectors that one model has made for one profile."""

    profile: str
    model: str

    def lacking(
        self, tx: Transaction, source: Source, after: int, up_to: int, limit: int
    ) -> list[tuple[int, str]]:
        """List the ids and texts in a range of ids that have no vector, newest first."""
        rows = self._run(tx, _LACKING[source], after=after, up_to=up_to, limit=limit)
        return [(row[0], row[1]) for row in rows]

    def store(
        self, tx: Transaction, source: Source, texts: Sequence[tuple[int, str]], made: list[bytes]
    ) -> None:
        """Store the vectors of those texts that still exist, in place of another model's."""
        rows = [
            {"row": row, "said": said, "key": self.model, "embedding": vector}
            for (row, said), vector in zip(texts, made, strict=True)
        ]
        if source == "passages":
            tx.execute_many(_REMOVE, [{"row": row} for row, _ in texts])
        tx.execute_many(_ADD if source == "passages" else _SET, rows)

    def total(self, tx: Transaction, up_to: int = 2**62) -> int:
        """Count the passages' vectors, up to an id."""
        return int(self._run(tx, _COUNT, up_to=up_to)[0][0])

    def ids(self, tx: Transaction, after: int, limit: int) -> list[int]:
        """List the next ids of passages' vectors."""
        return [row[0] for row in self._run(tx, _IDS, after=after, limit=limit)]

    def starting_at(self, tx: Transaction, start: int, limit: int) -> list[Stored]:
        """Read the passages' vectors from an id on."""
        return list(map(Stored._make, self._run(tx, _FROM, start=start, limit=limit)))

    def last(self, tx: Transaction, limit: int) -> list[Stored]:
        """Read the passages' vectors that were stored last, the very last one first."""
        return list(map(Stored._make, self._run(tx, _LAST, limit=limit)))

    def of_audience(
        self, tx: Transaction, audience: Audience, up_to: int, before: Stored | None, limit: int
    ) -> list[Stored]:
        """Read a page of an audience's vectors, newest first. `before` ended the previous page."""
        at, row = (before.created_at, before.passage_id) if before else (1e15, 0)
        page = {"name": audience.name, "up_to": up_to, "at": at, "row": row, "limit": limit}
        return list(map(Stored._make, self._run(tx, _PAGE[audience.is_group], **page)))

    def of_copy(self, tx: Transaction, copy_id: int) -> dict[int, bytes | None]:
        """Read the vectors of a copy's memories, with None for those that have none yet."""
        rows = self._run(tx, _OF_COPY, copy=copy_id)
        return {row: vector if model == self.model else None for row, model, vector in rows}

    def _run(self, tx: Transaction, statement: Any, **parameters: object) -> Sequence[Any]:
        return tx.execute(statement, of=self.profile, key=self.model, **parameters).all()
