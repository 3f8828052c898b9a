"""Delivers to Mem0, which has no idempotency key.

Each write carries its job's key in the metadata. After a lost reply, a look for that key tells
whether to send it again. Mem0 changes any memory whose id it is given, so the adapter checks
the owner of an id that came from the model.
"""

import hashlib
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from memspool.events import Forget, Mirror, Origin, Sent, ToolUse, Turn
from memspool.providers.contract import Adapter, Job, Memory, once
from memspool.providers.mem0 import tools
from memspool.providers.mem0.backend import MARKER, Backend, Stored
from memspool.providers.mem0.settings import OWNER, PART_CHARS, Mem0Settings
from memspool.providers.outcomes import NOTHING_TO_SEND, Receipt, TooLarge
from memspool.providers.parts import (
    Said,
    part_keys,
    send_batch,
    send_in_parts,
    wait_for_running_work,
)

_RECALLED = 10
_WILDCARD = "*"
_DIGEST = re.compile("memspool-[0-9a-f]{64}")
_HISTORY = (
    "recall no longer finds what is deleted, but Mem0's own change history and its record of "
    "recent messages may still quote it"
)


class Mem0Adapter(Adapter):
    """Delivers writes and answers reads through one of Mem0's backends."""

    def __init__(self, backend: Backend, settings: Mem0Settings) -> None:
        self._backend = backend
        self._settings = settings

    def sync_turns(self, jobs: Sequence[Job[Turn]]) -> Receipt:
        said = [Said(m.role, m.text) for job in jobs for m in job.payload.dialogue]
        if not said:
            return NOTHING_TO_SEND
        ids = send_batch(jobs, said, PART_CHARS, partial(self._add_part, infer=True))
        return Receipt(ref=" ".join(ids) or None)

    def mirror(self, job: Job[Mirror]) -> Receipt:
        change = job.payload
        user = self._user(job.origin)
        old_ids = job.ref.split() if job.ref else self._ids_of_foreign_entry(job, user)
        if change.action == "replace" and self._replace_in_place(job, old_ids, user):
            return Receipt(ref=old_ids[0])
        new_ids = self._add(job, change.text, target=change.target) if change.text else []
        for memory_id in old_ids:
            self._backend.delete(memory_id, user)
        return Receipt(ref=" ".join(new_ids) or None)

    def write_tool(self, job: Job[ToolUse]) -> Receipt:
        use = job.payload
        user = self._user(job.origin)
        if use.name == tools.ADD.name:
            ids = self._add(job, tools.ADD.parse(use.arguments).content)
            return Receipt(" ".join(ids) or None, {"result": "Stored.", "memory_ids": ids})
        memory_id = tools.DELETE.parse(use.arguments).memory_id
        memory = self._backend.get(memory_id, user)
        owned = memory is not None and memory.user == user
        if use.name == tools.UPDATE.name:
            text = tools.UPDATE.parse(use.arguments).text
            done = owned and self._backend.update(memory_id, text, user)
            answer = "Updated."
        else:
            deleted = owned and self._backend.delete(memory_id, user)
            done = deleted or (job.in_doubt and (owned or memory is None))
            answer = "Deleted."
        if not done:
            return Receipt(result={"error": f"No memory has the id {memory_id}."})
        return Receipt(result={"result": answer, "memory_id": memory_id})

    def read_tool(self, use: ToolUse, origin: Origin) -> dict[str, Any]:
        user = self._user(origin)
        if use.name == tools.LIST.name:
            return self._page(tools.LIST.parse(use.arguments), user)
        call = tools.SEARCH.parse(use.arguments)
        rerank = self._settings.rerank if call.rerank is None else call.rerank
        found = self._backend.search(call.query, user, min(call.top_k, tools.MOST_RESULTS), rerank)
        results = [{"id": m.id, "memory": m.text, "score": m.score} for m in found]
        return {"results": results, "count": len(results)}

    def recall(self, query: str, origin: Origin) -> list[Memory]:
        found = self._backend.search(query, self._user(origin), _RECALLED)
        return [_recalled(memory) for memory in found]

    def list_memories(self, origin: Origin, limit: int) -> list[Memory]:
        return [_recalled(memory) for memory in self._backend.current(self._user(origin), limit)]

    def forget(self, job: Job[Forget]) -> dict[str, str]:
        user = self._user(job.origin)
        for write in job.payload.writes:
            for memory_id in dict.fromkeys(self._ids_to_forget(job, write, user)):
                self._backend.delete(memory_id, user)
        return {"": _HISTORY} if job.payload.writes else {}

    def check(self, origin: Origin) -> None:
        self._backend.check(self._user(origin))

    def close(self) -> None:
        self._backend.close()

    def _user(self, origin: Origin) -> str:
        """Return the name under which Mem0 stores this user. A configured user stands for everyone.

        Mem0 trims an id, takes `*` for every user, and in most modes refuses white space. An id
        that it would refuse or confuse with another is replaced by a digest.
        """
        if self._settings.has_one_user:
            name = self._backend.spelling_of(self._settings.user_id)
            return name if name and name != _WILDCARD else _digest(self._settings.user_id)
        if not (user_id := origin.user_id):
            return OWNER
        reserved = user_id in (OWNER, _WILDCARD) or _DIGEST.fullmatch(user_id)
        if reserved or user_id != user_id.strip() or self._backend.is_ambiguous(user_id):
            return _digest(user_id)
        return self._backend.spelling_of(user_id) or _digest(user_id)

    def _former_name(self, origin: Origin) -> str | None:
        """Return the name that earlier releases used. Others may share it, so look by key alone."""
        user_id = self._settings.user_id if self._settings.has_one_user else origin.user_id
        return self._backend.spelling_of(user_id or OWNER)

    def _ids_to_forget(self, job: Job[Forget], write: Sent, user: str) -> list[str]:
        """Find the memories that a write made or changed, and none of another user's."""
        ids = (write.ref or "").split()
        if write.tool not in (None, tools.ADD.name):  # the model chose this id
            return [each for each in ids if (m := self._backend.get(each, user)) and m.user == user]
        if ids and write.call != "sync_turns":
            return ids
        marked = []  # the platform may name no id for a turn
        for key in part_keys(write, PART_CHARS):
            if self._backend.is_running(key, write.steps):
                wait_for_running_work(job)
            for name in dict.fromkeys([user, self._former_name(job.origin) or user]):
                marked += self._ids_marked(key, [Said("user", key)], name)
        unmarked = (each for each in ids if each not in marked)
        return marked + [each for each in unmarked if not self._is_borrowed(each, write, user)]

    def _is_borrowed(self, memory_id: str, write: Sent, user: str) -> bool:
        """Say whether this is an assistant's fact from another write, perhaps another user's."""
        memory = self._backend.get(memory_id, user)
        if memory is None or memory.user is not None:
            return False
        return not str(memory.metadata.get(MARKER)).startswith(write.key)

    def _add(self, job: Job[Any], text: str, **labels: str) -> list[str]:
        """Store a text word for word, and return the ids of its memories."""
        send = partial(self._add_part, job, infer=False, **labels)
        return send_in_parts(job, [Said("user", text)], PART_CHARS, send)

    def _add_part(
        self, job: Job[Any], key: str, part: list[Said], /, *, infer: bool, **labels: str
    ) -> list[str]:
        user = self._user(job.origin)
        if (ids := self._backend.resume(key, job.steps)) is not None:  # an event may name none
            return ids if ids or infer else self._ids_marked(key, part, user)
        if job.in_doubt and (ids := self._ids_marked(key, part, user)):
            return ids
        if "target" in labels and self._backend.merges_same_text:
            part = [Said(m.role, self._distinct(m.text, labels["target"], user)) for m in part]
        if job.origin.author:
            labels["author"] = job.origin.author
        return self._backend.add(
            {
                "messages": [{"role": m.role, "content": m.text} for m in part],
                "user_id": user,
                "agent_id": self._settings.agent_id,
                "infer": infer,
                "metadata": {"channel": job.origin.platform, MARKER: key, **labels},
            },
            job.steps,
            job.created_at,
        )

    def _ids_marked(self, key: str, part: list[Said], user: str) -> list[str]:
        found = self._backend.marked(key, user, part[0].text)
        return [memory.id for memory in found if memory.metadata.get(MARKER) == key]

    def _distinct(self, text: str, target: str, user: str) -> str:
        """Make an entry's text unique, so that removing it takes no other memory along."""
        taken = {m.text.strip() for m in self._backend.search_all(text, user, _RECALLED)}
        while text.strip() in taken:
            text += f" ({target.upper()}.md)"
        return text

    def _ids_of_foreign_entry(self, job: Job[Mirror], user: str) -> list[str]:
        """Find an entry that Memspool did not write, by its exact text alone."""
        text = job.payload.previous

        def find() -> list[str]:
            found = self._backend.search_all(text, user, _RECALLED)
            return [m.id for m in found if m.text.strip() == text and "target" not in m.metadata]

        return list(once(job.steps, "old ids", lambda: find()[:1])) if text else []

    def _replace_in_place(self, job: Job[Mirror], ids: list[str], user: str) -> bool:
        if len(ids) != 1 or len(job.payload.text) > PART_CHARS:
            return False
        memory = self._backend.get(ids[0], user)
        if memory is None or memory.user != user or memory.replaced_by:
            return False  # the user's searches would not find the new text there
        try:
            return self._backend.update(ids[0], job.payload.text, user)
        except TooLarge:
            return False

    def _page(self, call: tools.Page, user: str) -> dict[str, Any]:
        size = min(call.page_size, tools.LARGEST_PAGE)
        if (call.page - 1) * size >= (longest := self._backend.longest_list):
            return {"error": f"This server lists only {longest} memories; use mem0_search."}
        found, more = self._backend.page(user, call.page, size)
        results = [_listed(memory) for memory in found]
        return {"results": results, "count": len(results), "page": call.page, "has_more": more}


def _digest(user_id: str) -> str:
    return f"memspool-{hashlib.sha256(user_id.encode()).hexdigest()}"


def _recalled(memory: Stored) -> Memory:
    return Memory(memory.text, memory.id, updated_at=memory.updated_at)


def _listed(memory: Stored) -> dict[str, str]:
    entry = {"id": memory.id, "memory": memory.text}
    return entry | {"replaced_by": memory.replaced_by} if memory.replaced_by else entry
