"""How long the pages of `memspool flower` take on a journal of a million jobs.

The journal is filled by SQL: 20 jobs to a session and 1,000 to a user, 1,000 dead letters, and ten
deliveries a second up to now. Its events have no text.
`--postgresql` starts a server of its own, and needs the extra `test`.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import httpx
from scrape import FILL, HOLD, NUMBERS, in_steps

from memspool.config.profile import Profile
from memspool.journal import open_journal
from support.monitor import fetch
from support.postgres import Postgres, sql
from support.programs import free_port
from support.waiting import until

PAGES = (
    "/",
    "/jobs",
    "/jobs?state=dead",
    "/jobs?state=delivered",
    "/jobs?state=delivered&before=5000",
    "/jobs/5000",
    "/jobs?state=pending&state=delivered&user=user-7",
    "/jobs?state=pending&state=delivered&kind=call_tool",
)
SESSIONS = (
    f"{NUMBERS}INSERT INTO sessions (id, profile, user_id, name, provider, origin) "
    "SELECT n / 20, 'default', 'user-' || (n / 1000), 'session-' || n, 'mem0', '{}' "
    "FROM numbers WHERE n - n / 20 * 20 = 0",
    "UPDATE events SET session_id = id / 20, user_id = 'user-' || (id / 1000) "
    "WHERE id BETWEEN :first AND :last",
)


def measure(home):
    """Start Flower, and print the first Queue page's time and the median of five for each page."""
    port = free_port()
    command = [sys.executable, "-m", "memspool", "flower", f"--home={home}", f"--port={port}"]
    with (
        subprocess.Popen(command, stderr=subprocess.DEVNULL) as flower,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as web,
    ):

        def seconds(path):
            return web.get(path).raise_for_status().elapsed.total_seconds()

        try:
            until(lambda: fetch(port, "/healthcheck").status_code == 200)
            print(f"{seconds('/') * 1000:8.0f} ms  /, with nothing remembered")
            for path in PAGES:
                median = statistics.median(seconds(path) for _ in range(5))
                print(f"{median * 1000:8.0f} ms  {path}")
        finally:
            flower.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--postgresql", action="store_true")
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("MEMSPOOL_")]:
        del os.environ[name]  # they could name a real journal
    with ExitStack() as stack:
        if options.postgresql:
            url = os.environ["MEMSPOOL_DATABASE_URL"] = stack.enter_context(Postgres()).database()
        profile = Profile.load(stack.enter_context(tempfile.TemporaryDirectory()))
        database = stack.enter_context(closing(open_journal(profile, timeout=60)))
        moment = f"{time.time()} - ({options.jobs} - id) / 10.0"
        stamp = (
            f"UPDATE deliveries SET queued_at = {moment} - 1, finished_at = {moment} "
            "WHERE id BETWEEN :first AND :last"
        )
        in_steps(database, [*(NUMBERS + each for each in FILL), *SESSIONS, stamp], 0, options.jobs)
        for pending in (options.jobs // 100, options.jobs - 1000):
            in_steps(database, HOLD, options.jobs - pending, options.jobs)
            if options.postgresql:
                sql(url, "VACUUM ANALYZE")  # as autovacuum would have by now
            print(f"{pending:,} pending:")
            measure(profile.home)


if __name__ == "__main__":
    main()
