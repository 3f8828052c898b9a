"""`memspool serve` in a process of its own."""

import re

import httpx

from support.waiting import until

TOKEN = "5f1c0a7e9b3d4c62a8e0"
SIGNED = {"Authorization": f"Bearer {TOKEN}"}


class Served:
    """The home stops it. Its log is that of every server that the home has had."""

    def __init__(self, home, port=0):
        home.write(".env", f"MEMSPOOL_API_TOKEN={TOKEN}\n")
        self._log = home.path / "spawned.log"
        self._log.touch()
        earlier = len(self.log())
        self.process = home.spawn("serve", "--port", str(port))

        def announced():
            assert self.process.poll() is None, self.log()
            return re.search(r"http://[\d.]+:(\d+)", self.log()[earlier:])

        found = until(announced)
        self.url, self.port = found[0], int(found[1])
        with self.http() as http:
            http.get("/livez").raise_for_status()

    def http(self):
        return httpx.Client(base_url=self.url, headers=SIGNED, timeout=60, verify=False)

    def log(self):
        return self._log.read_text()
