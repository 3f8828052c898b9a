"""With `connection=`, a write commits or rolls back with the caller's own transaction."""

import logging
from contextlib import contextmanager, suppress

import psycopg
import pytest
import sqlalchemy
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import orm

from memspool import InvalidInput


class Undo(Exception):
    pass


@pytest.fixture
def bench(postgres, make_home, make_bench, mem0):
    home = make_home("fleet")
    home.database_url = postgres.journal()
    return make_bench(home.use_mem0(mem0).configure(database_url=home.database_url))


@contextmanager
def with_psycopg(url):
    with psycopg.connect(url, row_factory=psycopg.rows.dict_row) as connection:
        yield connection


@contextmanager
def with_sqlalchemy(url, begin=sqlalchemy.Engine.begin):
    url = url.replace("postgresql:", "postgresql+psycopg:")
    with begin(sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool, echo=True)) as opened:
        yield opened


def with_orm(url):
    return with_sqlalchemy(url, lambda engine: orm.sessionmaker(engine).begin())


@contextmanager
def with_django(url):
    from django.conf import settings
    from django.db import connection, transaction

    if not settings.configured:
        settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.postgresql"}})
    options = conninfo_to_dict(url)
    connection.settings_dict.update(NAME=options.pop("dbname"), OPTIONS=options)
    try:
        with transaction.atomic():
            yield connection
    finally:
        connection.close()


@pytest.mark.parametrize("transaction", [with_psycopg, with_sqlalchemy, with_orm, with_django])
def test_a_write_shares_the_fate_of_its_transaction(bench, mem0, transaction, caplog):
    caplog.set_level(logging.DEBUG)
    session, url = bench.client.session("s", "ann"), bench.home.database_url
    with suppress(Undo), transaction(url) as connection:
        undone = session.sync_turn("rolled back", "x", connection=connection)
        raise Undo
    with transaction(url) as connection:
        kept = session.sync_turn("100% kept: it's %(so)s", "x", connection=connection)
        session.mirror("add", "user", "Likes tea", connection=connection)
        session.end(connection=connection)
        assert (kept.state, bench.sweep()) == ("unknown", [])
    assert bench.drain()
    assert (undone.state, kept.state) == ("unknown", "delivered")
    assert sorted(mem0.texts("ann")) == ["100% kept: it's %(so)s", "Likes tea"]
    assert "kept" not in caplog.text


def test_a_long_transaction_holds_up_nobody(bench, mem0):
    client = bench.client
    with with_psycopg(bench.home.database_url) as connection:
        client.session("s", "ann").sync_turn("slow", "x", connection=connection)
        client.session("t", "bob").sync_turn("The code is 4471", "x", connection=connection)
        client.session("s", "ann").sync_turn("The cat is called Miso", "x")
        assert "Miso" in client.session("u", "ann").prefetch("What is the cat called?")
        assert bench.drain()
        client.forget(user="bob")
    assert bench.drain()
    assert (mem0.texts("ann"), mem0.texts("bob")) == (["The cat is called Miso", "slow"], [])


def test_a_mistake_is_refused_at_once_and_spares_the_transaction(bench, postgres):
    session = bench.client.session("s")
    for text in ("Port is 81", "Port 22 is closed"):
        session.mirror("add", "user", text)
    with with_psycopg(bench.home.database_url) as connection:
        with pytest.raises(InvalidInput, match="matches 2 entries"):
            session.mirror("remove", "user", "Port", connection=connection)
        assert connection.execute("SELECT 1 AS one").fetchone() == {"one": 1}
    for url in (postgres.database(), postgres.journal()):
        with with_psycopg(url) as connection:
            with pytest.raises(InvalidInput, match="another database"):
                session.sync_turn("one", "x", connection=connection)
            assert connection.execute("SELECT 1 AS one").fetchone() == {"one": 1}
    with pytest.raises(InvalidInput, match=r"not builtins\.str"):
        session.sync_turn("one", "x", connection=bench.home.database_url)


@pytest.mark.sqlite
def test_a_journal_in_a_file_takes_no_connection(offline):
    with pytest.raises(InvalidInput, match="PostgreSQL"):
        offline.session("s").sync_turn("one", "x", connection=object())
