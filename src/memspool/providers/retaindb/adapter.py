"""Delivers to RetainDB. It draws memories from each turn at once, so an end has nothing to add."""

from collections.abc import Callable, Sequence
from typing import Any

from memspool.config.profile import Profile
from memspool.events import Forget, Mirror, Origin, ToolUse, Turn
from memspool.providers.contract import Adapter, Job, Memory, once
from memspool.providers.network import Network
from memspool.providers.outcomes import NOTHING_TO_SEND, Receipt
from memspool.providers.retaindb import tools
from memspool.providers.retaindb.api import Api
from memspool.providers.retaindb.files import Files
from memspool.providers.retaindb.forgetting import erase
from memspool.providers.retaindb.memories import PENDING, Memories
from memspool.providers.retaindb.recall import Context
from memspool.providers.retaindb.settings import RetainDBSettings
from memspool.providers.retaindb.soul import Soul
from memspool.providers.retaindb.turns import send_turn

_FILE_TOOLS = {tool.name for tool in tools.FILE_TOOLS}


class RetainDBAdapter(Adapter):
    def __init__(self, settings: RetainDBSettings, profile: Profile) -> None:
        self._api = api = Api(settings, Network.of(profile.files))
        self._memories = Memories(api)
        self._files = Files(api, lambda: self.notes)
        self._context = Context(api, self._files)
        self._soul = Soul(api, profile)

    def sync_turns(self, jobs: Sequence[Job[Turn]]) -> Receipt:
        [job] = jobs  # of a batch, the server would read only the last few messages
        if not job.payload.dialogue:
            return NOTHING_TO_SEND
        send_turn(self._api, job)
        self._soul.seed()
        return Receipt()

    def mirror(self, job: Job[Mirror]) -> Receipt:
        return Receipt(ref=" ".join(self._memories.mirror(job)) or None)

    def write_tool(self, job: Job[ToolUse]) -> Receipt:
        if job.payload.name in _FILE_TOOLS:
            return self._files.write_tool(job)
        if job.payload.name == tools.REMEMBER.name:
            return self._remember(job)
        memory_id = tools.FORGET.parse(job.payload.arguments).memory_id
        if memory_id.startswith(PENDING):
            error = "That id is temporary. Search again in some seconds for the lasting one."
            return Receipt(result={"error": error}, contacted=False)
        if once(job.steps, "allowed", lambda: self._memories.may_change(memory_id, job.origin)):
            if deleted := self._memories.delete(memory_id, job.origin):
                self._memories.hide(job, [memory_id])
            if deleted or job.in_doubt:
                return Receipt(result={"success": True, "memory_id": memory_id})
        return Receipt(result={"error": f"No memory has the id {memory_id}."})

    def read_tool(self, use: ToolUse, origin: Origin) -> dict[str, Any]:
        if use.name in _FILE_TOOLS:
            return self._files.read_tool(use, origin)
        if use.name == tools.PROFILE.name:
            return self._memories.profile(origin)
        if use.name == tools.CONTEXT.name:
            return self._context.for_tool(tools.CONTEXT.parse(use.arguments).query, origin)
        call = tools.SEARCH.parse(use.arguments)
        return self._memories.search(call.query, origin, min(call.top_k, tools.MOST_RESULTS))

    def recall(self, query: str, origin: Origin) -> list[Memory]:
        return self.recall_in_stages(query, origin, lambda _: None)

    def recall_in_stages(
        self, query: str, origin: Origin, so_far: Callable[[list[Memory]], None]
    ) -> list[Memory]:
        return self._context.recall(query, origin, so_far)

    def forget(self, job: Job[Forget]) -> dict[str, str]:
        return erase(self._api, self._files, job)

    def check(self, origin: Origin) -> None:
        self._api.profile(origin)

    def close(self) -> None:
        self._api.close()

    def _remember(self, job: Job[ToolUse]) -> Receipt:
        call = tools.REMEMBER.parse(job.payload.arguments)
        ids = self._memories.store(job, call.content, call.memory_type, call.importance)
        parts = {"memory_ids": ids} if len(ids) > 1 else {}
        return Receipt(ref=" ".join(ids), result={"success": True, "memory_id": ids[0], **parts})
