"""Memspool beside Celery, huey, DBOS and Procrastinate, on the same 2 KB turns in one run.

Needs the extra `test`, `redis-server` and PostgreSQL's `initdb`. It measures the disk of the
temporary directory. `full-journal` runs only if it is named, as it takes 4 GB there and ten minutes
for each round. `docs/benchmarks.md` gives the method and the figures.
"""

import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(1, str(HERE.parents[1] / "tests"))

import others  # noqa: E402
import ours  # noqa: E402
import report  # noqa: E402
import rounds  # noqa: E402

from support.postgres import MISSING, PROGRAMS  # noqa: E402

JOBS = 5000


def named(queue, figures):
    """Add the whole cost of a turn to a queue's figures, and its name to theirs."""
    whole = {"CPU": figures["enqueue CPU"] + figures["drain CPU"]}
    return {f"{queue} {unit}": value for unit, value in (figures | whole).items()}


def sqlite(jobs, folder):
    return {
        "commit ms": others.commit_ms(jobs, folder),
        **named("Celery", others.celery(jobs)),
        **named("Memspool", ours.queue(ours.on_sqlite, jobs, folder)),
        **named("huey", others.on_sqlite("huey", jobs, folder)),
    }


def http(jobs, folder):
    with others.endpoint(folder / "bare") as url:
        figures = {"httpx /s": others.httpx_rate(jobs, url)}
    return figures | named("Memspool to HTTP", ours.queue(ours.over_http, jobs, folder))


def postgresql(jobs, folder):
    def peer(name):
        return named(name, others.on_postgres(name, jobs, folder))

    return {
        **peer("Procrastinate"),
        **named("Memspool on PostgreSQL", ours.queue(ours.on_postgres, jobs, folder)),
        **peer("Procrastinate, in order"),
    }


def batches(jobs, folder):
    site = partial(ours.on_sqlite, batch_turns=50)
    return named("Memspool, 50 turns a write", ours.queue(site, jobs, folder))


def dbos(jobs, folder):
    return named("DBOS", others.on_sqlite("DBOS", jobs // 5, folder))


def transcript(jobs, folder):
    with ours.home_in(folder) as home:
        short, long = ours.write_ms_with_transcripts(home, (2, 5000), jobs // 10)
    return {"short ms": short, "long ms": long}


def full_journal(jobs, folder):
    import past  # only here, as it alone goes behind the client

    with ours.home_in(folder / "empty") as new, ours.home_in(folder / "full") as old:
        past.fill(old, 20 * jobs)
        past.fill(old, 180 * jobs, chars=100)
        empty, full = ours.write_ms_in_each([new, old], jobs // 5)
    return {"empty ms": empty, "full ms": full}


MEASURES = {
    "sqlite": sqlite,
    "http": http,
    "postgresql": postgresql,
    "batches": batches,
    "dbos": dbos,
    "transcript": transcript,
    "full-journal": full_journal,
}


def main():
    parser = rounds.parser_for("python benchmarks/speed", __doc__, MEASURES)
    parser.add_argument("--plot", type=Path, metavar="FILE", help="needs matplotlib")
    options = rounds.parse(parser, MEASURES, only_by_name=["full-journal"])
    if "postgresql" in options.measures and not PROGRAMS:
        parser.error(f"it {MISSING}")
    if options.plot and not (find_spec("matplotlib") and "sqlite" in options.measures):
        parser.error("--plot needs matplotlib, and the measure sqlite")
    jobs = round(JOBS * options.scale)
    chosen = {name: partial(MEASURES[name], jobs) for name in options.measures}
    with rounds.scratch("sink", "sink:Sink", HERE) as root:
        figures = rounds.run(chosen, options.rounds, root)
    print(report.tables(figures))
    if options.plot:
        report.plot(figures, options.plot)


if __name__ == "__main__":
    main()
