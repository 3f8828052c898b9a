"""A PostgreSQL server of the tests' own, on loopback."""

import itertools
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg
import pytest

from memspool.journal.db.postgres.database import PostgresDatabase
from support.waiting import alive, until

MISSING = "needs PostgreSQL's initdb on PATH (apt install postgresql, or conda-forge's postgresql)"

# In memory where there is room, as each database is hundreds of files.
_ROOMY = Path("/dev/shm").is_dir() and shutil.disk_usage("/dev/shm").free > 2**31
_SCRATCH = "/dev/shm" if _ROOMY else "/tmp"
_REPLICATION = (
    "synchronous_standby_names = '*'",
    "wal_keep_size = '256MB'",
    "wal_retrieve_retry_interval = '200ms'",
)


def _programs():
    on_debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    initdb = shutil.which("initdb") or (on_debian and on_debian[-1])
    return Path(initdb).resolve().parent if initdb else None


PROGRAMS = _programs()  # now, as some tests empty PATH
# PostgreSQL and PgBouncer refuse to run as root.
NOT_AS_ROOT = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}


class Postgres:
    """`with` makes a new cluster and starts it. A standby is started by `follow` instead."""

    def __init__(self, *, durable=False):
        if not PROGRAMS:
            pytest.skip(MISSING)
        self.password = secrets.token_hex(12)
        self._numbers = itertools.count()
        self._made = []
        self._has_template = False
        self._process = None
        self._options = "" if durable else "-B 32MB -F"
        parent = "/tmp" if durable else _SCRATCH
        self._directory = Path(tempfile.mkdtemp(prefix="memspool-postgres-", dir=parent))
        if NOT_AS_ROOT:
            shutil.chown(self._directory, "nobody")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]

    def __enter__(self):
        (self._directory / "password").write_text(self.password)
        options = "-D data -U memspool -E UTF8 --no-locale --no-sync -A password --pwfile password"
        self._run("initdb", *options.split())
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self._directory)

    def start(self):
        options = f"-D data -p {self.port} -h 127.0.0.1 -k {self._directory} {self._options}"
        command = [PROGRAMS / "postgres", *options.split()]
        with (self._directory / "log").open("ab") as log:
            self._process = subprocess.Popen(
                command, cwd=self._directory, stdout=log, stderr=log, **NOT_AS_ROOT
            )
        until(self._answers, 60)

    def kill(self):
        """An immediate shutdown: no checkpoint, so that the next start has to recover."""
        if self._process:
            self.signal(signal.SIGCONT)
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait(30)
            self._process = None

    def crash(self):
        """Harsher than `kill`, and it leaves shared memory behind for `start` to clear."""
        self.signal(signal.SIGSTOP)  # so that it forks no more
        processes = self.processes()
        self.signal(signal.SIGKILL)
        self._process.wait(30)
        self._process = None
        until(lambda: not any(alive(each.pid) for each in processes))

    def follow(self, primary):
        """Become a new copy of `primary`, and the standby for which each of its commits waits."""
        self.kill()
        self.password = primary.password
        for setting in _REPLICATION:
            sql(primary.url(), f"ALTER SYSTEM SET {setting}")
        sql(primary.url(), "SELECT pg_reload_conf()")
        if (data := self._directory / "data").exists():
            shutil.rmtree(data)
        options = "-D data --write-recovery-conf --checkpoint fast --no-sync --no-manifest"
        self._run("pg_basebackup", *options.split(), "-d", primary.url())
        self.start()
        waited_for = "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"
        until(lambda: sql(primary.url(), waited_for))

    def promote(self):
        assert sql(self.url(), "SELECT pg_promote()") == [(True,)], self.log()

    def processes(self):
        """The main one first."""
        main = self._process and psutil.Process(self._process.pid)
        return [main, *main.children()] if main else []

    def signal(self, number):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def url(self, name="postgres"):
        return f"postgresql://memspool:{self.password}@127.0.0.1:{self.port}/{name}"

    def database(self, options=""):
        self._made.append(name := f"test_{next(self._numbers)}")
        sql(self.url(), f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def journal(self):
        """A database with the schema, which is quicker to copy than to make."""
        if not self._has_template:
            sql(self.url(), "CREATE DATABASE migrated")
            template = PostgresDatabase(self.url("migrated"), "default", 30)
            template.prepare()
            template.close()
            self._has_template = True
        url = self.database("TEMPLATE migrated")
        sql(url, "UPDATE meta SET value = ? WHERE name = 'id'", secrets.token_hex(16))
        return url

    def drop_databases(self):
        while self._made:
            sql(self.url(), f"DROP DATABASE {self._made.pop()} WITH (FORCE)")

    def log(self):
        return (self._directory / "log").read_text()

    def _run(self, program, *arguments):
        command = [PROGRAMS / program, *arguments]
        done = subprocess.run(
            command, cwd=self._directory, capture_output=True, check=False, **NOT_AS_ROOT
        )
        assert done.returncode == 0, done.stderr

    def _answers(self):
        assert self._process.poll() is None, self.log()
        try:
            return sql(self.url(), "SELECT 1")
        except psycopg.OperationalError:
            return False


def sql(url, statement, *parameters):
    """With SQLite's placeholders, so that a test can put one statement to either."""
    if parameters:
        statement = statement.replace("%", "%%").replace("?", "%s")
    with psycopg.connect(url, autocommit=True, options="-c search_path=memspool") as connection:
        cursor = connection.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description else []


def dump(url):
    """Every row of the journal, as text."""
    tables = sql(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'memspool'")
    rows = " UNION ALL ".join(f"SELECT CAST(t AS text) FROM {name} t" for (name,) in tables)
    return "\n".join(row for (row,) in sql(url, rows)).encode()
