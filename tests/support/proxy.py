"""Stands before a real server, so that a test can see its traffic and lose a reply."""

import httpx

from support.server import Reply, Server


class Proxy(Server):
    one_at_a_time = False

    def __init__(self, upstream):
        super().__init__()
        self._client = httpx.Client(base_url=upstream, timeout=170, trust_env=False)

    def route(self, request):
        headers = {name: value for name, value in request.headers.items() if name != "host"}
        try:
            reply = self._client.request(
                request.method, request.target, headers=headers, content=request.content
            )
        except httpx.TransportError:
            return Reply(502)
        kind = reply.headers.get("content-type", "application/json")
        return Reply(reply.status_code, reply.content, {"Content-Type": kind})

    def close(self):
        super().close()
        self._client.close()
