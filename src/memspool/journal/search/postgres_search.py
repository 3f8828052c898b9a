"""Full-text matching by a GIN index over each passage's terms.

The index holds one more term, which names the passage's profile and user, and a second index does
the same for groups. So a search reads one audience's passages, however many the database has.
"""

from typing import NamedTuple

from memspool.journal.search.passages import IN_SCOPE

_WORDS = "unnest(CAST(:words AS text[])) AS asked (word)"

_TOTAL = "SELECT COUNT(*) FROM passages p WHERE {indexed} @> ARRAY[{owner}]"

# The best passages by BM25, with its customary constants and each word counted once, and then a row
# for each word. A word's passages are read once, and are never sorted.
_MATCH = f"""
    WITH found AS MATERIALIZED (
        SELECT word, held.*, ln(1 + CAST(:total AS float8) / GREATEST(holders, 1)) AS rarity
        FROM {_WORDS}, LATERAL (
            SELECT COUNT(*) AS holders, CAST(SUM(size) AS float8) AS bytes,
                array_agg(id) FILTER (WHERE visible) AS ids,
                array_agg(size) FILTER (WHERE visible) AS sizes
            FROM (
                SELECT p.id, octet_length(p.terms) AS size, ({IN_SCOPE}) AS visible
                FROM passages p WHERE {{indexed}} @> ARRAY[word, {{owner}}] OFFSET 0) AS passage
        ) AS held)
    (SELECT NULL AS word, id, size AS number,
        SUM(rarity / (1.3 + size * (SELECT 0.9 * SUM(holders) / SUM(bytes) FROM found))) AS score
    FROM (SELECT rarity, unnest(ids) AS id, unnest(sizes) AS size FROM found) AS hit
    GROUP BY id, size ORDER BY score DESC, id DESC LIMIT :limit)
    UNION ALL SELECT word, NULL, holders, NULL FROM found
    ORDER BY score DESC, id DESC
"""


class Queries(NamedTuple):
    total: str
    match: str


def _queries(column: str, parameter: str) -> Queries:
    terms = f"array_append(string_to_array(p.terms, ' '), '@' || md5(p.profile || ' ' || {column}))"
    parts = {
        "indexed": f"{column} IS NOT NULL AND {terms}",
        "owner": f"'@' || md5(:profile || ' ' || {parameter})",
    }
    return Queries(_TOTAL.format(**parts), _MATCH.format(**parts))


OF_A_USER = _queries("p.user_id", ":user")
OF_A_GROUP = _queries("p.group_id", ":group_id")
