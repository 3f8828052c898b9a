"""`journal/schema.py` describes exactly what the migrations build."""

from contextlib import closing

import pytest
from sqlalchemy import NullPool, create_engine, inspect

from memspool.journal.db.sqlite.database import SqliteDatabase
from memspool.journal.schema import METADATA
from support import postgres as database

FULL_TEXT_TABLES = ("passage_index", "passages_indexed")
FULL_TEXT_INDEXES = ("ix_passages_terms", "ix_passages_group_terms")


def structure(engine):
    """What the database itself reports, but for full-text search and the order of columns."""
    found = inspect(engine)
    return {
        table: {
            "columns": {
                column["name"]: (str(column["type"]), column["nullable"], column["default"])
                for column in found.get_columns(table)
            },
            "key": found.get_pk_constraint(table)["constrained_columns"],
            "links": sorted(map(repr, found.get_foreign_keys(table))),
            "checks": found.get_check_constraints(table),
            "indexes": {
                index["name"]: (
                    index["column_names"],
                    index["unique"],
                    {name: str(value) for name, value in index["dialect_options"].items()},
                )
                for index in found.get_indexes(table)
                if index["name"] not in FULL_TEXT_INDEXES
            },
        }
        for table in found.get_table_names()
        if not table.startswith(("alembic_version", *FULL_TEXT_TABLES))
    }


@pytest.fixture
def on_sqlite(tmp_path):
    with closing(SqliteDatabase(tmp_path / "migrated.db", 10)) as journal:
        journal.prepare()
    return [
        create_engine(f"sqlite:///{tmp_path / name}", poolclass=NullPool)
        for name in ("migrated.db", "declared.db")
    ]


@pytest.fixture
def on_postgres(postgres):
    migrated, declared = postgres.journal(), postgres.database()
    database.sql(declared, "CREATE SCHEMA memspool")
    return [
        create_engine(
            url.replace("postgresql", "postgresql+psycopg", 1),
            poolclass=NullPool,
            connect_args={"options": "-c search_path=memspool"},
        )
        for url in (migrated, declared)
    ]


@pytest.mark.parametrize("engines", ["on_sqlite", "on_postgres"])
def test_the_migrations_build_the_declared_schema(request, engines):
    migrated, declared = request.getfixturevalue(engines)
    METADATA.create_all(declared)
    built = structure(migrated)
    assert built.keys() == METADATA.tables.keys()
    assert built == structure(declared)
