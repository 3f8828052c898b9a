"""Each passage names its platform and group chat, and each gateway user's id its first platform."""

import hashlib
import json

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_PRIVATE_CHATS = ("", "dm", "direct", "private", "webhook")
_ORIGINS = sa.text(
    "SELECT id, profile, user_id, origin FROM events WHERE id > :after ORDER BY id LIMIT 2000"
)
_PLACE = sa.text("UPDATE passages SET platform = :platform, group_id = :group WHERE event_id = :id")
_CLAIM = sa.text(
    "INSERT INTO id_claims (profile, digest, platform) VALUES (:profile, :digest, :platform) "
    "ON CONFLICT DO NOTHING"
)


def upgrade() -> None:
    op.add_column("passages", sa.Column("platform", sa.Text))
    op.add_column("passages", sa.Column("group_id", sa.Text))
    op.create_table(
        "id_claims",
        sa.Column("profile", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("platform", sa.Text, nullable=False),
    )
    _fill_from_origins(op.get_bind())
    op.execute(
        "CREATE INDEX ix_passages_unfilled ON passages (profile) "
        "WHERE platform IS NULL AND user_id <> ''"
    )
    if op.get_bind().dialect.name == "postgresql":
        op.execute(
            "CREATE INDEX ix_passages_group_terms ON passages USING gin "
            "(array_append(string_to_array(terms, ' '), '@' || md5(profile || ' ' || group_id))) "
            "WITH (fastupdate = off) WHERE group_id IS NOT NULL"
        )


def _fill_from_origins(connection: sa.Connection) -> None:
    after = 0
    while rows := connection.execute(_ORIGINS, {"after": after}).all():
        after = rows[-1].id
        places = []
        claims: dict[tuple[str, str], dict[str, str]] = {}
        for row in rows:
            try:
                origin = json.loads(row.origin)
            except ValueError:
                continue  # `status` names such an event, and the journal must open for that
            user, labels = origin.get("user_id"), origin.get("labels") or {}
            platform, group = origin.get("platform", "cli"), None
            if labels.get("chat_type", "").lower() not in _PRIVATE_CHATS:
                chat = labels.get("chat_id") or labels.get("gateway_session_key")
                group = f"{platform}:group:{chat or origin['session_id']}"
            bound = platform if user and platform != "cli" else ""
            if row.user_id or group:
                places.append({"id": row.id, "platform": bound, "group": group})
            if bound and labels:
                digest = hashlib.blake2b(user.encode(), digest_size=16).hexdigest()
                claim = {"profile": row.profile, "digest": digest, "platform": platform}
                claims.setdefault((row.profile, digest), claim)
        if places:
            connection.execute(_PLACE, places)
        if claims:
            connection.execute(_CLAIM, list(claims.values()))
