import pytest

from memspool.testing import ContractWithDeleteTool, Rig


class VikingRig(Rig):
    provider = "openviking"

    def __init__(self, fake):
        self.fake = fake

    def configure(self, home):
        (home / ".env").write_text(f"OPENVIKING_ENDPOINT={self.fake.url}\n")

    def stored(self):
        return self.fake.memories()

    def add(self, text):
        return "viking_remember", {"content": text}

    def search(self, text):
        return "viking_search", {"query": text}

    def remove(self, found):
        [hit] = found["results"]
        return "viking_forget", {"uri": hit["uri"]}

    def outage(self):
        return self.fake.outage()


class TestContract(ContractWithDeleteTool):
    @pytest.fixture
    def rig(self, viking):
        return VikingRig(viking)
