"""Reads what Honcho holds about a peer, its card and its representation, over several views."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from memspool.providers.honcho.replies import PeerContext
from memspool.providers.honcho.server import Server, sendable
from memspool.providers.honcho.sessions import View

_QUERY_BYTES = 1500  # it travels in the URL
_NO_FACT = re.compile(r"^(?:## |   ).*\n?", re.MULTILINE)  # headings, and a fact's grounds
_FACT_START = re.compile(r"\n\s*\n|^\[\d{4}-[\d :T-]+\] |^ ?(?=\*\*)", re.MULTILINE)


@dataclass(frozen=True)
class Picture:
    card: list[str]
    """The first card among the views."""
    representations: list[str]

    @property
    def facts(self) -> list[str]:
        """Each view's newest first, without dates, so that one being removed is recognised."""
        found = (_FACT_START.split(_NO_FACT.sub("", text)) for text in self.representations)
        facts = (fact.strip() for each in found for fact in reversed(each))
        return list(dict.fromkeys(filter(None, facts)))


def read_picture(server: Server, views: Iterable[View], query: str | None = None) -> Picture:
    """With a query, a representation holds what bears on it or, failing that, the latest facts."""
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
    return Picture(card, representations)
