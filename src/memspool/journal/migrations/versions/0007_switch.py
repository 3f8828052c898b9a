"""Which provider was taken to have an event that was only indexed."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("events", sa.Column("indexed_for", sa.Text))
