"""Delivers to OpenViking: turns to a session, and entries and facts to memory files."""

from collections.abc import Sequence
from typing import Any

from memspool.events import Forget, Mirror, Origin, PreCompress, SessionEnd, ToolUse, Turn
from memspool.providers.contract import Adapter, Job, Memory
from memspool.providers.openviking import (
    browsing,
    forgetting,
    memories,
    resources,
    search,
    sessions,
    tools,
)
from memspool.providers.openviking.api import Mistake, Server
from memspool.providers.openviking.commits import Commit
from memspool.providers.openviking.settings import RecallSettings
from memspool.providers.openviking.uris import session_name
from memspool.providers.outcomes import NOTHING_TO_SEND, Receipt


class OpenVikingAdapter(Adapter):
    """Sends each call to the server, acting for the user that it comes from."""

    def __init__(self, server: Server, recall: RecallSettings) -> None:
        self._server = server
        self._recall = recall

    def sync_turns(self, jobs: Sequence[Job[Turn]]) -> Receipt:
        [job] = jobs
        server = self._server.acting_for(job.origin)
        said = sessions.of_turn(job.payload.by(job.origin.author), server.agent, server.peer)
        if not said:
            return NOTHING_TO_SEND
        session = session_name(job.origin.session_id, server.peer)
        sessions.append(server, job, session, job.key, said)
        return Receipt()

    def pre_compress(self, job: Job[PreCompress]) -> Receipt:
        return Commit(self._server.acting_for(job.origin), job).run()

    def session_end(self, job: Job[SessionEnd]) -> Receipt:
        return Commit(self._server.acting_for(job.origin), job).run()

    def mirror(self, job: Job[Mirror]) -> Receipt:
        change, server = job.payload, self._server.acting_for(job.origin)
        directory = memories.OF_TARGET[change.target]
        new = memories.store(server, job, directory, change.text) if change.text else []
        old = (job.ref or "").split()
        for uri in (*old, *memories.mirrored_by_hermes(server, directory, change.previous)):
            memories.delete(server, uri)
        return Receipt(ref=" ".join(new) or None)

    def write_tool(self, job: Job[ToolUse]) -> Receipt:
        use, server = job.payload, self._server.acting_for(job.origin)
        if use.name == tools.REMEMBER.name:
            call = tools.REMEMBER.parse(use.arguments)
            uris = memories.store(server, job, tools.DIRECTORIES[call.category], call.content)
            return Receipt(" ".join(uris), {"status": "stored", "uris": uris})
        try:
            if use.name == tools.FORGET.name:
                return Receipt(result=self._forget(server, job))
            return Receipt(result=resources.add(server, job))
        except Mistake as mistake:
            return Receipt(result={"error": mistake.detail})

    def read_tool(self, use: ToolUse, origin: Origin) -> dict[str, Any]:
        server = self._server.acting_for(origin)
        try:
            if use.name == tools.SEARCH.name:
                return search.search(server, tools.SEARCH.parse(use.arguments), origin)
            if use.name == tools.READ.name:
                return browsing.read(server, tools.READ.parse(use.arguments))
            return browsing.browse(server, tools.BROWSE.parse(use.arguments))
        except Mistake as mistake:
            return {"error": mistake.detail}

    def recall(self, query: str, origin: Origin) -> list[Memory]:
        return search.recall(self._server.acting_for(origin), self._recall, query, origin)

    def forget(self, job: Job[Forget]) -> dict[str, str]:
        return forgetting.forget(self._server.acting_for(job.origin), job)

    def check(self, origin: Origin) -> None:
        """Run a search, which tries the address, the key and the server's embedding model."""
        self._server.places()
        self._server.read(dict, "POST", "/search/find", json={"query": "check", "limit": 1})

    def close(self) -> None:
        self._server.close()

    def _forget(self, server: Server, job: Job[ToolUse]) -> dict[str, Any]:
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
