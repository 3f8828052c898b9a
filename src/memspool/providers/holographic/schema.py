"""The layouts of the two fact files.

`memory_store.db` has Hermes's format, and beside it tables that Hermes ignores. The private file
has those tables too, and its own `facts`, in which each row has an owner.
"""

PRIVATE_IDS_ABOVE = 1_000_000_000
"""Private facts are numbered on from here, so that an id alone says which file holds its fact."""

_STAMP = "TIMESTAMP DEFAULT CURRENT_TIMESTAMP"
_INDEX_NEW = (
    "INSERT INTO facts_fts (rowid, content, tags) VALUES (new.fact_id, new.content, new.tags);"
)
_UNINDEX_OLD = (
    "INSERT INTO facts_fts (facts_fts, rowid, content, tags) "
    "VALUES ('delete', old.fact_id, old.content, old.tags);"
)

HERMES = (
    "CREATE TABLE IF NOT EXISTS facts (fact_id INTEGER PRIMARY KEY AUTOINCREMENT, "
    "content TEXT NOT NULL UNIQUE, category TEXT DEFAULT 'general', tags TEXT DEFAULT '', "
    "trust_score REAL DEFAULT 0.5, retrieval_count INTEGER DEFAULT 0, "
    f"helpful_count INTEGER DEFAULT 0, created_at {_STAMP}, updated_at {_STAMP}, hrr_vector BLOB)",
    "CREATE TABLE IF NOT EXISTS entities (entity_id INTEGER PRIMARY KEY AUTOINCREMENT, "
    "name TEXT NOT NULL, entity_type TEXT DEFAULT 'unknown', aliases TEXT DEFAULT '', "
    f"created_at {_STAMP})",
    "CREATE TABLE IF NOT EXISTS fact_entities (fact_id INTEGER REFERENCES facts (fact_id), "
    "entity_id INTEGER REFERENCES entities (entity_id), PRIMARY KEY (fact_id, entity_id))",
    "CREATE TABLE IF NOT EXISTS memory_banks (bank_id INTEGER PRIMARY KEY AUTOINCREMENT, "
    "bank_name TEXT NOT NULL UNIQUE, vector BLOB NOT NULL, dim INTEGER NOT NULL, "
    f"fact_count INTEGER DEFAULT 0, updated_at {_STAMP})",
    "CREATE INDEX IF NOT EXISTS idx_facts_trust ON facts (trust_score DESC)",
    "CREATE INDEX IF NOT EXISTS idx_facts_category ON facts (category)",
    "CREATE INDEX IF NOT EXISTS idx_entities_name ON entities (name)",
    "CREATE VIRTUAL TABLE IF NOT EXISTS facts_fts "
    "USING fts5(content, tags, content=facts, content_rowid=fact_id)",
    f"CREATE TRIGGER IF NOT EXISTS facts_ai AFTER INSERT ON facts BEGIN {_INDEX_NEW} END",
    f"CREATE TRIGGER IF NOT EXISTS facts_ad AFTER DELETE ON facts BEGIN {_UNINDEX_OLD} END",
    "CREATE TRIGGER IF NOT EXISTS facts_au AFTER UPDATE ON facts "
    f"BEGIN {_UNINDEX_OLD} {_INDEX_NEW} END",
)


def _mark_stale(name: str, event: str, row: str) -> str:
    return (
        f"CREATE TRIGGER memspool_{name} AFTER {event} ON facts "
        f"BEGIN INSERT INTO memspool_stale (fact_id) VALUES ({row}.fact_id); END"
    )


MARKER_TABLE = "memspool_jobs"

_BOOKKEEPING = (
    # The jobs already applied, written in the same transaction as their change.
    "CREATE TABLE memspool_jobs (key TEXT PRIMARY KEY, ref TEXT, result TEXT) WITHOUT ROWID",
    # Which mirrored entries a fact stands for: the same sentence can be in both memory files.
    "CREATE TABLE memspool_mirrors (subject TEXT PRIMARY KEY, fact_id INTEGER NOT NULL)",
    "CREATE INDEX memspool_mirrors_fact ON memspool_mirrors (fact_id)",
    # Hermes's index knows no word forms and no Chinese. Ours holds analysed terms, so the
    # triggers, which fire for Hermes's writes too, can only note which facts to reindex.
    "CREATE VIRTUAL TABLE memspool_index USING fts5(terms, tokenize=ascii)",
    "CREATE TABLE memspool_stale (fact_id INTEGER NOT NULL)",
    _mark_stale("added", "INSERT", "new"),
    _mark_stale("changed", "UPDATE OF content, tags", "new"),
    _mark_stale("removed", "DELETE", "old"),
)

MEMSPOOL = (
    *_BOOKKEEPING,
    "INSERT INTO memspool_stale SELECT fact_id FROM facts",
    "CREATE INDEX memspool_entity_names ON entities (name COLLATE NOCASE)",
    "CREATE INDEX memspool_entity_aliases ON entities (aliases) WHERE aliases <> ''",
    "CREATE INDEX memspool_entity_facts ON fact_entities (entity_id)",
)

PRIVATE = (
    "CREATE TABLE facts (fact_id INTEGER PRIMARY KEY AUTOINCREMENT, owner TEXT NOT NULL, "
    "content TEXT NOT NULL, category TEXT, tags TEXT, trust_score REAL, "
    "retrieval_count INTEGER DEFAULT 0, helpful_count INTEGER DEFAULT 0, "
    f"created_at {_STAMP}, updated_at {_STAMP}, hrr_vector BLOB, UNIQUE (owner, content))",
    f"INSERT INTO sqlite_sequence (name, seq) VALUES ('facts', {PRIVATE_IDS_ABOVE})",
    *_BOOKKEEPING,
)

# Which jobs stored a fact, as the same sentence twice is one. A store may be older than this table.
SOURCES = (
    "CREATE TABLE IF NOT EXISTS memspool_sources "
    "(key TEXT, fact_id INTEGER, PRIMARY KEY (key, fact_id)) WITHOUT ROWID",
    "CREATE INDEX IF NOT EXISTS memspool_sources_fact ON memspool_sources (fact_id)",
)
