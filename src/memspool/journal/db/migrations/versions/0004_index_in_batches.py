"""SQLite's full-text index takes passages 32 at a time. Until then a search reads them directly.

Each commit that touches the index writes a segment of its own, which slows that commit, and which
every search must look into until it has been merged.
"""

from alembic import op

revision = "0004"
down_revision = "0003"

_LAST = "(SELECT last_id FROM passages_indexed)"


def upgrade() -> None:
    if op.get_bind().dialect.name != "sqlite":
        return
    op.execute("CREATE TABLE passages_indexed (last_id INTEGER NOT NULL)")
    op.execute("INSERT INTO passages_indexed SELECT COALESCE(MAX(id), 0) FROM passages")
    op.execute("DROP TRIGGER passage_added")
    op.execute(
        f"CREATE TRIGGER passage_added AFTER INSERT ON passages WHEN new.id >= {_LAST} + 32 BEGIN "
        "INSERT INTO passage_index (rowid, terms) "
        f"SELECT id, terms FROM passages WHERE id > {_LAST}; "
        "UPDATE passages_indexed SET last_id = new.id; END"
    )
    op.execute("DROP TRIGGER passage_removed")
    op.execute(
        f"CREATE TRIGGER passage_removed AFTER DELETE ON passages WHEN old.id <= {_LAST} BEGIN "
        "INSERT INTO passage_index (passage_index, rowid, terms) "
        "VALUES ('delete', old.id, old.terms); END"
    )
