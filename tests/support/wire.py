"""A TCP relay to a test's own PostgreSQL, which can be cut, stalled, or made to lose an answer."""

import select
import socket
import threading
from contextlib import suppress

_SYNC = b"S\0\0\0\4"


class Wire:
    def __init__(self, port):
        self.state = "up"
        """Or "down", where each connection is closed, or "frozen", where nothing moves."""
        self.lose_answer_to = None
        """After passing on these bytes and the Sync that commits them, it goes down."""
        self._target = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._closed = threading.Event()
        self._threads = [threading.Thread(target=self._accept)]

    def __enter__(self):
        self._threads[0].start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        for thread in self._threads:
            thread.join()
        self._listener.close()

    def url(self, direct):
        return direct.replace(f":{self._target}/", f":{self.port}/")

    def _accept(self):
        while not self._closed.is_set():
            if select.select([self._listener], [], [], 0.02)[0]:
                near = self._listener.accept()[0]
                self._threads.append(threading.Thread(target=self._relay, args=[near]))
                self._threads[-1].start()

    def _relay(self, near):
        sent = b""
        with near, socket.create_connection(("127.0.0.1", self._target)) as far, suppress(OSError):
            while not self._closed.is_set():
                ready = select.select([near, far], [], [], 0.02)[0]
                if self.state == "down":
                    return
                if self.state == "frozen":
                    self._closed.wait(0.02)
                    continue
                for source in ready:
                    if not (data := source.recv(65536)):
                        return
                    (far if source is near else near).sendall(data)
                    sent += data * (source is near and self.lose_answer_to is not None)
                    if sent and data.endswith(_SYNC) and self.lose_answer_to in sent:
                        far.recv(65536)
                        self.state, self.lose_answer_to = "down", None
