import re

import pytest

from memspool.client.client import flush
from memspool.client.session import Session
from memspool.testing import Contract, HttpContract, HttpRig
from support.memori_fake import KEY


class MemoriRig(HttpRig):
    provider = "memori"
    key = KEY
    deletes = False

    def __init__(self, fake):
        self.fake, self.url = fake, fake.url

    def configure_at(self, home, url):
        self.fake.configure(home, url)

    def stored(self):
        return [re.sub(r"^Added to the agent's notes.*?: ", "", text) for text in self.fake.said()]

    def add(self, text):
        return "a mirror write", {"text": text}

    def search(self, text):
        return "memori_recall", {"query": text}

    def probes(self, found):
        """Each tool that reads, also with the names that the first user has at Memori."""
        project, session = (self.fake.turns[0][kind]["id"] for kind in ("project", "session"))
        scopes = [{}, {"projectId": project}, {"sessionId": session}]
        tools = ("memori_recall", "memori_recall_summary", "memori_compaction")
        return [(tool, {"query": "locker", **scope}) for tool in tools for scope in scopes]

    def outage(self):
        return self.fake.outage()


@pytest.fixture
def rig(fake, monkeypatch):
    """Memori has no tool that stores. Where the suite calls one, a mirror write stands in."""
    call_tool = Session.call_tool

    def call_or_mirror(session, name, arguments):
        if name != "a mirror write":
            return call_tool(session, name, arguments)
        session.mirror("add", "memory", arguments["text"])
        if session._runtime.find_worker():
            flush(session._runtime, 30, start=False)
        return {"status": "queued"}

    monkeypatch.setattr(Session, "call_tool", call_or_mirror)
    return MemoriRig(fake)


class TestContract(Contract):
    pass


class TestHttpContract(HttpContract):
    pass
