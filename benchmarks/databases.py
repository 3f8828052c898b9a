"""The journal on PostgreSQL beside SQLite: the time of a recall from the same turns.

Starts a PostgreSQL of its own on loopback, with its files on disk and fsync on. Needs the extra
`test` and `initdb`. `benchmarks/speed` has the times to write and to drain.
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

SESSIONS = 100
QUESTIONS = 100


def seconds(call, *arguments):
    began = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - began


def measure(home, turns):
    """The median milliseconds of a recall."""
    rng = random.Random(1)
    with FakeMem0() as provider:
        settings = {"autostart": False, "commit_turns": turns, "embedding_model": "none"}
        client = home.use_mem0(provider).configure(**settings).client()
        sessions = [client.session(f"s{n}") for n in range(SESSIONS)]
        for n in range(turns):
            sessions[n % SESSIONS].sync_turn(sentence(rng, 12), sentence(rng, 36))
        asking = client.session("questions")
        recalls = [seconds(asking.prefetch, sentence(rng, 12)) for _ in range(QUESTIONS)]
        home.close()
    return statistics.median(recalls) * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--turns", type=int, default=10_000)
    turns = parser.parse_args().turns
    with tempfile.TemporaryDirectory() as scratch, Postgres(durable=True) as postgres:
        sqlite = measure(Home(Path(scratch, "sqlite")), turns)
        shared = measure(Home(Path(scratch, "postgresql"), postgres.database()), turns)
    print(f"prefetch: {sqlite:.1f} ms on SQLite, {shared:.1f} ms on PostgreSQL")


if __name__ == "__main__":
    main()
