"""Stands before a real server, so that a test can see its traffic and lose a reply."""

from memspool.testing.server import forward
from support.server import Server


class Proxy(Server):
    one_at_a_time = False

    def __init__(self, upstream):
        super().__init__()
        self._upstream = upstream

    def route(self, request):
        return forward(request, self._upstream)
