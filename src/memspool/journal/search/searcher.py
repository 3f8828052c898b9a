"""Finds the passages that hold a query's words, with each database's own full-text index.

On SQLite, FTS5 only lists the passages that hold each word. Its own ranking would read every one of
them, at ten times the cost, so the lists are added up here and only the best passages are read.
The lists are taken whole: cutting them to their newest entries would lose old memories.

On PostgreSQL, a GIN index holds each passage's terms and one more, which names its profile and
user. A second index does the same for groups. So a search reads one audience's passages alone.
"""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice, repeat
from typing import NamedTuple

from sqlalchemy import TextClause, bindparam, func, select, text

from memspool.events import Origin
from memspool.journal.db.database import Database, Transaction
from memspool.journal.schema import PASSAGES
from memspool.text.terms import any_of

_WEIGHED = 300  # many passages hold the same words, and then the short ones are the best
_TOTALS_KEPT = 1000
_RECOUNT_SECONDS = 60
_OF_ANOTHER_USER = {"User": "Another user", "About the user": "About another user"}

# A group's passages, or one user's, less those that the asking agent still has in its context.
_IN_SCOPE = """
    p.profile = :profile AND CASE WHEN :group_id <> '' THEN p.group_id = :group_id
        ELSE p.user_id = :user AND (:platform = '' OR p.platform IN ('', :platform)) END
    AND (p.session_id IS NULL OR p.event_id <= :from_event OR p.session_id NOT IN (
        SELECT id FROM sessions WHERE profile = :profile AND name = :session))
"""
_CONTEXT_FROM = text("""
    SELECT COALESCE(MAX(context_from), 0) FROM sessions
    WHERE profile = :profile AND name = :session AND (user_id = :user OR :group_id <> '')""")
_AROUND = text("""
    SELECT COALESCE(near.id, m.id) FROM passages m LEFT JOIN passages near
        ON near.session_id = m.session_id
        AND near.position BETWEEN m.position - :reach AND m.position + :reach
    WHERE m.id IN :ids""").bindparams(bindparam("ids", expanding=True))
_HITS = text(f"""
    SELECT p.user_id, p.id, p.session_id, p.position, p.created_at, p.text, p.terms
    FROM passages p WHERE {_IN_SCOPE} AND p.id IN :ids
""").bindparams(bindparam("ids", expanding=True))

_IDS = "(SELECT value FROM json_each(:ids))"  # there may be more than SQLite takes parameters
_HOLDERS = text("SELECT json_group_array(rowid) FROM passage_index WHERE passage_index MATCH :word")
_NEWEST = text("SELECT id, terms FROM passages WHERE id > (SELECT last_id FROM passages_indexed)")
_LENGTHS = text(f"SELECT id, sz FROM passage_index_docsize WHERE id IN {_IDS}")  # in terms
_VISIBLE = text(f"SELECT id, length(terms) FROM passages p WHERE id IN {_IDS} AND {_IN_SCOPE}")
_LAST_ID = select(func.max(PASSAGES.c.id))

_POSTGRES_TOTAL = "SELECT COUNT(*) FROM passages p WHERE {indexed} @> ARRAY[{owner}]"
# The best passages by BM25, with its customary constants and each word counted once, and then a row
# for each word. A word's passages are read once, and are never sorted.
_POSTGRES_MATCH = f"""
    WITH found AS MATERIALIZED (
        SELECT word, held.*, ln(1 + CAST(:total AS float8) / GREATEST(holders, 1)) AS rarity
        FROM unnest(CAST(:words AS text[])) AS asked (word), LATERAL (
            SELECT COUNT(*) AS holders, CAST(SUM(size) AS float8) AS bytes,
                array_agg(id) FILTER (WHERE visible) AS ids,
                array_agg(size) FILTER (WHERE visible) AS sizes
            FROM (
                SELECT p.id, octet_length(p.terms) AS size, ({_IN_SCOPE}) AS visible
                FROM passages p WHERE {{indexed}} @> ARRAY[word, {{owner}}] OFFSET 0) AS passage
        ) AS held)
    (SELECT NULL AS word, id, size AS number,
        SUM(rarity / (1.3 + size * (SELECT 0.9 * SUM(holders) / SUM(bytes) FROM found))) AS score
    FROM (SELECT rarity, unnest(ids) AS id, unnest(sizes) AS size FROM found) AS hit
    GROUP BY id, size ORDER BY score DESC, id DESC LIMIT :limit)
    UNION ALL SELECT word, NULL, holders, NULL FROM found
    ORDER BY score DESC, id DESC
"""

_Word = tuple[float, list[int]]  # its weight, and the passages that hold it, oldest first
_totals: dict[object, tuple[float, int]] = {}  # by audience: when it was counted, and its passages


class Matches(NamedTuple):
    """The result of a search for words."""

    best: dict[int, int]
    """The length of each passage's terms by its id, best first."""
    counts: dict[str, int]
    """How many passages hold each word. Those in scope are among them."""
    total: int
    """Of about how many passages those are."""


class Hit(NamedTuple):
    """A passage that was found. `position` is its place among its session's passages."""

    id: int
    session_id: int | None
    position: int
    created_at: float
    text: str
    terms: str


def rarity(count: int, total: int) -> float:
    """Return BM25's inverse document frequency of a word that `count` passages hold."""
    return math.log((total + 1) / (count + 0.5))


