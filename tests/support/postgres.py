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


def _programs():
    on_debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    initdb = shutil.which("initdb") or (on_debian and on_debian[-1])
    return Path(initdb).resolve().parent if initdb else None


PROGRAMS = _programs()  # now, as some tests empty PATH


class Postgres:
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
        # PostgreSQL refuses to run as root.
        self._as = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]

    def __enter__(self):
        (self._directory / "password").write_text(self.password)
        if self._as:
            shutil.chown(self._directory, "nobody")
        options = "-D data -U memspool -E UTF8 --no-locale --no-sync -A password --pwfile password"
        command = [PROGRAMS / "initdb", *options.split()]
        subprocess.run(command, cwd=self._directory, check=True, capture_output=True, **self._as)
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
                command, cwd=self._directory, stdout=log, stderr=log, **self._as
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
