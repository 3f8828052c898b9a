"""What a fleet needs: limits, pauses, owners of local stores, and PostgreSQL's text index."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column(
        "streams", sa.Column("background", sa.Boolean, nullable=False, server_default=sa.false())
    )
    op.add_column("streams", sa.Column("rung_until", sa.Double))
    op.drop_index("ix_streams_profile_due_at")
    op.execute(
        "CREATE INDEX ix_streams_due ON streams (profile, background, due_at) "
        "WHERE due_at IS NOT NULL"
    )
    op.execute(
        "CREATE INDEX ix_streams_leased ON streams (profile, lease_until) "
        "WHERE lease_until IS NOT NULL"
    )
    op.add_column("providers", sa.Column("last_write_at", sa.Double))
    op.create_table(
        "owners",
        sa.Column("profile", sa.Text, primary_key=True),
        sa.Column("provider", sa.Text, primary_key=True),
        sa.Column("disk", sa.Text, nullable=False),
        sa.Column("host", sa.Text, nullable=False),
        sa.Column("seen_at", sa.Double, nullable=False),
    )
    op.create_table("pauses", sa.Column("profile", sa.Text, primary_key=True))
    op.create_table(
        "notes",
        sa.Column("profile", sa.Text, primary_key=True),
        sa.Column("provider", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("counted", sa.BigInteger, nullable=False, server_default=sa.text("0")),
        sa.Column("value", sa.Text),
        sa.Column("used_at", sa.Double, nullable=False),
    )
    op.create_table(
        "applied_writes",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("profile", sa.Text, nullable=False),
        sa.Column("applied_at", sa.Double, nullable=False),
    )
    op.create_index("ix_applied_writes_age", "applied_writes", ["profile", "applied_at"])
    if op.get_bind().dialect.name == "postgresql":
        op.execute(
            "CREATE INDEX ix_passages_terms ON passages USING gin "
            "(array_append(string_to_array(terms, ' '), '@' || md5(profile || ' ' || user_id))) "
            "WITH (fastupdate = off)"
        )
        op.execute("CREATE INDEX ix_deliveries_stream_id ON deliveries (stream_id)")
