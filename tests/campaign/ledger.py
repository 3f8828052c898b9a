"""The provider: a server that lists what it is sent, and fails on demand."""

import threading
import time

from campaign.checker import Record
from memspool.testing.server import Loopback, Reply
from support.server import LOSE_REPLY, LOSE_REQUEST

_USUAL_SECONDS = 0.002


class Ledger(Loopback):
    def __init__(self, *, idempotent):
        super().__init__()
        self.records = []
        self.faults = []
        """Each takes a write, may block, and returns None, a `Reply`, or what to lose."""
        self._idempotent = idempotent
        self._keys = set()
        self._lock = threading.Lock()

    def answer(self, request):
        if not request.is_write:
            with self._lock:
                found = request.query["key"] in self._keys
                return Reply(200, {"found": found, "records": len(self.records)})
        time.sleep(_USUAL_SECONDS)
        fault = next(filter(None, (fault(request) for fault in self.faults[:])), None)
        if fault is LOSE_REQUEST:
            return None
        if isinstance(fault, Reply):
            return fault
        record = Record(**request.body)
        with self._lock:
            if not (self._idempotent and record.key in self._keys):
                self._keys.add(record.key)
                self.records.append(record)
        return None if fault is LOSE_REPLY else Reply(200)
