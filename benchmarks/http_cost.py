"""How much longer a write takes through `memspool serve` than as a call of the client.

Both ways write the same turns to journals of their own, in rounds that alternate which goes first.
No worker runs, so that neither competes with delivery. The HTTP client is the standard library's,
on one connection, and its own work is counted. It needs the extras `server` and `test`.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from functools import cache, partial
from http.client import HTTPConnection
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.api import SIGNED, Served
from support.home import Home

TARGET_MS = 3
REPLY = "The nightly job reads each order, checks its stock and writes a line to the report. " * 6


def timed_round(write, number, turns):
    """Return the milliseconds that each write of one new session took."""
    times = []
    for turn in range(turns):
        started = time.perf_counter()
        write(f"chat-{number}", f"What does step {turn} of job {number} do with an order?")
        times.append((time.perf_counter() - started) * 1000)
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--turns", type=int, default=50, help="in each round")
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("MEMSPOOL_")]:
        del os.environ[name]  # they could name a real journal
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        own, served = (
            stack.enter_context(closing(Home(folder / name).configure(autostart=False)))
            for name in ("own", "served")
        )
        session_of = cache(partial(own.client().session, user_id="ada"))
        connection = stack.enter_context(closing(HTTPConnection("127.0.0.1", Served(served).port)))

        def by_call(session, said):
            session_of(session).sync_turn(said, REPLY)

        def by_http(session, said):
            body = json.dumps({"user_id": "ada", "user": said, "assistant": REPLY}).encode()
            connection.request("POST", f"/v1/sessions/{session}/turns", body, SIGNED)
            response = connection.getresponse()
            answer = json.load(response)
            assert response.status == 200, answer

        rounds = {by_call: [], by_http: []}
        for number in range(options.rounds + 1):
            for write in list(rounds)[:: 1 if number % 2 else -1]:
                rounds[write].append(timed_round(write, number, options.turns))
        for home in (own, served):
            stored = sum(each["turns"] for each in home.client().sessions("ada"))
            assert stored == (options.rounds + 1) * options.turns

    calls, requests = (times[1:] for times in rounds.values())  # the first round warms up
    for label, measured in (("call", calls), ("HTTP", requests)):
        cuts = statistics.quantiles([each for times in measured for each in times], n=20)
        print(f"{label}: median {cuts[9]:.2f} ms, 95th percentile {cuts[18]:.2f} ms")
    added = [
        statistics.median(request) - statistics.median(call)
        for call, request in zip(calls, requests, strict=True)
    ]
    middle = statistics.median(added)
    print(f"HTTP adds {middle:.2f} ms (rounds: {min(added):.2f} to {max(added):.2f})")
    print(f"The target, at most {TARGET_MS} ms, is {'met' if middle <= TARGET_MS else 'missed'}.")
    return middle > TARGET_MS


if __name__ == "__main__":
    sys.exit(main())
