"""What a fleet needs, and what it takes to import, replay and forget."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def _keys(*names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, sa.Text, primary_key=True) for name in names]


def _required(name: str, kind: Any = sa.Text, default: Any = None) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, server_default=default)


def upgrade() -> None:
    _scheduling()
    _workers()
    _history()
    if op.get_bind().dialect.name == "postgresql":
        op.execute(
            "CREATE INDEX ix_passages_terms ON passages USING gin "
            "(array_append(string_to_array(terms, ' '), '@' || md5(profile || ' ' || user_id))) "
            "WITH (fastupdate = off)"
        )
        op.create_index("ix_deliveries_stream_id", "deliveries", ["stream_id"])


def _scheduling() -> None:
    op.add_column("streams", _required("background", sa.Boolean, sa.false()))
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
    op.add_column("deliveries", sa.Column("queued_at", sa.Double))
    op.add_column("providers", sa.Column("last_write_at", sa.Double))
    op.create_table("pauses", *_keys("profile"))
    op.create_table(
        "applied_writes", *_keys("id"), _required("profile"), _required("applied_at", sa.Double)
    )
    op.create_index("ix_applied_writes_age", "applied_writes", ["profile", "applied_at"])


def _workers() -> None:
    op.create_table(
        "owners",
        *_keys("profile", "provider"),
        _required("disk"),
        _required("host"),
        _required("seen_at", sa.Double),
    )
    op.create_table(
        "notes",
        *_keys("profile", "provider", "name"),
        _required("counted", sa.BigInteger, sa.text("0")),
        sa.Column("value", sa.Text),
        _required("used_at", sa.Double),
    )
    op.create_table("totals", *_keys("profile", "provider", "name"), _required("value", sa.Double))


def _history() -> None:
    op.add_column("events", sa.Column("indexed_for", sa.Text))
    op.create_index("ix_events_uid", "events", ["uid"])
    op.create_index("ix_sessions_profile_name", "sessions", ["profile", "name"])
    op.create_table(
        "forgotten",
        *_keys("profile", "mark"),
        _required("up_to", sa.Double),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "receipts",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        *map(
            _required, ("profile", "user_id", "session", "provider", "stream", "origin", "writes")
        ),
    )
    op.create_index("ix_receipts_profile_session", "receipts", ["profile", "session"])
