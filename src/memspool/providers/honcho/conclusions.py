"""Facts about a peer. They have no metadata, so a lost reply is looked up by their text."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from memspool.providers.contract import Job
from memspool.providers.honcho.api import (
    Conclusion,
    Created,
    Page,
    PeerContext,
    Server,
    Some,
    sendable,
)
from memspool.providers.honcho.names import Place
from memspool.providers.honcho.sessions import Joined, View
from memspool.providers.http import segment
from memspool.providers.parts import Said, send_in_parts
from memspool.text.sequences import interleave

_PART_CHARS = 8000  # the limit is 8,192 tokens
_SHOWN = 20
_QUERY_BYTES = 1500  # it travels in the URL
_NO_FACT = re.compile(r"^(?:## |   ).*\n?", re.MULTILINE)  # headings, and a fact's grounds
_FACT_START = re.compile(r"\n\s*\n|^\[\d{4}-[\d :T-]+\] |^ ?(?=\*\*)", re.MULTILINE)


class Conclusions:
    """Adds and finds the conclusions about one peer."""

    def __init__(self, server: Server, joined: Joined, peer: str) -> None:
        self._server = server
        self._scope = _scope(joined.main_view(peer))
        self._scopes = list(map(_scope, joined.views(peer)))

    def add(self, job: Job[Any], text: str) -> list[str]:
        """Store a text as conclusions, in parts if it is long, and return their ids."""
        said = [Said("user", sendable(text))]
        return send_in_parts(job, said, _PART_CHARS, partial(self._add_part, job))

    def saying(self, text: str) -> list[str]:
        """Return the ids of the conclusions with exactly this text, newest first."""
        listed = partial(self._server.listed, Page[Conclusion], "conclusions/list")
        # A view of the peer by the user's own AI peer holds only what Honcho inferred.
        written = self._scopes[self._scopes.index(self._scope) :]
        found = (each for scope in written for each in listed({**scope, "content": text}))
        return [each.id for each in found if each.content == text]  # `*` matches anything

    def newest(self) -> list[Conclusion]:
        found = [each for scope in self._scopes for each in _first_page(self._server, scope)]
        return sorted(found, key=lambda each: each.created_at, reverse=True)[:_SHOWN]

    def nearest(self, query: str) -> list[Conclusion]:
        """Return the closest conclusions, from each view in turn, as Honcho gives no distances."""
        read = partial(self._server.read, Some[Conclusion], "POST", "conclusions/query")
        bodies = ({"query": query, "top_k": _SHOWN, "filters": scope} for scope in self._scopes)
        return interleave(*(read(json=body).root for body in bodies))[:_SHOWN]

    def _add_part(self, job: Job[Any], key: str, part: list[Said]) -> list[str]:
        if not (text := part[0].text.strip()):
            return []
        step = f"before {key}"
        before = job.steps.get(step)
        if before is None:  # the text may be there already, as another entry's
            job.steps.record(step, self.saying(text))
        elif job.in_doubt and (new := [each for each in self.saying(text) if each not in before]):
            return new[-1:]
        # One that named a session would be deleted with it, or be replaced by the deriver.
        body = {"conclusions": [{**self._scope, "content": text}]}
        return [self._server.write(Created, "POST", "conclusions", json=body).root[0].id]


def find(server: Server, conclusion_id: str) -> Conclusion | None:
    found = _first_page(server, {"id": conclusion_id})
    return next((each for each in found if each.id == conclusion_id), None)  # `*` matches anything


def is_accessible(conclusion: Conclusion, place: Place) -> bool:
    """Say whether the conclusion is in a view that this user may read and change."""
    observer = conclusion.observer_id
    by_own_peer = observer == place.ai or place.may_access(observer)
    return by_own_peer and place.may_access(conclusion.observed_id)


def delete(server: Server, conclusion_id: str) -> bool:
    """Delete a conclusion. Return False if there is no such conclusion."""
    return server.delete(f"conclusions/{segment(conclusion_id)}")


def _scope(view: View) -> dict[str, str]:
    return {"observer_id": view.observer, "observed_id": view.observed}


def _first_page(server: Server, filters: dict[str, str]) -> list[Conclusion]:
    request = {"params": {"page": 1, "size": _SHOWN}, "json": {"filters": filters}}
    return server.read(Page[Conclusion], "POST", "conclusions/list", 0, **request).items


@dataclass(frozen=True)
class Knowledge:
    """What Honcho knows of a peer."""

    card: list[str]
    """The first card among the views."""
    representations: list[str]

    @property
    def facts(self) -> list[str]:
        """Each view's facts, newest first, undated so that one being removed is recognised."""
        found = (_FACT_START.split(_NO_FACT.sub("", text)) for text in self.representations)
        facts = (fact.strip() for each in found for fact in reversed(each))
        return list(dict.fromkeys(filter(None, facts)))


def read_knowledge(server: Server, views: Iterable[View], query: str | None = None) -> Knowledge:
    """Fetch the views' card and facts: those on the query or, failing that, the latest."""
    card: list[str] = []
    representations = []
    for observer, observed in views:
        target = params = {"target": observed}
        if query is not None:
            start = sendable(query).encode()[:_QUERY_BYTES].decode(errors="ignore")
            params = {**target, "search_query": start}
        found = server.read(PeerContext, "GET", f"peers/{observer}/context", params=params)
        card = card or found.peer_card or []
        if query is not None and not found.representation:
            path = f"peers/{observer}/representation"
            found = server.read(PeerContext, "POST", path, json=target)
        if found.representation:
            representations.append(found.representation)
    return Knowledge(card, representations)
