"""Reads the passages that one asker may recall: by their words, their ids or their dates."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Row, TextClause, TextualSelect, column, text

from memspool.events import Origin
from memspool.journal.db.database import Transaction
from memspool.journal.search.full_text import FullTextIndex, Lookup

_JOINED = 4  # so many of the rarest common words are also looked for together
_COUNTS_KEPT = 1000
_RECOUNT_SECONDS = 60

# The statements are SQL, as each names the audience's column, and takes its ids as one parameter.
_OF_AUDIENCE = "p.profile = :profile AND p.{column} = :name"
_VISIBLE = """
    (:platform = '' OR p.platform IN ('', :platform)) AND p.created_at >= :since
    AND p.created_at < :until AND NOT (p.event_id > :context_from AND EXISTS (
        SELECT 1 FROM sessions s
        WHERE s.id = p.session_id AND s.profile = :profile AND s.name = :session))"""
_HIT = """
    SELECT p.id, p.session_id, p.event_id, p.position, p.part, p.parts, p.role, p.user_id,
        p.project, p.created_at, p.text, p.terms FROM passages p"""
_STATE = f"""
    SELECT (SELECT COALESCE(MAX(context_from), 0) FROM sessions
            WHERE profile = :profile AND name = :session AND (user_id = :name OR :in_group))
            AS context_from,
        EXISTS (SELECT 1 FROM passages WHERE profile = :profile AND role IS NULL) AS outdated,
        (SELECT COALESCE(MAX(id), 0) FROM passages) AS last_passage,
        COUNT(*) AS passages, COALESCE(MIN(p.id), 0) AS first_passage
    FROM passages p WHERE :recount AND {_OF_AUDIENCE}"""
# The comparison is wrapped, so that no planner prefers the audience's index to the ids.
_ALLOWED = f"({_OF_AUDIENCE}) IS TRUE AND {_VISIBLE}"
_WITH_NEIGHBOURS = f"""
    {_HIT} WHERE {_ALLOWED} AND p.id IN (
        SELECT id FROM {{ids}}
        UNION SELECT near.id FROM (
            SELECT id FROM (
                SELECT p.id FROM {{best}} CROSS JOIN passages p WHERE p.id = listed.id
                AND {_ALLOWED} ORDER BY listed.number LIMIT :most) AS best
            UNION SELECT id FROM {{nearest}}) AS middle
        CROSS JOIN passages m CROSS JOIN passages near
        WHERE m.id = middle.id AND near.session_id = m.session_id
            AND near.position BETWEEN m.position - 2 AND m.position + 2
            AND (near.part = 0 OR near.position = m.position AND abs(near.part - m.part) = 1))"""
_DURING = f"""
    {_HIT} WHERE {_OF_AUDIENCE} AND p.lead = TRUE AND p.part = 0 AND {_VISIBLE}
        AND p.created_at >= :start AND p.created_at < :end
    ORDER BY p.created_at DESC LIMIT :limit"""
_LAST_ASKED = f"""
    {_HIT} WHERE p.session_id = (SELECT id FROM sessions
        WHERE profile = :profile AND user_id = :user AND name = :session)
    AND p.role = 'user' AND p.part = 0 ORDER BY p.position DESC LIMIT :limit"""

_counts: dict[object, tuple[float, int, int]] = {}  # by audience: when, how many, and the first id


class Hit(NamedTuple):
    """A passage as it is stored. `journal/schema.py` explains the fields."""

    id: int
    session_id: int | None
    event_id: int
    position: int
    part: int
    parts: int
    role: str | None
    user_id: str
    project: str | None
    created_at: float
    text: str
    terms: str


@dataclass
class Holders:
    """The passages that hold one word. If it is common, the lists have only some of them."""

    leads: list[int]
    others: list[int]
    count: float


@dataclass(frozen=True)
class Bounds:
    """What a search covers, within its asker's audience."""

    since: float = -1e12
    until: float = 1e12
    own_context: bool = False
    """Include the turns of the asker's session that its agent still has before it."""


