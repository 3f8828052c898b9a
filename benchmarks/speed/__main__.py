"""Memspool beside Celery, huey, DBOS and stock Hermes, on the same 2 KB turns in one run.

Needs the extra `test`, `redis-server`, and 4 GB in the temporary directory, whose disk it measures.
`docs/benchmarks.md` gives the method and the figures.
"""

import argparse
import os
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(1, str(HERE.parents[1] / "tests"))

import others  # noqa: E402
import ours  # noqa: E402
import past  # noqa: E402
import report  # noqa: E402

from memspool.workers.local import private_redis  # noqa: E402
from support.packages import register_provider  # noqa: E402

THREADS = 4


def one_round(jobs, peers, url, folder):
    figures = {"commit ms": others.commit_ms(jobs, folder())}
    figures["Celery ms"], figures["Celery /s"] = others.celery(jobs, THREADS, folder())
    with ours.home_in(folder()) as home:
        figures["Memspool ms"], figures["Memspool /s"] = ours.write_ms(home, jobs), ours.drain(home)
    figures["huey ms"], figures["huey /s"] = others.queue(peers, "huey", jobs, THREADS, folder())
    figures["httpx /s"] = others.httpx_rate(jobs, url)
    for name, where, batch in ((" to HTTP", url, 1), (", 50 turns a write", None, 50)):
        with ours.home_in(folder(), where, batch_turns=batch) as home:
            ours.write_ms(home, jobs)
            figures[f"Memspool{name} /s"] = ours.drain(home)
    slowest = others.queue(peers, "dbos", jobs // 5, THREADS, folder())
    return figures | dict(zip(("DBOS ms", "DBOS /s"), slowest, strict=True))


def at_size(scale, url, folder):
    with ExitStack() as stack:
        empty, small, large, quiet = (
            stack.enter_context(ours.home_in(folder(), url)) for _ in range(4)
        )
        past.fill(small, round(10_000 * scale))
        past.fill(large, round(100_000 * scale))
        figures = {"stock": others.stock_prefetch_ms(url, folder())}
        figures["prefetch"] = ours.prefetch_ms_in_each([small, large], max(round(200 * scale), 9))
        past.fill(large, round(900_000 * scale), chars=100)
        figures["full"] = ours.write_ms_in_each([empty, large], 1000)
        figures["transcript"] = ours.write_ms_with_transcripts(empty, (2, 5000), 500)
        return figures | {"idle": ours.idle(quiet, max(30 * scale, 2))}


def main():
    parser = argparse.ArgumentParser("python benchmarks/speed", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1, help="0.05 tries it out in a minute")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="needs matplotlib")
    options = parser.parse_args()
    if options.rounds < 1 or options.scale < 0.01:
        parser.error("--rounds must be at least 1, and --scale at least 0.01")
    if not private_redis.find_program():
        parser.error("it needs redis-server on PATH")
    for name in [name for name in os.environ if name.startswith(("MEMSPOOL_", "MEM0_", "CELERY_"))]:
        del os.environ[name]
    os.environ["NO_PROXY"] = ",".join(filter(None, ["127.0.0.1", os.environ.get("NO_PROXY")]))

    with tempfile.TemporaryDirectory() as scratch, others.endpoint(recall_seconds=0.5) as url:
        root = Path(scratch)
        peers = others.install_peers(root / "peers")
        register_provider(root / "path", "sink", "sink:Sink")
        sys.path.append(str(root / "path"))
        os.environ["PYTHONPATH"] = os.pathsep.join([str(HERE), str(root / "path")])

        def folder():
            (root / "work").mkdir(exist_ok=True)
            return Path(tempfile.mkdtemp(dir=root / "work"))

        rounds = []
        for number in range(options.rounds):
            print(f"Round {number + 1} of {options.rounds}", file=sys.stderr)
            rounds.append(one_round(round(5000 * options.scale), peers, url, folder))
            shutil.rmtree(root / "work")
        print("Filling the large journals", file=sys.stderr)
        print("\n".join(report.tables(rounds, at_size(options.scale, url, folder))))
    if options.plot:
        report.plot(rounds, options.plot)


if __name__ == "__main__":
    main()
