"""What is particular to PostgreSQL. `pytest --journal postgresql` runs all the rest on it."""

import secrets
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import NullPool, create_engine, text

from memspool import InvalidInput, JournalError, SettingsError
from memspool.journal.db import migrate
from support import postgres as database
from support.command import run
from support.waiting import until


@pytest.fixture
def on(make_home):
    def make(url, name="agent", **settings):
        home = make_home(name)
        home.database_url = url
        return home.configure(database_url=url, autostart=False, **settings)

    return make


def test_processes_that_start_together_make_one_schema_beside_anothers(postgres, on):
    url = postgres.database()
    database.sql(url, "CREATE TABLE public.events AS SELECT 'theirs' AS name")
    database.sql(url, "CREATE TABLE public.alembic_version AS SELECT 'abc' AS version_num")
    home = on(url)
    program = "from memspool import Client; c = Client(); c.session('s').sync_turn('hi', 'x')"
    agents = [home.python(f"{program}; print(c._runtime.route)") for _ in range(3)]
    assert len({agent.communicate()[0] for agent in agents}) == 1
    assert [agent.returncode for agent in agents] == [0, 0, 0]
    home.client()
    until(lambda: home.turns() == [["hi", "x"]] * 3)
    assert home.sql("SELECT * FROM public.events") == [("theirs",)]


@pytest.mark.parametrize("scheme", ["postgres", "postgresql+psycopg", "PostgreSQL"])
def test_other_spellings_of_the_url(postgres, on, scheme):
    url = postgres.journal()
    home = on(url).configure(database_url=url.replace("postgresql", scheme))
    home.client().session("s").sync_turn("hi", "x")
    assert home.turns() == [["hi", "x"]]


@pytest.mark.parametrize(
    "rest", ["u:se@cret@nowhere/db", "u:se/cret@nowhere/db", "u:se%cret@nowhere/db", "?cret=1"]
)
def test_a_bad_url_is_refused_and_not_quoted(on, rest):
    with pytest.raises(SettingsError, match="database_url") as refusal:
        on(f"postgresql://{rest}").client()
    assert "cret" not in str(refusal.value)


def test_without_the_driver(postgres, on, monkeypatch):
    monkeypatch.setitem(sys.modules, "memspool.journal.db.postgres.database", None)
    with pytest.raises(SettingsError, match="`postgres` extra"):
        on(postgres.url()).client()


def test_a_database_in_another_encoding(postgres, on):
    home = on(postgres.database("ENCODING 'LATIN1' TEMPLATE template0"))
    with pytest.raises(SettingsError, match="UTF8"):
        home.client().status()


def test_an_id_that_it_cannot_index_is_refused_and_not_spooled(postgres, on):
    client = on(postgres.journal()).client()
    name = "".join(chr(0x20000 + secrets.randbelow(40_000)) for _ in range(1000))
    with pytest.raises(InvalidInput, match="too long"):
        client.session(name).sync_turn("hi", "x")
    assert client.status()["spooled"] == 0


def test_time_is_the_servers(postgres, on, mem0, make_bench, monkeypatch):
    home = on(postgres.journal()).use_mem0(mem0)
    bench = make_bench(home)
    bench.context.database.clock = bench.client._runtime.database.clock = None
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + 86400)
    bench.client.session("s").sync_turn("hi", "x")
    assert home.sql("SELECT due_at FROM streams")[0][0] < now + 3600
    monkeypatch.setattr(time, "time", lambda: now - 86400)
    assert [report.delivered for report in bench.sweep()] == [1]


def test_profiles_share_a_database_and_neither_text_nor_a_lock(postgres, on):
    url = postgres.journal()
    work, private = (on(url, name, profile=name).client() for name in ("work", "private"))
    work.session("s").sync_turn("Sprint ends Friday", "x")
    with work._runtime.database.write():
        private.session("s").sync_turn("The cat is called Miso", "x")
    assert private.status()["spooled"] == 0
    assert "Friday" in work.session("t").prefetch("When does the sprint end?")
    assert private.session("t").prefetch("When does the sprint end?") == ""


def test_an_agent_of_a_fleet_starts_no_worker(postgres, on):
    home = on(postgres.journal()).configure(autostart=None)
    client = home.client()
    client.session("s").sync_turn("hi", "x")
    assert not client.flush(0)
    assert not (home.path / "memspool" / "stack.lock").exists()
    assert "memspool worker" in client.status()["problems"][0]["cure"]


def test_a_turn_waits_neither_for_a_locked_table_nor_for_a_migration(postgres, on):
    home = on(postgres.journal())
    session = home.client().session("s")
    session.sync_turn("one", "x")
    with psycopg.connect(home.database_url) as other:
        other.execute("LOCK TABLE memspool.passages")
        assert session.prefetch("one") == ""

    old = on(postgres.database(), "old")
    engine = create_engine(old.database_url.replace("ql:", "ql+psycopg:"), poolclass=NullPool)
    with engine.begin() as other:
        other.exec_driver_sql("CREATE SCHEMA memspool; SET LOCAL search_path = memspool")
        config = Config(attributes={"connection": other})
        config.set_main_option("script_location", "memspool.journal.db:migrations")
        command.upgrade(config, migrate.REVISIONS[-2])
    with psycopg.connect(old.database_url) as other:
        other.execute("LOCK TABLE memspool.streams")
        old.client().session("s").sync_turn("two", "x")
    until(lambda: old.sql("SELECT COUNT(*) FROM events") == [(1,)])


def test_many_threads_share_a_few_connections(postgres, on):
    home = on(postgres.journal())
    journal, most = home.client()._runtime.database, []

    def look(_):
        with journal.read() as tx:
            tx.execute(text("SELECT pg_sleep(0.02)")).scalar()
            most.append(
                tx.execute(
                    text("SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_database()")
                ).scalar()
            )

    with ThreadPoolExecutor(30) as pool:
        list(pool.map(look, range(30)))
    assert 1 < max(most) <= 10


@pytest.mark.parametrize("schema_exists", [False, True])
def test_a_role_that_cannot_create_the_schema_is_told_the_grant(postgres, on, schema_exists):
    url, role = postgres.database(), f"agent_{secrets.token_hex(4)}"
    database.sql(url, f"CREATE ROLE {role} LOGIN PASSWORD '{postgres.password}'")
    if schema_exists:
        database.sql(url, "CREATE SCHEMA memspool")
    home = on(url.replace("//memspool:", f"//{role}:"))
    client = home.client()
    client.session("s").sync_turn("hi", "x")
    with pytest.raises(JournalError, match=f'`GRANT .* TO "?{role}"?`') as raised:
        client.status()
    grant = str(raised.value).split("`")[1]
    assert grant in run(home, "doctor", code=1).stdout
    database.sql(url, grant)
    client.flush(0)
    until(lambda: not client.status()["spooled"])
    assert home.turns() == [["hi", "x"]]


def test_recall_works_on_a_read_only_server_after_a_spooled_write(postgres, on):
    url = postgres.journal()
    client = on(url).client()
    client.session("s").sync_turn("The cat is called Miso", "x")
    client.close()
    name = url.rpartition("/")[2]
    database.sql(url, f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    client.session("s").sync_turn("spooled", "x")
    report = client.status()
    assert (report["spooled"], report["healthy"]) == (1, False)
    assert "Miso" in client.session("t").prefetch("What is the cat called?")
    assert "is read-only" in report["last_error"]
