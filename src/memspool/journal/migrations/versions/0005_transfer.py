"""The look-ups that an import makes for every session and event."""

from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_index("ix_sessions_profile_name", "sessions", ["profile", "name"])
    op.create_index("ix_events_uid", "events", ["uid"])