class Searcher:
    """Searches what one session of one user may see: a group's passages, or else that user's.

    Before a search, it needs the row of `state_query`, which its caller reads along with more.
    """

    def __init__(self, journal_id: str, profile: str, asker: Origin, bounds: Bounds) -> None:
        group = asker.group
        self.column = "group_id" if group else "user_id"
        self._scope: dict[str, object] = {
            "profile": profile,
            "name": group or asker.user,
            "user": asker.user,
            "in_group": bool(group),
            "session": asker.session_id,
            "platform": "" if group else asker.recall_platform,
            "since": bounds.since,
            "until": bounds.until,
        }
        self._audience = journal_id, profile, self.column, group or asker.user
        self._index = FullTextIndex(profile, group or asker.user, bool(group), has_outdated=False)
        self._own_context = bounds.own_context
        self._recount = True
        self.total = self._first_id = self._last_id = 0

    def state_parameters(self, now: float) -> dict[str, object]:
        """Return the parameters of `state_query`."""
        counted_at, self.total, self._first_id = _counts.get(self._audience, (0.0, 0, 0))
        # A large number changes slowly, and is slow to count.
        self._recount = self.total < 2000 or abs(now - counted_at) > _RECOUNT_SECONDS
        return {**self._scope, "recount": self._recount}

    def start(self, state: Row[*tuple[Any, ...]], now: float) -> None:
        """Take in the row of `state_query`."""
        self._scope["context_from"] = 2**62 if self._own_context else state.context_from
        self._index = replace(self._index, has_outdated=bool(state.outdated))
        self._last_id = state.last_passage
        if self._recount:
            if len(_counts) > _COUNTS_KEPT:
                _counts.clear()
            self.total, self._first_id = state.passages, state.first_passage
            _counts[self._audience] = now, self.total, self._first_id

    def holders(self, tx: Transaction, words: Sequence[str]) -> dict[str, Holders]:
        """Find the audience's passages that hold each word."""
        lookups = [Lookup([word], lead) for word in words for lead in (True, False)]
        lists = self._index.holders(tx, lookups) if words else []
        counts = list(map(self._estimate, lookups, lists))
        found = {
            word: Holders(lists[n], lists[n + 1], counts[n] + counts[n + 1])
            for word, n in zip(words, range(0, len(lists), 2), strict=True)
        }
        # An old passage whose words are all common is still found, by having them together.
        common = [word for word in words if len(found[word].leads) >= lookups[0].limit]
        common = sorted(common, key=lambda word: found[word].count)[:_JOINED]
        if lookups := [Lookup(common[:size], True) for size in range(2, len(common) + 1)]:
            for lookup, ids in zip(lookups, self._index.holders(tx, lookups), strict=True):
                for word in lookup.terms:
                    found[word].leads = list(dict.fromkeys(found[word].leads + ids))
        return found

    def with_neighbours(
        self,
        tx: Transaction,
        ids: Sequence[int],
        best: Sequence[int],
        most: int,
        nearest: Sequence[int],
    ) -> list[Hit]:
        """Read those of `ids` that the asker may see, and the neighbours of some of them.

        Those are the first `most` of `best` that it may see, and all of `nearest`. A neighbour is a
        part beside one, or the start of one of the two messages before and after it.
        """
        lists = {"ids": ids, "best": best, "nearest": nearest}
        encoded = {name: json.dumps(list(each)) for name, each in lists.items()}
        return self._hits(tx, _WITH_NEIGHBOURS, **encoded, most=most) if ids else []

    def during(self, tx: Transaction, start: float, end: float, limit: int) -> list[Hit]:
        """Read the start of the last messages that were said between two times."""
        return self._hits(tx, _DURING, start=start, end=end, limit=limit)

    def last_asked(self, tx: Transaction, limit: int) -> list[Hit]:
        """Read the start of the asker's latest messages in this session, newest first."""
        return self._hits(tx, _LAST_ASKED, limit=limit)

    def _estimate(self, lookup: Lookup, newest: list[int]) -> float:
        """Estimate how many passages hold a word, from how far back its newest ones reach."""
        if len(newest) < lookup.limit:
            return len(newest)
        reach = (self._last_id - newest[-1] + 1) / (self._last_id - self._first_id + 1)
        return min(len(newest) / min(reach, 1), self.total)

    def _hits(self, tx: Transaction, sql: str, **parameters: object) -> list[Hit]:
        statement = _statement(sql, self.column, tx.connection.dialect.name)
        return list(map(Hit._make, tx.execute(statement, **self._scope, **parameters).all()))


def state_query(audience_column: str) -> TextualSelect:
    """Build the query for a `Searcher`'s state, given its `column`."""
    names = ("context_from", "outdated", "last_passage", "passages", "first_passage")
    return text(_STATE.format(column=audience_column)).columns(*map(column, names))


@cache
def _statement(sql: str, audience_column: str, dialect: str) -> TextClause:
    listed = (
        "(SELECT value AS id, key AS number FROM json_each(:{})) AS listed"
        if dialect == "sqlite"
        else "unnest(CAST(translate(:{}, '[]', '{{}}') AS bigint[])) "
        "WITH ORDINALITY AS listed (id, number)"
    )
    lists = {name: listed.format(name) for name in ("ids", "best", "nearest")}
    return text(sql.format(column=audience_column, **lists))
