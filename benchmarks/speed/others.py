"""What Memspool is measured against: other queues, stock Hermes, and the bare parts."""

import json
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import corpus
import httpx
from timing import median_ms
from uv import find_uv_bin

from memspool.workers.local import private_redis
from support.waiting import until

HERE = Path(__file__).parent
PEERS = ("huey==3.5.5", "dbos==3.9.0")


def install_peers(directory):
    """In an environment of their own, as DBOS cannot be installed beside Hermes."""
    uv = find_uv_bin()
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, directory], check=True)
    subprocess.run([uv, "pip", "install", "-q", "--python", directory, *PEERS], check=True)
    return directory / "bin" / "python"


def queue(python, name, jobs, threads, directory, *more):
    command = [python, HERE / "peer.py", name, str(jobs), str(threads), directory, *more]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{name} failed:\n{done.stderr}")
    figures = json.loads(done.stdout.splitlines()[-1])
    return figures["enqueue"], figures["drain"]


def celery(jobs, threads, directory):
    socket = private_redis.new_socket()
    command = private_redis.command(private_redis.find_program(), socket)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL):
        try:
            until(lambda: private_redis.answers(socket))
            return queue(sys.executable, "celery", jobs, threads, directory, socket)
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
def endpoint(recall_seconds):
    command = [sys.executable, HERE / "endpoint.py", str(recall_seconds)]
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


_STOCK = """
import corpus, timing
from agent.memory_manager import MemoryManager
from plugins.memory import load_memory_provider

manager = MemoryManager()
manager.add_provider(load_memory_provider("mem0"))
manager.initialize_all("s", platform="cli")

def turn(number, question):
    manager.on_turn_start(number, question)
    manager.prefetch_all(question)

print(timing.median_ms(turn, enumerate(corpus.questions(9))))
"""


def stock_prefetch_ms(url, home):
    (home / "mem0.json").write_text(json.dumps({"host": url}))
    environment = os.environ | {"HERMES_HOME": str(home), "MEM0_TELEMETRY": "False"}
    return float(subprocess.check_output([sys.executable, "-c", _STOCK], env=environment))
