"""A slow network link before a server on loopback. It delays each round trip, and counts them.

A round trip is what a client sends before it hears anything, and then the server's answer. The
whole delay falls on the way to the server. Neither end can tell that from half each way, and it
takes half the timers. The link runs in a process of its own, so no caller's threads hold it up.
"""

import asyncio
import selectors
import subprocess
import sys
from collections import deque
from contextlib import ExitStack


class Link(ExitStack):
    """Listens on `port`, and passes everything on to `server_port`."""

    def __init__(self, server_port, delay=0.002):
        super().__init__()
        self._server_port = server_port
        command = [sys.executable, "-P", __file__, str(server_port), str(delay)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = self.enter_context(subprocess.Popen(command, bufsize=0, **pipes))
        self.port = int(self._process.stdout.readline())

    def url(self, direct):
        """Return the URL that reaches the same database through this link."""
        return direct.replace(f":{self._server_port}/", f":{self.port}/")

    def round_trips(self):
        """Return how many there have been so far, over all connections."""
        self._process.stdin.write(b"\n")
        return int(self._process.stdout.readline())


class _Relay:
    def __init__(self, server_port, delay):
        self.server_port, self.delay = server_port, delay
        self.round_trips = 0

    async def serve(self):
        """Print the port, and then the count for each line of input, until the input ends."""
        loop = asyncio.get_running_loop()
        server = await loop.create_server(lambda: _ClientSide(self), "127.0.0.1", 0)
        print(server.sockets[0].getsockname()[1], flush=True)
        while await asyncio.to_thread(sys.stdin.readline):
            print(self.round_trips, flush=True)


class _ClientSide(asyncio.Protocol):
    def __init__(self, relay):
        self._relay, self._loop = relay, asyncio.get_running_loop()
        self._under_way = deque()
        self._server = None
        self._awaits_answer = False

    def connection_made(self, transport):
        self.client = transport
        transport.pause_reading()
        self._connecting = self._loop.create_task(self._connect())

    def data_received(self, data):
        self._awaits_answer = True
        self._under_way.append(data)
        self._loop.call_later(self._relay.delay, self._arrive)

    def connection_lost(self, error):
        if self._server:
            self._loop.call_later(self._relay.delay, self._server.close)

    def answer(self, data):
        self._relay.round_trips += self._awaits_answer
        self._awaits_answer = False
        self.client.write(data)

    def _arrive(self):
        self._server.write(self._under_way.popleft())

    async def _connect(self):
        address = "127.0.0.1", self._relay.server_port
        try:
            self._server, _ = await self._loop.create_connection(
                lambda: _ServerSide(self), *address
            )
        except OSError:  # the server is down, which the client learns from the reset
            self.client.abort()
        else:
            self.client.resume_reading()


class _ServerSide(asyncio.Protocol):
    def __init__(self, other):
        self._other = other

    def data_received(self, data):
        self._other.answer(data)

    def connection_lost(self, error):
        self._other.client.close()


def _precise_loop():
    """Use `select`, as `epoll` rounds each wait up to a whole millisecond."""
    return asyncio.SelectorEventLoop(selectors.SelectSelector())


if __name__ == "__main__":
    with asyncio.Runner(loop_factory=_precise_loop) as runner:
        runner.run(_Relay(int(sys.argv[1]), float(sys.argv[2])).serve())
