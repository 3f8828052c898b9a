"""Answers as Mem0's server does, and stores nothing: `endpoint.py ARRIVALS`.

It adds a byte to that file for each write.
"""

import asyncio
import re
import sys
from pathlib import Path

_BODY = b'{"results": []}'
_REPLY = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s"


class Endpoint(asyncio.Protocol):
    def __init__(self, arrivals):
        self._arrivals = arrivals

    def connection_made(self, transport):
        self._transport, self._received = transport, b""

    def data_received(self, data):
        self._received += data
        head, ended, body = self._received.partition(b"\r\n\r\n")
        length = re.search(rb"(?i)content-length: (\d+)", head)
        if ended and len(body) >= int(length[1] if length else 0):
            self._received = b""
            if head.startswith(b"POST /memories"):
                self._arrivals.write(b".")
            self._transport.write(_REPLY % (len(_BODY), _BODY))


async def main(arrivals):
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: Endpoint(arrivals), "127.0.0.1", 0)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    with Path(sys.argv[1]).open("ab", buffering=0) as file:
        asyncio.run(main(file))