@dataclass(frozen=True)
class Searcher:
    """Searches what one session of one user may see."""

    database: Database
    tx: Transaction
    profile: str
    asker: Origin

    def match(self, words: list[str], limit: int) -> Matches:
        """Find the best passages that hold any of the words."""
        on_sqlite = self.tx.connection.dialect.name == "sqlite"
        return (self._match_on_sqlite if on_sqlite else self._match_on_postgres)(words, limit)

    def around(self, ids: list[int], reach: int) -> list[Hit]:
        """Return these passages, and those up to `reach` before and after each."""
        # Two statements: as one, on a table with no statistics yet, PostgreSQL takes minutes.
        near = set(self.tx.execute(_AROUND, ids=ids, reach=reach).scalars())
        rows = self.tx.execute(_HITS, ids=list(near), **self._scope).all()
        return [self._attributed(Hit._make(hit), speaker) for speaker, *hit in rows]

    def _match_on_sqlite(self, words: list[str], limit: int) -> Matches:
        tx, lengths = self.tx, {}
        lists = ((word, tx.execute(_HOLDERS, word=any_of([word]))) for word in words)
        holders = {word: json.loads(found.scalar_one()) for word, found in lists}
        for passage_id, terms in tx.execute(_NEWEST).all():
            lengths[passage_id] = len(held := terms.split())
            for word in holders.keys() & held:
                holders[word].append(passage_id)
        counts = {word: len(ids) for word, ids in holders.items()}
        total = tx.execute(_LAST_ID).scalar() or 0
        rarest_first = [(rarity(len(ids), total), ids) for ids in sorted(holders.values(), key=len)]

        best: dict[int, int] = {}
        ranked, size = _ranked(tx, rarest_first, lengths), limit
        # The first are usually enough, but may all be other users'.
        while len(best) < limit and (ids := list(islice(ranked, size))):
            visible = dict(tx.execute(_VISIBLE, ids=json.dumps(ids), **self._scope).all())
            best |= {each: visible[each] for each in ids if each in visible}
            size *= 2
        return Matches(dict(islice(best.items(), limit)), counts, total)

    def _match_on_postgres(self, words: list[str], limit: int) -> Matches:
        tx, scope, group = self.tx, self._scope, self.asker.group
        count, match = _postgres_queries(in_group=bool(group))
        audience = self.database.id, self.profile, group or self.asker.user
        counted_at, total = _totals.get(audience, (0.0, 0))
        # A large number changes slowly, and is slow to count.
        if total < 1000 or tx.now - counted_at > _RECOUNT_SECONDS:
            if len(_totals) > _TOTALS_KEPT:
                _totals.clear()
            total = tx.execute(count, **scope).scalar_one()
            _totals[audience] = tx.now, total
        rows = tx.execute(match, words=words, total=total, limit=limit, **scope).all()
        best = {row.id: row.number for row in rows if row.word is None}
        counts = {row.word: row.number for row in rows if row.word is not None}
        return Matches(best, counts, max([total, *counts.values()]))

    def _attributed(self, hit: Hit, speaker: str) -> Hit:
        """Relabel another group member's words, which must not pass for the asker's."""
        if speaker == self.asker.user:
            return hit
        label, _, words = hit.text.partition(": ")
        return hit._replace(text=f"{_OF_ANOTHER_USER.get(label, label)}: {words}")

    @cached_property
    def _scope(self) -> dict[str, object]:
        asker = self.asker
        scope = {"profile": self.profile, "user": asker.user, "session": asker.session_id}
        scope |= {"platform": asker.recall_platform, "group_id": asker.group or ""}
        return {**scope, "from_event": self.tx.execute(_CONTEXT_FROM, **scope).scalar()}


@cache
def _postgres_queries(*, in_group: bool) -> list[TextClause]:
    column, parameter = ("p.group_id", ":group_id") if in_group else ("p.user_id", ":user")
    terms = f"array_append(string_to_array(p.terms, ' '), '@' || md5(p.profile || ' ' || {column}))"
    owner = f"'@' || md5(:profile || ' ' || {parameter})"
    parts = {"indexed": f"{column} IS NOT NULL AND {terms}", "owner": owner}
    return [text(sql.format(**parts)) for sql in (_POSTGRES_TOTAL, _POSTGRES_MATCH)]


def _ranked(tx: Transaction, words: list[_Word], lengths: dict[int, int]) -> Iterator[int]:
    """Rank by BM25, with its customary constants and each word counted once, some at a time."""
    wanted = _WEIGHED
    given: set[int] = set()
    while True:
        scores = _scores(words, wanted)
        leading = sorted(scores, key=scores.__getitem__, reverse=True)[:wanted]
        if not (ids := [each for each in leading if each not in given]):
            return
        sizes = tx.execute(_LENGTHS, ids=json.dumps(ids)).all()
        lengths |= {each: _varint(size) for each, size in sizes}
        usual = sum(map(lengths.__getitem__, ids)) / len(ids)
        yield from sorted(ids, key=lambda i: -scores[i] / (1.3 + 0.9 * lengths[i] / usual))
        given.update(ids)
        wanted *= 8


def _scores(rarest_first: list[_Word], wanted: int) -> dict[int, float]:
    """Sum its words' weights for each passage that can be among the `wanted` best."""
    scores: dict[int, float] = {}
    within_reach = sum(weight for weight, _ in rarest_first)
    to_beat = 0.0
    for weight, ids in rarest_first:
        raised = {each: scores[each] + weight for each in scores.keys() & ids}
        if within_reach > to_beat:
            scores.update(zip(reversed(ids), repeat(weight)))  # of equals, the newer stays ahead
        scores.update(raised)
        within_reach -= weight
        if not to_beat and len(scores) >= wanted:
            to_beat = weight
    return scores


def _varint(encoded: bytes) -> int:
    value = 0
    for byte in encoded:
        value = value << 7 | byte & 0x7F
    return value
