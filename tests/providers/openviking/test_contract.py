import pytest

from memspool.testing import ContractWithDeleteTool, HttpContract, HttpRig


class VikingRig(HttpRig):
    provider = "openviking"
    key = "opensesame"

    def __init__(self, fake):
        self.fake, self.url = fake, fake.url
        fake.keys = {self.key: "default"}

    def configure_at(self, home, url):
        (home / ".env").write_text(f"OPENVIKING_ENDPOINT={url}\nOPENVIKING_API_KEY={self.key}\n")

    def stored(self):
        return self.fake.memories()

    def add(self, text):
        return "viking_remember", {"content": text}

    def search(self, text):
        return "viking_search", {"query": text}

    def remove(self, found):
        [hit] = found["results"]
        return "viking_forget", {"uri": hit["uri"]}

    def probes(self, found):
        [uri] = (hit["uri"] for hit in found["results"])
        above = [uri.rsplit("/", n)[0] for n in range(1, 6)]
        return [
            *(("viking_read", {"uri": each, "level": "full"}) for each in (uri, *above)),
            *(("viking_browse", {"action": "tree", "path": each}) for each in above),
            *(("viking_search", {"query": "locker", "scope": each}) for each in above),
            ("viking_add_resource", {"url": "https://docs.example/a", "to": uri}),
        ]

    def outage(self):
        return self.fake.outage()


class TestContract(ContractWithDeleteTool, HttpContract):
    @pytest.fixture
    def rig(self, viking, monkeypatch):
        # A refused connection would start the real server, where one is installed.
        monkeypatch.setattr("memspool.providers.openviking.api._PROGRAM", "no-such-server")
        return VikingRig(viking)
