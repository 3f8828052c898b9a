"""Carries out the five tools. Their answers have the keys that Hermes's have."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from memspool.events import Origin, ToolUse
from memspool.providers.contract import Job
from memspool.providers.honcho import conclusions, tools
from memspool.providers.honcho.api import Message, PeerContext, Server, sendable
from memspool.providers.honcho.conclusions import Conclusions, read_knowledge
from memspool.providers.honcho.dialectic import Dialectic, shortened
from memspool.providers.honcho.messages import search, session_context
from memspool.providers.honcho.recall import CHARS_A_TOKEN
from memspool.providers.honcho.sessions import Joined, Sessions, View
from memspool.providers.honcho.settings import Options
from memspool.providers.http import NotFound
from memspool.providers.outcomes import Receipt

C = TypeVar("C", bound=tools.OfPeer)
Result = dict[str, Any]

_QUERY_CHARS = 2000
_EXCERPT_CHARS = 1200
_RECENT_MESSAGES = 5
_RECENT_CHARS = 200
_QUOTED_FACTS = 20


class ToolCalls:
    """Answers the model's calls about a peer."""

    def __init__(self, server: Server, sessions: Sessions, options: Options) -> None:
        self._server = server
        self._sessions = sessions
        self._options = options

    def read(self, use: ToolUse, origin: Origin) -> Result:
        answers: dict[str, Callable[[Any, Joined, str], Result]] = {
            tools.PROFILE.name: self._card,
            tools.SEARCH.name: self._search,
            tools.REASONING.name: self._reason,
            tools.CONTEXT.name: partial(self._context, origin),
            tools.CONCLUDE.name: self._list,
        }
        tool = next(tool for tool in tools.TOOLS if tool.name == use.name)
        return self._about_peer(origin, tool.parse(use.arguments), answers[use.name])

    def write(self, job: Job[ToolUse]) -> Receipt:
        use = job.payload
        if use.name == tools.PROFILE.name:
            card = tools.PROFILE.parse(use.arguments)
            return Receipt(result=self._about_peer(job.origin, card, self._set_card))
        call = tools.CONCLUDE.parse(use.arguments)
        if not call.delete_id:
            result = self._about_peer(job.origin, call, partial(self._conclude, job))
            return Receipt(ref=" ".join(result.get("ids", ())) or None, result=result)
        if self._sessions.within(job.origin, partial(self._delete, call.delete_id)) or job.in_doubt:
            return Receipt(result={"result": "Deleted."})
        return Receipt(result={"error": f"No conclusion has the id {call.delete_id}."})

    def _delete(self, conclusion_id: str, joined: Joined) -> bool:
        """Delete a conclusion. Return False for another user's, as for one that does not exist."""
        found = conclusions.find(self._server, conclusion_id)
        if not (found and conclusions.is_accessible(found, joined)):
            return False
        return conclusions.delete(self._server, conclusion_id)

    def _about_peer(
        self, origin: Origin, call: C, answer: Callable[[C, Joined, str], Result]
    ) -> Result:
        def attempt(joined: Joined) -> Result:
            peer = joined.peer(call.peer)
            if peer in (joined.user, joined.own_ai):
                return answer(call, joined, peer)
            if joined.may_access(peer):
                with suppress(NotFound):
                    return answer(call, joined, peer)
                self._server.create_workspace()  # a wrong URL is 404 too, and fails again here
            return {"error": f"There is no peer {peer}. Try user or ai."}

        return self._sessions.within(origin, attempt)

    def _card(self, call: tools.Card, joined: Joined, peer: str) -> Result:
        for view in dict.fromkeys((*joined.views(peer), View(peer, peer))):
            path, target = f"peers/{view.observer}/card", joined.target(view)
            if card := self._server.read(PeerContext, "GET", path, params=target).peer_card:
                return {"result": card}
        hint = "Honcho writes it over time, for peers that it observes. honcho_search works now."
        return {"result": "The card is still empty.", "hint": hint}

    def _set_card(self, call: tools.Card, joined: Joined, peer: str) -> Result:
        body = {"peer_card": call.facts}
        for view in dict.fromkeys((joined.views(peer)[0], joined.main_view(peer))):
            path, target = f"peers/{view.observer}/card", joined.target(view)
            reply = self._server.read(PeerContext, "PUT", path, params=target, json=body)
        return {"result": "The card is replaced.", "card": reply.peer_card}

    def _search(self, call: tools.Search, joined: Joined, peer: str) -> Result:
        room = min(max(call.max_tokens, 50), tools.MOST_TOKENS) * CHARS_A_TOKEN
        excerpts = []
        for message in search(self._server, self._sessions, joined, peer, _query(call.query)):
            line = _quoted(message, joined, message.session_id, message.created_at[:10])
            excerpts.append(shortened(line, min(room, _EXCERPT_CHARS)))
            if (room := room - len(excerpts[-1]) - 2) < 100:
                break
        return {"result": "\n\n".join(excerpts) or "No message matches."}

    def _reason(self, call: tools.Reasoning, joined: Joined, peer: str) -> Result:
        chosen = call.reasoning_level if self._options.dialectic_dynamic else None
        level = chosen or self._options.dialectic_reasoning_level
        # What is stored in the other views is out of the dialectic's reach, so it is quoted.
        others = [view for view in joined.views(peer) if view != joined.dialectic_view(peer)]
        knowledge, question = read_knowledge(self._server, others, call.query), call.query
        if known := [*knowledge.card, *knowledge.facts[:_QUOTED_FACTS]]:
            question += "\n\nThese facts are on record too:\n" + "\n".join(known)
        answer = Dialectic(self._server, self._options).ask(joined, peer, question, level)
        return {"result": answer or "Honcho has no answer to that."}

    def _context(self, origin: Origin, call: tools.OfPeer, joined: Joined, peer: str) -> Result:
        first, *others = joined.views(peer)
        view = {"peer_target": peer, "peer_perspective": first.observer}
        found = session_context(self._server, origin, joined, **view)
        more = read_knowledge(self._server, others)
        representations = filter(None, (found.peer_representation, *more.representations))
        recent = (_quoted(message, joined) for message in found.messages[-_RECENT_MESSAGES:])
        sections = {
            "Summary": found.summary and found.summary.content,
            "Representation": "\n".join(representations),
            "Card": "\n".join(found.peer_card or more.card),
            "Recent messages": "\n".join(shortened(line, _RECENT_CHARS) for line in recent),
        }
        text = "\n\n".join(f"## {title}\n{body}" for title, body in sections.items() if body)
        return {"result": text or "Honcho has nothing on this session yet."}

    def _list(self, call: tools.Conclude, joined: Joined, peer: str) -> Result:
        about = Conclusions(self._server, joined, peer)
        found = about.nearest(_query(call.query)) if call.query else about.newest()
        return {"conclusions": [{"id": each.id, "content": each.content} for each in found]}

    def _conclude(self, job: Job[Any], call: tools.Conclude, joined: Joined, peer: str) -> Result:
        ids = Conclusions(self._server, joined, peer).add(job, call.conclusion or "")
        return {"result": "Stored.", "ids": ids}


def _query(text: str) -> str:
    return sendable(text[:_QUERY_CHARS])


def _quoted(message: Message, joined: Joined, *more: str) -> str:
    who = "assistant" if message.peer_id in (joined.ai, joined.own_ai) else message.peer_id
    return f"[{', '.join(filter(None, (who, *more)))}] {message.content.strip()}"
