"""What one worker costs while it serves many profiles that have nothing to do.

Each profile has the default settings, and has had one turn delivered and indexed. The figures are
the worker process's own; PostgreSQL's processor time is given beside them. Afterwards a turn is
written to some of the profiles, one at a time, to show how soon work starts. Starts PostgreSQL and
Redis on loopback. Needs the extra `test`, `initdb` and `redis-server`.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from memspool import Client
from support.fleet import Fleet
from support.home import Home
from support.waiting import until

SETTLE_SECONDS = 15
SAMPLES = 10


def processor_seconds(processes):
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:2])
    return total


def delivery_seconds(home):
    """Write a turn, and return how long it then takes to reach the provider."""
    with closing(Client(home.path)) as client:
        client.session("s").sync_turn(f"The time is {time.time()}", "Noted.")
        began = time.perf_counter()
        until(lambda: not client.status()["pending"], 300)
        return time.perf_counter() - began


def measure(fleet, place, urls, count, seconds):
    root = fleet.path / place
    paths = [root, *(root / "profiles" / f"p{n}" for n in range(1, count))]
    homes = [Home(path).configure(autostart=False, **urls) for path in paths]
    for home in homes:
        with closing(Client(home.path)) as client:
            client.session("s").sync_turn("My cat is called Miso.", "Noted.")
    command = [sys.executable, "-m", "memspool", "worker", "--all-profiles", f"--home={root}"]
    with ExitStack() as stack:
        log = stack.enter_context(fleet.log.open("ab"))
        process = stack.enter_context(subprocess.Popen(command, stderr=log))
        stack.callback(process.terminate)
        for home in homes:
            with closing(Client(home.path)) as client:
                until(lambda client=client: client.status()["workers"], 300)
                assert client.flush(300, index=True)
        time.sleep(SETTLE_SECONDS)

        worker, server = psutil.Process(process.pid), fleet.postgres.processes()
        before, threads = (processor_seconds([worker]), processor_seconds(server)), 0
        for _ in range(seconds):
            time.sleep(1)
            threads = max(threads, worker.num_threads())
        own = (processor_seconds([worker]) - before[0]) / seconds
        servers = (processor_seconds(server) - before[1]) / seconds
        peers = [each.raddr.port for each in worker.net_connections() if each.raddr]
        waits = [delivery_seconds(home) for home in homes[:: max(count // SAMPLES, 1)]]
        return (
            f"{own:.1%} | {threads} | {worker.memory_info().rss / 2**20:.0f} "
            f"| {peers.count(fleet.postgres.port)} | {servers:.1%} "
            f"| {statistics.median(waits) * 1000:.0f}; {max(waits) * 1000:.0f}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profiles", type=int, default=200)
    parser.add_argument("--seconds", type=int, default=60, help="how long the worker is watched")
    parser.add_argument("--only", choices=["sqlite", "postgresql"])
    arguments = parser.parse_args()
    print("| Journal | Of a core | Threads, at most | MB | Connections to PostgreSQL ", end="")
    print("| PostgreSQL, of a core | Delivery, ms: median; worst |\n" + "|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as scratch, Fleet(Path(scratch)) as fleet:
        servers = {"database_url": fleet.database_url, "redis_url": fleet.redis_url}
        for place, title, urls in [
            ("sqlite", "SQLite, no Redis", {}),
            ("postgresql", "PostgreSQL and Redis", servers),
        ]:
            if arguments.only in (None, place):
                figures = measure(fleet, place, urls, arguments.profiles, arguments.seconds)
                print(f"| {title} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
