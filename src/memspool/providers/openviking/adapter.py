"""Delivers to OpenViking: turns to a session, and entries and facts to memory files."""

from collections.abc import Sequence
from typing import Any

from memspool.events import Forget, Mirror, Origin, PreCompress, SessionEnd, ToolUse, Turn
from memspool.providers.contract import Adapter, Job, Memory
from memspool.providers.openviking import (
    browsing,
    forgetting,
    memories,
    messages,
    resources,
    search,
    sessions,
    tools,
)
from memspool.providers.openviking.commits import Commit
from memspool.providers.openviking.server import Mistake, Server
from memspool.providers.openviking.settings import RecallSettings
from memspool.providers.openviking.uris import session_name
from memspool.providers.outcomes import NOTHING_TO_SEND, Receipt


class OpenVikingAdapter(Adapter):
    def __init__(self, server: Server, recall: RecallSettings) -> None:
        self._server = server
        self._recall = recall

    def sync_turns(self, jobs: Sequence[Job[Turn]]) -> Receipt:
        [job] = jobs
        said = messages.of_turn(job.payload.by(job.origin.author), self._server.agent)
        if not said:
            return NOTHING_TO_SEND
        sessions.append(self._server, job, session_name(job.origin.session_id), job.key, said)
        return Receipt()

    def pre_compress(self, job: Job[PreCompress]) -> Receipt:
        return Commit(self._server, job).run()

    def session_end(self, job: Job[SessionEnd]) -> Receipt:
        return Commit(self._server, job).run()

    def mirror(self, job: Job[Mirror]) -> Receipt:
        change, server = job.payload, self._server
        directory = memories.OF_TARGET[change.target]
        new = memories.store(server, job, directory, change.text) if change.text else []
        old = (job.ref or "").split()
        for uri in (*old, *memories.mirrored_by_hermes(server, directory, change.previous)):
            memories.delete(server, uri)
        return Receipt(ref=" ".join(new) or None)

    def write_tool(self, job: Job[ToolUse]) -> Receipt:
        use = job.payload
        if use.name == tools.REMEMBER.name:
            call = tools.REMEMBER.parse(use.arguments)
            uris = memories.store(self._server, job, tools.DIRECTORIES[call.category], call.content)
            return Receipt(" ".join(uris), {"status": "stored", "uris": uris})
        try:
            if use.name == tools.FORGET.name:
                return Receipt(result=self._forget(job))
            return Receipt(result=resources.add(self._server, job))
        except Mistake as mistake:
            return Receipt(result={"error": mistake.detail})

    def read_tool(self, use: ToolUse, origin: Origin) -> dict[str, Any]:
        try:
            if use.name == tools.SEARCH.name:
                return search.search(self._server, tools.SEARCH.parse(use.arguments), origin)
            if use.name == tools.READ.name:
                return browsing.read(self._server, tools.READ.parse(use.arguments))
            return browsing.browse(self._server, tools.BROWSE.parse(use.arguments))
        except Mistake as mistake:
            return {"error": mistake.detail}

    def recall(self, query: str, origin: Origin) -> list[Memory]:
        return search.recall(self._server, self._recall, query, origin)

    def forget(self, job: Job[Forget]) -> dict[str, str]:
        return forgetting.forget(self._server, job)

    def check(self, origin: Origin) -> None:
        """A search tries the address, the key and the server's embedding model."""
        self._server.places()
        self._server.read(dict, "POST", "/search/find", json={"query": "check", "limit": 1})

    def close(self) -> None:
        self._server.close()

    def _forget(self, job: Job[ToolUse]) -> dict[str, Any]:
        server = self._server
        uri = job.steps.get("found")
        if uri is None:  # deleting what is not there succeeds, so look first
            uri = browsing.locate(server, tools.FORGET.parse(job.payload.arguments).uri)
            with server.for_the_model():
                if server.stat(uri).get("isDir"):
                    return {"error": f"{uri} is a directory."}
            job.steps.record("found", uri)
        with server.for_the_model():
            memories.delete(server, uri)
        return {"status": "deleted", "uri": uri}
