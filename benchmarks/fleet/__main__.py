"""Round trips and delivery rates of one profile, with 2 ms between Memspool and PostgreSQL.

Needs the extra `test`, `redis-server` and PostgreSQL's `initdb`. `docs/benchmarks.md` gives the
method and the figures.
"""

import sys
from functools import partial
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path[1:1] = [str(HERE.parent / "speed"), str(HERE.parents[1] / "tests")]

import measures  # noqa: E402
import rounds  # noqa: E402
from rounds import Row  # noqa: E402

from support import postgres  # noqa: E402

MEASURES = {
    "agent-trips": measures.agent_trips,
    "worker-trips": measures.worker_trips,
    "one-worker": partial(measures.rate, "one worker", 1),
    "three-workers": partial(measures.rate, "three workers", 3),
    "agents": measures.busy,
}
ROWS = (
    Row("Round trips of `sync_turn`", "sync_turn, slow", target="at most 2"),
    Row("Round trips of `prefetch`", "prefetch, slow", target="at most 5"),
    Row("The same if the provider answers at once", "prefetch, instant", target="at most 5"),
    Row("Round trips of a delivered job", "job, slow", target="at most 4"),
    Row("The same if the provider answers at once", "job, instant", target="at most 4"),
    Row("One worker, turns a second", "one worker"),
    Row("One worker, of what its slots allow", "one worker", "slots allow", "at least 0.75"),
    Row("Three workers, turns a second", "three workers"),
    Row("Three workers, of one", "three workers", "one worker", "at least 2.2"),
    Row("One worker beside eight agents, turns a second", "with agents"),
    Row("The same, of its rate without them", "with agents", "one worker"),
    Row("Turns a second that those agents recall for and write", "agents' turns"),
    Row("Their recalls that skip the provider, per cent", "skipped", target="at most 0"),
    Row("Their recalls that lack its answer, per cent", "unanswered"),
)


def main():
    parser = rounds.parser_for("python benchmarks/fleet", __doc__, MEASURES)
    options = rounds.parse(parser, MEASURES)
    if not postgres.PROGRAMS:
        parser.error(f"it {postgres.MISSING}")
    chosen = {name: partial(MEASURES[name], options.scale) for name in options.measures}
    with rounds.scratch("slow", "slow_provider:SlowProvider", HERE, HERE.parent / "speed") as root:
        print(rounds.table(ROWS, rounds.run(chosen, options.rounds, root)))


if __name__ == "__main__":
    main()
