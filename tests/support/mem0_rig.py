"""The part of a contract rig that Mem0's three modes share."""

import json

from memspool.testing import HttpRig, Rig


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

    def update(self, found, text):
        [hit] = found["results"]
        return "mem0_update", {"memory_id": hit["id"], "text": text}

    def probes(self, found):
        return [("mem0_list", {})]

    def outage(self):
        return self.fake.outage()


class Mem0HttpRig(Mem0Rig, HttpRig):
    def __init__(self, fake, key, url_setting):
        super().__init__(fake, {url_setting: fake.url, "api_key": key})
        self.url, self.key, self._url_setting = fake.url, key, url_setting

    def configure_at(self, home, url):
        self.settings[self._url_setting] = url
        self.configure(home)

    def listed(self, call):
        pages = []
        while not pages or pages[-1]["has_more"]:
            pages.append(call("mem0_list", {"page": len(pages) + 1, "page_size": self.page_size}))
        return [found["memory"] for page in pages for found in page["results"]]
