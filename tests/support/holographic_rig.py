"""Holographic, as the contract suite sees it."""

import sqlite3
from contextlib import closing, contextmanager

from memspool.testing import Rig


class HolographicRig(Rig):
    provider = "holographic"

    def configure(self, home):
        self.store = home / "memory_store.db"
        (home / "config.yaml").write_text("plugins: {hermes-memory-store: {auto_extract: true}}\n")

    def stored(self):
        texts = []
        for path in sorted(self.store.parent.glob("memory_store*.db")):
            with closing(sqlite3.connect(path)) as store:
                rows = store.execute("SELECT content FROM facts ORDER BY fact_id")
                texts += [text for (text,) in rows]
        return texts

    def add(self, text):
        return "fact_store", {"action": "add", "content": text}

    def search(self, text):
        return "fact_store", {"action": "search", "query": text}

    def remove(self, found):
        [hit] = found["results"]
        return "fact_store", {"action": "remove", "fact_id": hit["fact_id"]}

    def update(self, found, text):
        [hit] = found["results"]
        return "fact_store", {"action": "update", "fact_id": hit["fact_id"], "content": text}

    def probes(self, found):
        [hit] = found["results"]
        about = {"entity": "Diagnosis", "entities": ["locker", "code"]}
        look_ups = ("list", "probe", "related", "reason", "contradict")
        return [
            *(("fact_store", {"action": action, **about}) for action in look_ups),
            ("fact_store", {"action": "update", "fact_id": hit["fact_id"], "trust_delta": -1}),
            *[("fact_feedback", {"action": "unhelpful", "fact_id": hit["fact_id"]})] * 3,
        ]

    @contextmanager
    def outage(self):
        with closing(sqlite3.connect(self.store, isolation_level=None)) as other:
            other.execute("BEGIN EXCLUSIVE")
            yield
