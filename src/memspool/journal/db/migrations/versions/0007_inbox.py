"""The inbox, the turns that wait for the index, and what a receipt and a trace need."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "inbox",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("profile", sa.Text, nullable=False),
        sa.Column("write_id", sa.Text, nullable=False),
        sa.Column("provider", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("user_id", sa.Text, nullable=False),
        sa.Column("group_id", sa.Text),
        sa.Column("session", sa.Text, nullable=False),
        sa.Column("accepted_at", sa.Double, nullable=False),
        sa.Column("problem", sa.Text),
        sa.Column("original", sa.Text),
        sa.Column("body", sa.Text, nullable=False),
    )
    event = sa.ForeignKey("events.id", ondelete="CASCADE")
    op.create_table(
        "unindexed",
        sa.Column("event_id", _ID, event, primary_key=True, autoincrement=False),
        sa.Column("profile", sa.Text, nullable=False),
        sa.Column("user_id", sa.Text, nullable=False),
        sa.Column("group_id", sa.Text),
    )
    op.add_column("applied_writes", sa.Column("first_event", sa.BigInteger))
    op.add_column("applied_writes", sa.Column("last_event", sa.BigInteger))
    op.add_column("deliveries", sa.Column("trace", sa.Text))
    op.execute(
        "CREATE INDEX ix_deliveries_finished_at ON deliveries (finished_at) "
        "WHERE state = 'delivered'"
    )
    if op.get_bind().dialect.name == "postgresql":  # a SQLite file has one profile
        op.execute("CREATE INDEX ix_inbox_profile_id ON inbox (profile, id)")
        op.execute("CREATE INDEX ix_unindexed_profile_event_id ON unindexed (profile, event_id)")
