"""The part of a contract rig that Mem0's three modes share."""

import json

from memspool.testing import Rig


class Mem0Rig(Rig):
    provider = "mem0"

    def __init__(self, fake, settings):
        self.fake = fake
        self.settings = settings

    def configure(self, home):
        (home / "mem0.json").write_text(json.dumps(self.settings))

    def stored(self):
        return self.fake.texts()

    def add(self, text):
        return "mem0_add", {"content": text}

    def search(self, text):
        return "mem0_search", {"query": text}

    def remove(self, found):
        [hit] = found["results"]
        return "mem0_delete", {"memory_id": hit["id"]}

    def outage(self):
        return self.fake.outage()
