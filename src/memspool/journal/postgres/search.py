"""Full-text matching by a GIN index over each passage's terms.

The index holds one more term, which names the passage's profile and user. So a search reads one
user's passages, however many others the database has.
"""

from memspool.journal.passages import IN_SCOPE

_INDEXED = "array_append(string_to_array(p.terms, ' '), '@' || md5(p.profile || ' ' || p.user_id))"
_OWNER = "'@' || md5(:profile || ' ' || :user)"
_WORDS = "unnest(CAST(:words AS text[])) AS asked (word)"

TOTAL = f"SELECT COUNT(*) FROM passages p WHERE {_INDEXED} @> ARRAY[{_OWNER}]"

# The best passages by BM25, with its customary constants and each word counted once, and then a row
# for each word. A word's passages are read once, and are never sorted.
MATCH = f"""
    WITH found AS MATERIALIZED (
        SELECT word, held.*, ln(1 + CAST(:total AS float8) / GREATEST(holders, 1)) AS rarity
        FROM {_WORDS}, LATERAL (
            SELECT COUNT(*) AS holders, CAST(SUM(size) AS float8) AS bytes,
                array_agg(id) FILTER (WHERE visible) AS ids,
                array_agg(size) FILTER (WHERE visible) AS sizes
            FROM (
                SELECT p.id, octet_length(p.terms) AS size, ({IN_SCOPE}) AS visible
                FROM passages p WHERE {_INDEXED} @> ARRAY[word, {_OWNER}] OFFSET 0) AS passage
        ) AS held)
    (SELECT NULL AS word, id, size AS number,
        SUM(rarity / (1.3 + size * (SELECT 0.9 * SUM(holders) / SUM(bytes) FROM found))) AS score
    FROM (SELECT rarity, unnest(ids) AS id, unnest(sizes) AS size FROM found) AS hit
    GROUP BY id, size ORDER BY score DESC, id DESC LIMIT :limit)
    UNION ALL SELECT word, NULL, holders, NULL FROM found
    ORDER BY score DESC, id DESC
"""
