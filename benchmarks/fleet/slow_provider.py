"""A provider that takes a set time over each call, and notes the call in a file.

It sleeps in the worker, with no HTTP, which leaves the processors to Memspool and PostgreSQL. It
cannot list its memories, so every recall has to ask it.
"""

import json
import time
from pathlib import Path

from sink import Sink, SinkAdapter

from memspool import providers

ANSWER = "The provider knows about"


class SlowProvider(Sink):
    name = "slow"

    def __init__(self, profile):
        self._settings = json.loads((profile.home / "slow.json").read_text())

    def connect(self):
        return SlowAdapter(**self._settings)


class SlowAdapter(SinkAdapter):
    def __init__(self, seconds, log):
        self._seconds, self._log = seconds, Path(log)

    def sync_turns(self, jobs):
        for job in jobs:
            time.sleep(self._seconds)
            self._note("turn", job.key)
        return providers.Receipt()

    def recall(self, query, origin):
        self._note("recall", query)
        time.sleep(self._seconds)
        return [providers.Memory(f"{ANSWER} {query}")]

    def close(self):
        pass

    def _note(self, kind, subject):
        with self._log.open("a") as log:
            log.write(json.dumps([kind, subject, time.time()]) + "\n")
