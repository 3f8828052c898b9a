"""The first format of the journal. `docs/architecture.md` says what each table is for.

Times are seconds since the epoch. The user of a profile's owner is the empty string.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _table(name: str, *columns: Any) -> None:
    # Without AUTOINCREMENT, SQLite would give a deleted row's id to a later one.
    op.create_table(
        name, sa.Column("id", _ID, primary_key=True), *columns, sqlite_autoincrement=True
    )


def _required(name: str, kind: Any = sa.Text, default: Any = None) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, server_default=default)


def _count(name: str) -> sa.Column[Any]:
    return _required(name, sa.BigInteger, sa.text("0"))


def _flag(name: str) -> sa.Column[Any]:
    return _required(name, sa.Boolean, sa.false())


def _optional(name: str, kind: Any = sa.Text) -> sa.Column[Any]:
    return sa.Column(name, kind)


def _link(name: str, table: str, nullable: bool = False) -> sa.Column[Any]:
    return sa.Column(name, _ID, sa.ForeignKey(f"{table}.id", ondelete="CASCADE"), nullable=nullable)


def _index(table: str, *columns: str, where: str | None = None, unique: bool = False) -> None:
    condition = sa.text(where) if where else None
    op.create_index(
        f"ix_{table}_{'_'.join(columns)}",
        table,
        list(columns),
        unique=unique,
        sqlite_where=condition,
        postgresql_where=condition,
    )


def upgrade() -> None:
    op.create_table("meta", sa.Column("name", sa.Text, primary_key=True), _required("value"))
    _history()
    _delivery()
    _recall()
    op.create_table(
        "workers",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("profile", sa.Text, primary_key=True),
        _required("host"),
        _required("pid", sa.Integer),
        _required("seen_at", sa.Double),
        _required("active_at", sa.Double),
    )


def _history() -> None:
    _table(
        "sessions",
        _required("profile"),
        _required("user_id"),
        _required("name"),
        _required("provider"),
        _required("origin"),
        _count("turns"),
        _count("uncommitted"),
        _flag("ended"),
        _optional("close_at", sa.Double),
        _count("context_from"),
        _optional("ahead"),
    )
    _index("sessions", "profile", "user_id", "name", unique=True)
    _index("sessions", "close_at", where="close_at IS NOT NULL")

    _table("transcripts", _required("profile"), _required("session"), _required("digests"))
    _index("transcripts", "profile", "session")

    _table(
        "events",
        _required("uid"),
        _required("profile"),
        _required("user_id"),
        _link("session_id", "sessions", nullable=True),
        _required("kind"),
        _optional("caller_key"),
        _optional("subject"),
        _required("created_at", sa.Double),
        _required("origin"),
        _required("payload"),
    )
    _index("events", "session_id", "id")
    _index("events", "session_id", "caller_key", where="caller_key IS NOT NULL", unique=True)
    _index("events", "profile", "subject", where="subject IS NOT NULL")

    _table(
        "entries",
        _required("profile"),
        _required("user_id"),
        _required("target"),
        _required("subject"),
        _required("text"),
    )
    _index("entries", "profile", "user_id", "target")


def _delivery() -> None:
    _table(
        "streams",
        _required("profile"),
        _required("provider"),
        _required("name"),
        _count("last_position"),
        _optional("head_kind"),
        _optional("due_at", sa.Double),
        _optional("not_before", sa.Double),
        _count("lease_token"),
        _optional("lease_until", sa.Double),
        _count("retries"),
        _optional("task_id"),
    )
    _index("streams", "profile", "provider", "name", unique=True)
    _index("streams", "profile", "due_at", where="due_at IS NOT NULL")

    _table(
        "deliveries",
        _link("event_id", "events"),
        _link("stream_id", "streams"),
        _required("position", sa.BigInteger),
        _required("state", default="pending"),
        _flag("in_flight"),
        _flag("in_doubt"),
        _optional("batch"),
        _optional("retracts"),
        _count("attempts"),
        _count("failures"),
        _count("strikes"),
        _optional("failed_at", sa.Double),
        _optional("error"),
        _optional("steps"),
        _optional("ref"),
        _optional("result"),
        _optional("finished_at", sa.Double),
        sa.CheckConstraint(
            "state IN ('pending', 'delivered', 'dead', 'discarded')", name="ck_deliveries_state"
        ),
    )
    _index("deliveries", "state", "stream_id", "position")
    _index("deliveries", "event_id")
    _index("deliveries", "state", where="retracts IS NOT NULL")

    op.create_table(
        "attempts",
        _link("delivery_id", "deliveries"),
        _required("number", sa.BigInteger),
        _required("finished_at", sa.Double),
        _required("outcome"),
        _optional("error"),
        _optional("detail"),
        sa.PrimaryKeyConstraint("delivery_id", "number"),
    )

    op.create_table(
        "providers",
        sa.Column("profile", sa.Text, primary_key=True),
        sa.Column("provider", sa.Text, primary_key=True),
        _required("breaker", default="closed"),
        _count("failures"),
        _count("openings"),
        _optional("retry_at", sa.Double),
        _optional("not_before", sa.Double),
        _optional("error"),
        _optional("succeeded_at"),
        _optional("recovered_at", sa.Double),
        _count("recall_epoch"),
        _optional("recall_seconds"),
        _optional("recall_error"),
        _optional("reads_refused"),
    )


def _recall() -> None:
    _table(
        "requests",
        _required("profile"),
        _required("provider"),
        _required("kind"),
        _required("origin"),
        _required("payload"),
        _flag("taken"),
        _optional("reply"),
        _required("created_at", sa.Double),
        _required("expires_at", sa.Double),
    )

    _table(
        "recall_cache",
        _required("profile"),
        _required("scope"),
        _required("value"),
        _required("expires_at", sa.Double),
    )
    _index("recall_cache", "profile", "scope")

    _table(
        "passages",
        _link("event_id", "events"),
        _required("profile"),
        _required("user_id"),
        _optional("session_id", _ID),
        _required("position", sa.BigInteger),
        _required("created_at", sa.Double),
        _required("text"),
        _required("terms"),
    )
    _index("passages", "event_id")
    _index("passages", "session_id", "position")
    if op.get_bind().dialect.name == "sqlite":
        op.execute(
            "CREATE VIRTUAL TABLE passage_index "
            "USING fts5(terms, content=passages, content_rowid=id, tokenize=ascii)"
        )
        op.execute(
            "CREATE TRIGGER passage_added AFTER INSERT ON passages BEGIN "
            "INSERT INTO passage_index (rowid, terms) VALUES (new.id, new.terms); END"
        )
        op.execute(
            "CREATE TRIGGER passage_removed AFTER DELETE ON passages BEGIN "
            "INSERT INTO passage_index (passage_index, rowid, terms) "
            "VALUES ('delete', old.id, old.terms); END"
        )
