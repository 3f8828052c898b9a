import compileall
import os
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import settings

import memspool
from memspool.journal.db.sqlite.database import SqliteDatabase
from memspool.testing.bench import Bench
from memspool.workers.local import private_redis
from support.home import Home
from support.mem0_fake import FakeMem0
from support.postgres import Postgres
from support.waiting import until

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=100
)
settings.load_profile("seeded")

FOREIGN = (
    *("MEMSPOOL_", "CELERY_", "HERMES_", "XDG_", "OPENAI_", "OPENROUTER_", "ANTHROPIC_"),
    *("BRV_", "HINDSIGHT_", "MEM0_", "OPENVIKING_"),
    *("HONCHO_", "MEMORI_", "RETAINDB_", "SUPERMEMORY_", "FLOWER_", "PG"),
)
NO_REDIS = "needs redis-server or valkey-server on PATH (apt install redis-server)"


def pytest_addoption(parser):
    parser.addoption(
        "--journal",
        choices=("sqlite", "postgresql"),
        default="sqlite",
        help="the database on which each scratch home keeps its journal",
    )


def pytest_configure(config):
    """Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile the package."""
    if not hasattr(config, "workerinput"):
        compileall.compile_dir(Path(memspool.__file__).parent, quiet=2)


def pytest_collection_modifyitems(config, items):
    if config.getoption("journal") == "postgresql":
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("sqlite")])
        items[:] = [item for item in items if not item.get_closest_marker("sqlite")]


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("FAIL_ON_SKIP") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path):
    """No test may reach the developer's own home, provider or proxy."""
    for name in os.environ:
        if name.startswith(FOREIGN) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    (tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setenv("HERMES_HOME", str(tmp_path / "unused"))
    monkeypatch.setenv("MEMSPOOL_EMBEDDING_MODEL", "none")
    monkeypatch.setenv("MEM0_PLATFORM_URL", "nowhere")  # in place of the vendor's address
    monkeypatch.setenv("MEMORI_API_URL_BASE", "nowhere")
    monkeypatch.setenv("SUPERMEMORY_BASE_URL", "nowhere")


@pytest.fixture(scope="session")
def postgres():
    """A server that tests share. `postgres.database()` is the URL of a new, empty database."""
    with Postgres() as server:
        yield server


@pytest.fixture
def database_url(request):
    """Under `--journal postgresql`, gives a journal of its own to each call. Else None."""
    if request.config.getoption("journal") == "sqlite":
        yield lambda: None
        return
    server = request.getfixturevalue("postgres")
    yield server.journal
    server.drop_databases()


@pytest.fixture
def make_home(tmp_path, database_url):
    homes = []

    def make(name="home"):
        homes.append(Home(tmp_path / name, database_url()))
        return homes[-1]

    yield make
    for home in homes:
        home.close()


@pytest.fixture
def home(make_home):
    return make_home()


@pytest.fixture
def offline(home):
    """A client with no worker."""
    return home.configure(autostart=False).client()


@pytest.fixture
def make_bench(make_home):
    benches = []

    def make(home):
        benches.append(Bench(home.configure(autostart=False).path))
        benches[-1].home = home
        return benches[-1]

    yield make
    for bench in benches:
        bench.close()


@pytest.fixture
def make_mem0(make_bench):
    """Depends on the homes so as to close first, which frees any call that hangs."""
    fakes = []

    def make(start=True):
        fakes.append(FakeMem0())
        if start:
            fakes[-1].start()
        return fakes[-1]

    yield make
    for fake in fakes:
        fake.close()


@pytest.fixture
def mem0(make_mem0):
    return make_mem0()


@pytest.fixture
def bench(make_bench, home, mem0):
    """Delivers to the fake Mem0."""
    return make_bench(home.use_mem0(mem0))


@pytest.fixture
def with_redis():
    if not private_redis.find_program():
        pytest.skip(NO_REDIS)


@pytest.fixture
def without_redis(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))


@pytest.fixture(params=["redis", "in-process"])
def transport(request):
    request.getfixturevalue("with_redis" if request.param == "redis" else "without_redis")
    return request.param


@pytest.fixture
def redis_server(with_redis):
    """A Redis of the user's own. Yields its process and its URL."""
    socket = private_redis.new_socket()
    command = private_redis.command(private_redis.find_program(), socket)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        until(lambda: private_redis.answers(socket))
        yield process, f"unix://{socket}"
        process.kill()
    shutil.rmtree(Path(socket).parent)


@pytest.fixture(scope="session")
def empty_journal(tmp_path_factory):
    with closing(SqliteDatabase(tmp_path_factory.mktemp("empty") / "journal.db", 10)) as database:
        database.prepare()
    return database.path.read_bytes()


@pytest.fixture(autouse=True)
def copied_journal(monkeypatch, empty_journal):
    """Migrating a new journal takes longer than most of these tests, so it is done once."""
    prepare = SqliteDatabase.prepare

    def copy_and_prepare(database):
        if not database.path.exists():
            database.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            database.path.touch(mode=0o600)
            database.path.write_bytes(empty_journal)
        prepare(database)

    monkeypatch.setattr(SqliteDatabase, "prepare", copy_and_prepare)
