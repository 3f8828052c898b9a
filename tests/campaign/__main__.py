"""A fault campaign. Needs the extra `test`, `redis-server` and, for a fleet, PostgreSQL."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[1])

from campaign.adapter import SAFEGUARDS  # noqa: E402
from campaign.conductor import Plan, run  # noqa: E402
from campaign.faults import KINDS  # noqa: E402
from memspool.workers.local import private_redis  # noqa: E402
from support import pgbouncer, postgres  # noqa: E402


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def show_progress(faults, events):
    if faults % 10 == 0:
        print(f"{faults} faults, {events:,} events", file=sys.stderr)


def listed(counts):
    return f"{counts.total():,} ({', '.join(f'{k} {n:,}' for k, n in sorted(counts.items()))})"


def main():
    parser = argparse.ArgumentParser("python tests/campaign", description=__doc__)
    parser.add_argument("--journal", choices=KINDS, default="sqlite")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--events", type=positive, default=100_000, help="at least so many")
    parser.add_argument("--faults", type=positive, default=200, help="at least so many")
    parser.add_argument("--without", choices=SAFEGUARDS, help="switch a safeguard off")
    parser.add_argument("--only", dest="kinds", nargs="+", default=(), metavar="FAULT")
    plan = Plan(**vars(parser.parse_args()))
    if not set(plan.kinds) <= set(KINDS[plan.journal]):
        parser.error(f"the faults for {plan.journal} are: {', '.join(KINDS[plan.journal])}")
    if not private_redis.find_program():
        parser.error("it needs redis-server on PATH")
    if plan.journal != "sqlite" and not postgres.PROGRAMS:
        parser.error(f"it {postgres.MISSING}")
    if plan.journal == "pgbouncer" and not pgbouncer.PROGRAM:
        parser.error(f"it {pgbouncer.MISSING}")
    directory = Path(tempfile.mkdtemp(prefix="memspool-campaign-"))
    print(f"The homes are in {directory}, and stay there if it fails.", file=sys.stderr)
    result = run(plan, directory, show_progress)
    print(f"Events accepted: {listed(result.accepted)}\nFaults: {listed(result.faults)}")
    print(f"Agents that met an exception: {result.crashes}")
    for guarantee, verdict in result.verdicts.items():
        found = (f"{name.replace('_', ' ')} {len(items)}" for name, items in vars(verdict).items())
        print(f"At the {guarantee} provider: {', '.join(found)}")
        for name, items in verdict.faults.items():
            print(f"  {name}, first: {items[:5]}")
    if result.passed:
        shutil.rmtree(directory)
    print("Passed." if result.passed else "Failed.")
    return int(not result.passed)


if __name__ == "__main__":
    sys.exit(main())
