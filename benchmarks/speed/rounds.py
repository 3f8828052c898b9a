"""Runs measures in interleaved rounds, and reports their figures beside the targets."""

import argparse
import operator
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from memspool.workers.local import private_redis
from support.packages import register_provider

_MEETS = {
    "at most": operator.le,
    "at least": operator.ge,
    "below": operator.lt,
    "above": operator.gt,
}


@dataclass(frozen=True)
class Row:
    """A line of the report: one figure, or the ratio of two from the same round."""

    label: str
    figure: str
    of: str | None = None
    target: str = ""
    """Such as "at most 2"."""

    def values(self, rounds):
        needed = {self.figure, self.of or self.figure}
        complete = (each for each in rounds if needed <= each.keys())
        return [each[self.figure] / (each[self.of] if self.of else 1) for each in complete]

    def verdict(self, value):
        if not self.target:
            return ""
        side, _, bound = self.target.rpartition(" ")
        return "met" if _MEETS[side](value, float(bound)) else "missed"


def table(rows, rounds):
    """Give the median and the range of each row that was measured, as Markdown."""
    lines = ["| Measure | Target | Measured | |", "|---|---|---|---|"]
    for row in rows:
        if values := row.values(rounds):
            value = median(values)
            spread = f" ({short(min(values))} to {short(max(values))})" * (len(values) > 1)
            cells = row.label, row.target, short(value) + spread, row.verdict(value)
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def short(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def parser_for(program, description, measures):
    parser = argparse.ArgumentParser(program, description=description)
    only = f"run only these: {', '.join(measures)}"
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=only)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="0.05 only tries it out")
    return parser


def parse(parser, measures, only_by_name=()):
    """Return the checked options. `measures` is the usual ones if none was named."""
    options = parser.parse_args()
    if unknown := set(options.measures) - set(measures):
        parser.error(f"there is no measure {min(unknown)!r}; choose from {', '.join(measures)}")
    if options.rounds < 1 or options.scale < 0.01:
        parser.error("--rounds must be at least 1, and --scale at least 0.01")
    if not private_redis.find_program():
        parser.error("it needs redis-server on PATH")
    chosen = options.measures or set(measures) - set(only_by_name)
    options.measures = [name for name in measures if name in chosen]
    return options


@contextmanager
def scratch(provider, target, *paths):
    """Yield a temporary directory, with that provider installed and the user's settings hidden."""
    for name in [name for name in os.environ if name.startswith(("MEMSPOOL_", "MEM0_", "CELERY_"))]:
        del os.environ[name]
    os.environ["NO_PROXY"] = ",".join(filter(None, ["127.0.0.1", os.environ.get("NO_PROXY")]))
    with tempfile.TemporaryDirectory() as directory:
        register_provider(installed := Path(directory, "path"), provider, target)
        sys.path.append(str(installed))
        os.environ["PYTHONPATH"] = os.pathsep.join(map(str, [*paths, installed]))
        yield Path(directory)


def run(measures: dict[str, Callable[[Path], dict]], count, root):
    """Return each round's figures. A measure gets an empty folder, and returns figures by name."""
    rounds = []
    for number in range(1, count + 1):
        rounds.append({})
        for name, measure in measures.items():
            with tempfile.TemporaryDirectory(dir=root) as folder:
                figures = measure(Path(folder))
            shown = "; ".join(f"{label} {short(value)}" for label, value in figures.items())
            print(f"Round {number} of {count}, {name}: {shown}", file=sys.stderr)
            rounds[-1] |= figures
    return rounds
