"""Full-text matching by a GIN index over each passage's terms.

The index holds one more term, which names the passage's profile and user. So a search reads one
user's passages, however many others the database has.
"""

from memspool.journal.passages import IN_SCOPE

_INDEXED = "array_append(string_to_array(p.terms, ' '), '@' || md5(p.profile || ' ' || p.user_id))"
_OWNER = "'@' || md5(:profile || ' ' || :user)"
_WORDS = "unnest(CAST(:words AS text[])) AS asked (word)"

TOTAL = f"SELECT COUNT(*) FROM passages p WHERE {_INDEXED} @> ARRAY[{_OWNER}]"

COUNTS = f"""
    SELECT word, (SELECT COUNT(*) FROM passages p WHERE {_INDEXED} @> ARRAY[word, {_OWNER}])
    FROM {_WORDS}
"""

# BM25 with its customary constants, and each word counted once. OFFSET makes the planner look up
# one word at a time.
MATCH = f"""
    SELECT id, CAST(MAX(size) AS integer) FROM (
        SELECT found.id, found.size, found.size / AVG(found.size) OVER () AS length,
            ln(1 + CAST(:total AS float8) / COUNT(*) OVER (PARTITION BY word)) AS rarity
        FROM {_WORDS}, LATERAL (
            SELECT p.id, CAST(octet_length(p.terms) AS float8) AS size FROM passages p
            WHERE {_INDEXED} @> ARRAY[word, {_OWNER}] AND {IN_SCOPE} OFFSET 0) AS found
    ) AS hits
    GROUP BY id ORDER BY SUM(rarity / (1.3 + 0.9 * length)) DESC, id DESC LIMIT :limit
"""
