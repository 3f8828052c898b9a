"""The journal on PostgreSQL beside SQLite: writing, recalling and draining the same turns.

Starts a PostgreSQL of its own on loopback, with its files on disk and fsync on. Needs the extra
`test`, `initdb` and `redis-server`.
"""

import argparse
import random
import statistics
import tempfile
import time
from pathlib import Path

from turn_wait import sentence  # which also puts the tests' support on the path

from support.home import Home
from support.mem0_fake import FakeMem0
from support.postgres import Postgres
from support.waiting import until

SESSIONS = 100
QUESTIONS = 100


def seconds(call, *arguments):
    began = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - began


def measure(home, turns):
    """Milliseconds for a turn and for a recall, and turns delivered a second."""
    rng = random.Random(1)
    with FakeMem0() as provider:
        settings = {"autostart": False, "commit_turns": turns, "embedding_model": "none"}
        client = home.use_mem0(provider).configure(**settings).client()
        sessions = [client.session(f"s{n}") for n in range(SESSIONS)]
        writes = [
            seconds(sessions[n % SESSIONS].sync_turn, sentence(rng, 12), sentence(rng, 36))
            for n in range(turns)
        ]
        asking = client.session("questions")
        recalls = [seconds(asking.prefetch, sentence(rng, 12)) for _ in range(QUESTIONS)]
        home.run("up", "--detach")
        before, began = len(provider.adds), time.perf_counter()
        until(lambda: len(provider.adds) >= turns, 3600)
        rate = (turns - before) / (time.perf_counter() - began)
        home.close()
    return statistics.median(writes) * 1000, statistics.median(recalls) * 1000, rate


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--turns", type=int, default=10_000)
    turns = parser.parse_args().turns
    with tempfile.TemporaryDirectory() as scratch, Postgres(durable=True) as postgres:
        sqlite = measure(Home(Path(scratch, "sqlite")), turns)
        shared = measure(Home(Path(scratch, "postgresql"), postgres.database()), turns)
    print(f"{'':<20}{'SQLite':>10}{'PostgreSQL':>12}{'ratio':>8}")
    labels = ("sync_turn, ms", "prefetch, ms", "delivered a second")
    for label, ours, theirs in zip(labels, sqlite, shared, strict=True):
        print(f"{label:<20}{ours:>10.2f}{theirs:>12.2f}{theirs / ours:>8.2f}")


if __name__ == "__main__":
    main()
