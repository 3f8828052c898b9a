"""How long a scrape of the metrics takes on a journal of a million events.

The journal is filled by SQL, 20 events to a session, with 1,000 dead letters. `--postgresql` starts
a server of its own, and needs the extra `test`.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from prometheus_client import generate_latest
from sqlalchemy import text

from memspool.config.profile import Profile
from memspool.journal import open_journal
from memspool.workers.monitoring.metrics import JournalMetrics
from support.monitor import Samples
from support.postgres import Postgres, sql

STEP = 50_000
NUMBERS = (
    "WITH RECURSIVE numbers (n) AS "
    "(SELECT CAST(:first AS BIGINT) UNION ALL SELECT n + 1 FROM numbers WHERE n < :last) "
)
FILL = (
    "INSERT INTO streams (id, profile, provider, name) "
    "SELECT n / 20, 'default', 'mem0', 'session:' || n FROM numbers WHERE n - n / 20 * 20 = 0",
    "INSERT INTO events (id, uid, profile, user_id, kind, created_at, origin, payload) "
    "SELECT n, 'event-' || n, 'default', '', 'sync_turn', :now, '{}', '{}' FROM numbers",
    "INSERT INTO deliveries (id, event_id, stream_id, position, state) SELECT n, n, n / 20, n, "
    "CASE WHEN n < 1000 THEN 'dead' ELSE 'delivered' END FROM numbers",
)
HOLD = (
    "UPDATE deliveries SET state = 'pending' WHERE id BETWEEN :first AND :last",
    "UPDATE streams SET due_at = :now WHERE id BETWEEN :first / 20 AND :last / 20",
)


def in_steps(database, statements, start, stop):
    for first in range(start, stop, STEP):
        with database.write(durable=False) as tx:
            for statement in statements:
                tx.execute(text(statement), first=first, last=min(first + STEP, stop) - 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--postgresql", action="store_true")
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("MEMSPOOL_")]:
        del os.environ[name]  # they could name a real journal
    with ExitStack() as stack:
        if options.postgresql:
            url = os.environ["MEMSPOOL_DATABASE_URL"] = stack.enter_context(Postgres()).database()
        profile = Profile.load(stack.enter_context(tempfile.TemporaryDirectory()))
        database = stack.enter_context(closing(open_journal(profile, timeout=60)))
        in_steps(database, [NUMBERS + statement for statement in FILL], 0, options.events)
        metrics = JournalMetrics([(database, profile)])
        for pending in (0, options.events // 100, options.events - 1000):
            in_steps(database, HOLD, options.events - pending, options.events)
            if options.postgresql:
                sql(url, "VACUUM ANALYZE")  # as autovacuum would have by now
            seconds = []
            for _ in range(11):
                started = time.perf_counter()
                page = generate_latest(metrics).decode()
                seconds.append(time.perf_counter() - started)
            found = Samples(page)("backlog_jobs", provider="mem0")
            print(f"{found:9,.0f} pending: {statistics.median(seconds) * 1000:.1f} ms")


if __name__ == "__main__":
    main()
