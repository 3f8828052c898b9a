"""Answers as Mem0's server does, and stores nothing: `endpoint.py RECALL_SECONDS`."""

import asyncio
import re
import sys

_BODY = b'{"results": []}'
_REPLY = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s"


class Endpoint(asyncio.Protocol):
    def connection_made(self, transport):
        self._transport, self._received = transport, b""

    def data_received(self, data):
        self._received += data
        head, ended, body = self._received.partition(b"\r\n\r\n")
        length = re.search(rb"(?i)content-length: (\d+)", head)
        if ended and len(body) >= int(length[1] if length else 0):
            self._received = b""
            wait = float(sys.argv[1]) if b" /search " in head else 0
            reply = _REPLY % (len(_BODY), _BODY)
            asyncio.get_running_loop().call_later(wait, self._transport.write, reply)


async def main():
    server = await asyncio.get_running_loop().create_server(Endpoint, "127.0.0.1", 0)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
