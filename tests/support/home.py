"""A scratch Hermes home, and the ways a user gets at it."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import psutil
import psycopg
import yaml

from memspool import Client
from memspool.ingest import inbox, launcher
from memspool.journal.db.postgres.database import PostgresDatabase
from memspool.journal.db.sqlite.database import SqliteDatabase
from support import postgres
from support.waiting import until


class Home:
    def __init__(self, path, database_url=None):
        self.path = path
        self.journal = path / "memspool" / "journal.db"
        self.store = path / "memory_store.db"
        self.private_store = path / "memory_store.private.db"
        self._config = {"memory": {"memspool": {}}, "plugins": {"hermes-memory-store": {}}}
        self._clients = []
        self._processes = []
        self.database_url = database_url
        path.mkdir(parents=True, exist_ok=True)
        if database_url:
            self.configure(database_url=database_url, autostart=True)

    def configure(self, holographic=(), **settings):
        self._config["memory"]["memspool"].update(settings)
        self._config["plugins"]["hermes-memory-store"].update(holographic)
        self.write("config.yaml", yaml.safe_dump(self._config))
        return self

    def use_mem0(self, fake, **mem0):
        self.write("mem0.json", json.dumps({"host": fake.url, **mem0}))
        return self.configure(provider="mem0")

    def write(self, name, text):
        draft = self.path / f"{name}.draft"
        draft.write_bytes(text if isinstance(text, bytes) else text.encode())
        draft.replace(self.path / name)

    def client(self):
        self._clients.append(Client(self.path))
        return self._clients[-1]

    def run(self, *arguments, code=0, typed=""):
        command = [sys.executable, "-m", "memspool", *arguments, "--home", str(self.path)]
        done = subprocess.run(
            command, input=typed, capture_output=True, text=True, timeout=120, check=False
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == code, done.stdout + done.stderr
        return done

    def spawn(self, *arguments):
        command = [sys.executable, "-m", "memspool", *arguments, "--home", str(self.path)]
        with (self.path / "spawned.log").open("ab") as log:
            self._processes.append(subprocess.Popen(command, stdout=log, stderr=log))
        return self._processes[-1]

    def python(self, program):
        """Run an agent in a process of its own."""
        environment = {**os.environ, "HERMES_HOME": str(self.path)}
        command = [sys.executable, "-c", program]
        self._processes.append(
            subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
        )
        return self._processes[-1]

    def sql(self, statement, *parameters, file=None):
        """Run SQL on a file, or on the journal once it has caught up as it does for any reader."""
        if not file:
            self.catch_up()
        return self.raw_sql(statement, *parameters, file=file)

    def catch_up(self):
        try:
            waiting = self.raw_sql("SELECT profile FROM inbox UNION SELECT profile FROM unindexed")
        except (sqlite3.Error, psycopg.Error):  # an earlier format, or one that a test has damaged
            return
        for (name,) in waiting:
            if self.database_url:  # and not through whatever stands in the agent's way
                journal = PostgresDatabase(self.database_url, name, 10)
            else:
                journal = SqliteDatabase(self.journal, 10)
            with closing(journal):
                inbox.catch_up(journal, name, index=True)

    def raw_sql(self, statement, *parameters, file=None):
        if self.database_url and not file:
            return postgres.sql(self.database_url, statement, *parameters)
        with closing(sqlite3.connect(file or self.journal, timeout=10)) as database, database:
            return database.execute(statement, parameters).fetchall()

    def kinds(self):
        return [kind for (kind,) in self.sql("SELECT kind FROM events ORDER BY id")]

    def turns(self):
        """The texts of each journaled turn."""
        rows = self.sql("SELECT payload FROM events WHERE kind = 'sync_turn' ORDER BY id")
        return [[m["text"] for m in json.loads(payload)["messages"]] for (payload,) in rows]

    def facts(self):
        """Holographic's shared facts, then the private ones of all users."""
        sql = "SELECT content FROM facts ORDER BY fact_id"
        files = [file for file in (self.store, self.private_store) if file.exists()]
        return [
            content for file in files or [self.store] for (content,) in self.sql(sql, file=file)
        ]

    def state_bytes(self):
        """All that Memspool keeps here. Another process reads it, to spare SQLite's locks."""
        files = sorted(map(str, self.path.glob("memspool/*")))
        kept = subprocess.run(["/bin/cat", *files], input=b"", capture_output=True, check=False)
        return kept.stdout + (postgres.dump(self.database_url) if self.database_url else b"")

    def stack(self):
        return json.loads((self.path / "memspool" / "stack.json").read_text())

    def worker_pid(self, other_than=None):
        client = self.client()
        return until(
            lambda: next(
                (w["pid"] for w in client.status()["workers"] if w["pid"] != other_than), 0
            )
        )

    def redis_process(self):
        children = psutil.Process(self.stack()["pid"]).children()
        return next((child for child in children if "-server" in child.name()), None)

    def kill_worker(self):
        pid = self.worker_pid()
        os.kill(pid, signal.SIGKILL)
        return pid

    def close(self):
        for process in self._processes:
            process.terminate()
        for process in self._processes:
            try:
                process.communicate(timeout=15)
            except subprocess.TimeoutExpired:
                process.kill()
                process.communicate()
        for client in self._clients:
            client.close()
        launcher.stop(self.path)
