"""The base of every HTTP stand-in: a server on loopback, with faults on demand."""

import threading
from contextlib import contextmanager, nullcontext

from memspool.testing.server import Loopback, Reply, Request

__all__ = ["LOSE_REPLY", "LOSE_REQUEST", "Reply", "Request", "Server"]

LOSE_REPLY = "do the work, then drop the connection"
LOSE_REQUEST = "drop the connection before doing anything"


class Server(Loopback):
    """A subclass has `route`. Connections are refused until `start`, or `with`."""

    one_at_a_time = True

    def __init__(self):
        super().__init__()
        self.requests = []
        self.replies = []
        self.fault = lambda request: None
        """Returns None, a status, a `Reply`, LOSE_REPLY or LOSE_REQUEST. It may block."""
        self.closing = threading.Event()
        self.lock = threading.RLock()

    def route(self, request):
        raise NotImplementedError

    def close(self):
        self.closing.set()
        super().close()

    def fail(self, *faults, when=lambda request: request.is_write):
        """Meet the next matching requests with these faults, one each."""
        waiting = list(faults)
        self.fault = lambda request: waiting.pop(0) if waiting and when(request) else None

    @contextmanager
    def outage(self):
        self.fault = lambda request: 503
        yield
        self.fault = lambda request: None

    def hang(self):
        """For a fault: never answer."""
        self.closing.wait()
        return LOSE_REQUEST

    def answer(self, request):
        self.requests.append(request)
        fault = self.fault(request)
        if fault is LOSE_REQUEST:
            return None
        if fault not in (None, LOSE_REPLY):
            return Reply(fault, {"detail": "scripted"}) if isinstance(fault, int) else fault
        with self.lock if self.one_at_a_time else nullcontext():
            reply = self.route(request)
            self.replies.append((request, reply))
        return None if fault else reply
