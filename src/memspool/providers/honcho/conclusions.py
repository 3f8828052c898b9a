"""Facts about a peer. They have no metadata, so a lost reply is looked up by their text."""

from functools import partial
from typing import Any

from memspool.providers.contract import Job
from memspool.providers.honcho.replies import Conclusion, Created, Page, Some
from memspool.providers.honcho.server import Server, sendable
from memspool.providers.honcho.sessions import Joined
from memspool.providers.http import segment
from memspool.providers.parts import Said, send_in_parts

_PART_CHARS = 8000  # the limit is 8,192 tokens
_SHOWN = 20


class Conclusions:
    def __init__(self, server: Server, joined: Joined, peer: str) -> None:
        self._server = server
        self._session = joined.session
        self._scope = {"observer_id": joined.observer_of(peer), "observed_id": peer}

    def add(self, job: Job[Any], text: str) -> list[str]:
        said = [Said("user", sendable(text))]
        return send_in_parts(job, said, _PART_CHARS, partial(self._add_part, job))

    def saying(self, text: str) -> list[str]:
        """The ids of those with this very text, newest first."""
        filters = {**self._scope, "content": text}
        found = self._server.listed(Page[Conclusion], "conclusions/list", filters)
        return [each.id for each in found if each.content == text]  # `*` matches anything

    def newest(self) -> list[Conclusion]:
        request = {"params": {"page": 1, "size": _SHOWN}, "json": {"filters": self._scope}}
        return self._server.read(Page[Conclusion], "POST", "conclusions/list", 0, **request).items

    def nearest(self, query: str) -> list[Conclusion]:
        body = {"query": query, "top_k": _SHOWN, "filters": self._scope}
        return self._server.read(Some[Conclusion], "POST", "conclusions/query", json=body).root

    def _add_part(self, job: Job[Any], key: str, part: list[Said]) -> list[str]:
        if not (text := part[0].text.strip()):
            return []
        step = f"before {key}"
        before = job.steps.get(step)
        if before is None:  # the text may be there already, as another entry's
            job.steps.record(step, self.saying(text))
        elif job.in_doubt and (new := [each for each in self.saying(text) if each not in before]):
            return new[-1:]
        body = {"conclusions": [{**self._scope, "content": text, "session_id": self._session}]}
        return [self._server.write(Created, "POST", "conclusions", json=body).root[0].id]


def delete(server: Server, conclusion_id: str) -> bool:
    """False if there is no such conclusion."""
    return server.delete(f"conclusions/{segment(conclusion_id)}")
