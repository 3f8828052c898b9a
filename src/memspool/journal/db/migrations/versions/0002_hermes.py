"""Undone turns, and what MEMORY.md and USER.md held when they were last compared."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("events", sa.Column("undone_as", sa.Text))
    op.create_table(
        "memory_files",
        sa.Column("profile", sa.Text, primary_key=True),
        sa.Column("target", sa.Text, primary_key=True),
        sa.Column("entries", sa.Text, nullable=False),
    )
