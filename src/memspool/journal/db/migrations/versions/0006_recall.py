"""Smaller passages with their speakers, an index for each audience, vectors, and providers' copies.

A passage with no `role` is an earlier release's. It stays searchable until a worker replaces it.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_LAST = "(SELECT last_id FROM passages_indexed)"


def _required(name: str, kind: Any = sa.Text, default: Any = None) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, server_default=default)


def _link(name: str, table: str, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, _ID, sa.ForeignKey(f"{table}.id", ondelete="CASCADE"), **options)


def upgrade() -> None:
    _passages()
    if op.get_bind().dialect.name == "sqlite":
        _full_text_index()
    _vectors()
    _copies()


def _passages() -> None:
    op.add_column("passages", sa.Column("role", sa.Text))
    op.add_column("passages", _required("part", sa.Integer, sa.text("0")))
    op.add_column("passages", _required("parts", sa.Integer, sa.text("1")))
    op.add_column("passages", _required("lead", sa.Boolean, sa.true()))
    op.add_column("passages", sa.Column("project", sa.Text))
    op.drop_index("ix_passages_unfilled")
    op.drop_index("ix_passages_session_id_position")
    for index in (
        "order ON passages (session_id, position, part)",
        "of_user ON passages (profile, user_id, lead, created_at)",
        "of_group ON passages (profile, group_id, lead, created_at) WHERE group_id IS NOT NULL",
        "outdated ON passages (profile, event_id) WHERE role IS NULL",
    ):
        op.execute(f"CREATE INDEX ix_passages_{index}")


def _keys(row: str) -> str:
    """Each term, prefixed once for the speaker and once for the group. Earlier rows have none."""

    def prefixed(kind: str, audience: str) -> str:
        prefix = f"'{kind}' || {row}lead || hex({row}{audience}) || 'x'"
        return f"{prefix} || replace({row}terms, ' ', ' ' || {prefix})"

    of_group = f"CASE WHEN {row}group_id IS NULL THEN '' ELSE {prefixed('g', 'group_id')} END"
    both = f"{prefixed('u', 'user_id')} || ' ' || {of_group}"
    return f"CASE WHEN {row}role IS NULL THEN {row}terms ELSE {both} END"


def _full_text_index() -> None:
    op.execute("DROP TRIGGER passage_added")
    op.execute(
        f"CREATE TRIGGER passage_added AFTER INSERT ON passages WHEN new.id >= {_LAST} + 64 BEGIN "
        "INSERT INTO passage_index (rowid, terms) "
        f"SELECT id, {_keys('')} FROM passages WHERE id > {_LAST}; "
        "UPDATE passages_indexed SET last_id = new.id; END"
    )
    op.execute("DROP TRIGGER passage_removed")
    op.execute(
        f"CREATE TRIGGER passage_removed AFTER DELETE ON passages WHEN old.id <= {_LAST} BEGIN "
        "INSERT INTO passage_index (passage_index, rowid, terms) "
        f"VALUES ('delete', old.id, {_keys('old.')}); END"
    )


def _vectors() -> None:
    op.create_table(
        "vectors",
        sa.Column("id", _ID, primary_key=True),
        _required("profile"),
        _link("passage_id", "passages", nullable=False),
        _required("model"),
        _required("vector", sa.LargeBinary),
        sqlite_autoincrement=True,
    )
    op.execute("CREATE UNIQUE INDEX ix_vectors_passage_id ON vectors (passage_id)")
    op.execute("CREATE INDEX ix_vectors_order ON vectors (profile, model, id)")


def _copies() -> None:
    op.create_table(
        "copies",
        sa.Column("id", _ID, primary_key=True),
        *map(_required, ("profile", "provider", "scope", "user_id", "origin", "version")),
        _required("complete", sa.Boolean, sa.false()),
        _required("used_at", sa.Double),
        *(sa.Column(name, sa.Text) for name in ("store", "error")),
        *(sa.Column(name, sa.Double) for name in ("tried_at", "listed_at", "changed_at", "due_at")),
        sqlite_autoincrement=True,
    )
    op.execute("CREATE UNIQUE INDEX ix_copies_scope ON copies (profile, provider, scope)")
    op.execute("CREATE INDEX ix_copies_of_user ON copies (profile, provider, user_id)")
    op.execute(
        "CREATE INDEX ix_copies_due ON copies (profile, provider, due_at) WHERE due_at IS NOT NULL"
    )
    op.create_table(
        "copied_memories",
        sa.Column("id", _ID, primary_key=True),
        _link("copy_id", "copies", nullable=False),
        sa.Column("ref", sa.Text),
        _required("text"),
        _required("terms"),
        _required("standing", sa.Boolean, sa.false()),
        sa.Column("updated_at", sa.Double),
        sa.Column("expected_until", sa.Double),
        sa.Column("model", sa.Text),
        sa.Column("vector", sa.LargeBinary),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_copied_memories_copy_id", "copied_memories", ["copy_id"])
