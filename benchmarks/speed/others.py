"""What Memspool is measured against: other queues, and the bare parts."""

import json
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

import corpus
import httpx
from timing import median_ms
from uv import find_uv_bin

from memspool.workers.local import private_redis
from support.postgres import Postgres
from support.waiting import until

HERE = Path(__file__).parent
PEERS = ("huey==3.5.5", "dbos==3.9.0", "procrastinate==3.10.0", "psycopg[binary]", "psutil")


@cache
def _install_peers(directory):
    """In an environment of their own, as DBOS cannot be installed beside Hermes."""
    uv = find_uv_bin()
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, directory], check=True)
    subprocess.run([uv, "pip", "install", "-q", "--python", directory, *PEERS], check=True)
    return directory / "bin" / "python"


def _run(python, name, jobs, *more):
    command = [python, HERE / "peer.py", name, *map(str, (jobs, *more))]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{name} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def on_sqlite(name, jobs, folder):
    return _run(_install_peers(folder.parent / "peers"), name, jobs, folder)


def on_postgres(name, jobs, folder):
    python = _install_peers(folder.parent / "peers")
    with Postgres(durable=True) as server:
        return _run(python, name, jobs, server.database(), server.processes()[0].pid)


def celery(jobs):
    socket = private_redis.new_socket()
    command = private_redis.command(private_redis.find_program(), socket)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            until(lambda: private_redis.answers(socket))
            return _run(sys.executable, "Celery", jobs, socket, server.pid)
        finally:
            private_redis.shut_down(socket)


def commit_ms(jobs, directory):
    """One row in one table, synced to disk."""
    with closing(sqlite3.connect(directory / "bare.db", isolation_level=None)) as database:
        database.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA fullfsync=ON; "
            "CREATE TABLE turns (session, user, assistant)"
        )
        insert = "INSERT INTO turns VALUES (?, ?, ?)"
        return median_ms(lambda *turn: database.execute(insert, turn), corpus.turns(jobs))


@contextmanager
def endpoint(arrivals):
    command = [sys.executable, HERE / "endpoint.py", arrivals]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


def httpx_rate(jobs, url):
    turns = list(corpus.turns(jobs))
    with httpx.Client(base_url=url) as client:
        began = time.perf_counter()
        for session, user, assistant in turns:
            body = {"user_id": session, "messages": [user, assistant]}
            client.post("/memories", json=body).raise_for_status().json()
        return jobs / (time.perf_counter() - began)
