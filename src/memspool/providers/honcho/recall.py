"""Recall, in two layers that are each fetched anew at a cadence of their own.

The count of a conversation's turns and both layers are kept in the journal, so they are the same
for every worker.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

from memspool.events import Origin
from memspool.providers.contract import Memory, Notes
from memspool.providers.honcho.api import Server
from memspool.providers.honcho.conclusions import read_knowledge
from memspool.providers.honcho.dialectic import Briefings, Dialectic, DialecticSlots, shortened
from memspool.providers.honcho.messages import session_context
from memspool.providers.honcho.names import place_for
from memspool.providers.honcho.sessions import Joined, Sessions
from memspool.providers.honcho.settings import Options
from memspool.text.split import split
from memspool.text.terms import fold, query_terms, terms

CHARS_A_TOKEN = 4

_SUMMARY_PART = 500
_FACTS_BEFORE_SUMMARY = 8
_MOST_FACTS = 30
_MOST_OWN_FACTS = 5
_COMMAND = r"/[\w-]+( .*)?"
_ANSWER = "y(es|ep|eah)?|n(o|ope|ah)?|o?k|okay|sure"
_PRAISE = "thank(s| you)|cool|great|lgtm|nice"
_URGING = "continue|do it|done|go ahead|got it|next|proceed"
_SMALL_TALK = re.compile(f"{_COMMAND}|{_ANSWER}|{_PRAISE}|{_URGING}", re.DOTALL)


class Layers:
    """Recalls from two layers: a base of summary, cards and facts, and a model's briefing."""

    def __init__(self, server: Server, sessions: Sessions, options: Options) -> None:
        self._server = server
        self._sessions = sessions
        self._options = options
        self._dialectic = Dialectic(server, options)
        self._slots = DialecticSlots()

    def recall(
        self, notes: Notes, message: str, origin: Origin, so_far: Callable[[list[Memory]], None]
    ) -> list[Memory]:
        options, within = self._options, partial(self._sessions.within, origin)
        place = place_for(self._sessions.settings, origin)
        names = f"{place.session} {place.user} {place.own_ai}"
        chat = f"{options.url} {options.workspace} {names} {origin.session_id}"
        base_note, briefings = f"base {chat}", Briefings(notes, chat)
        every_turn = options.injection_frequency == "every-turn"
        base, briefing = notes.cached(base_note), briefings.last()
        if _SMALL_TALK.fullmatch(fold(message).strip(" .!")):
            return self._memories(base if every_turn else None, briefing, message)

        turn = notes.count(f"turns {chat}")
        due = (turn - 1) % options.dialectic_cadence == 0
        stale = base is None or (every_turn and turn - base["turn"] >= options.context_cadence)
        if stale:
            fetch = partial(within, partial(self._base, origin, message, turn))
            with briefings.deferred_on_failure() if due else nullcontext():
                base = notes.refresh(base_note, fetch)
        warm = any(base[part] for part in ("summary", "card", "facts"))
        memories = partial(self._memories, base if every_turn or stale else None, message=message)
        if not (due or briefings.deferred()):
            return memories(briefing)

        so_far(memories(briefing))
        brief = partial(within, partial(self._dialectic.briefing, message=message, warm=warm))
        fresh = self._slots.run(briefings, brief, due, lambda text: so_far(memories(text)))
        return memories(briefing if fresh is None else fresh)

    def _base(self, origin: Origin, message: str, turn: int, joined: Joined) -> dict[str, Any]:
        summary = session_context(self._server, origin, joined).summary
        user = read_knowledge(self._server, joined.views(joined.user), message)
        ai = read_knowledge(self._server, joined.views(joined.own_ai))
        return {
            "turn": turn,
            "summary": summary and summary.content,
            "card": user.card,
            "facts": user.facts,
            "own card": ai.card,
            "own facts": ai.facts,
        }

    def _memories(self, base: Any, briefing: str | None, message: str) -> list[Memory]:
        """Cut the layers into small pieces, best first, as only so much reaches the model."""
        base = base or {}
        standing = self._options.injection_frequency == "every-turn"
        facts = list(map(Memory, _best(base.get("facts", []), message)[:_MOST_FACTS]))
        own = _best(base.get("own facts", []), message)[:_MOST_OWN_FACTS]
        summary = split(base.get("summary") or "", _SUMMARY_PART)
        ranked = [
            *_labelled("About the user", "; ".join(base.get("card") or ()), "card:user", standing),
            *_labelled("Honcho's reading of the user", briefing, "briefing"),
            *facts[:_FACTS_BEFORE_SUMMARY],
            *(m for part in summary for m in _labelled("Earlier in this session", part)),
            *_labelled("About you", "; ".join(base.get("own card") or ()), "card:ai"),
            *facts[_FACTS_BEFORE_SUMMARY:],
            *(m for fact in own for m in _labelled("About you", fact)),
        ]
        return list(_within(ranked, self._options.context_tokens * CHARS_A_TOKEN))


def _best(facts: list[str], message: str) -> list[str]:
    words = set(query_terms(message))
    return sorted(facts, key=lambda fact: -len(words.intersection(terms(fact))))


def _labelled(
    label: str, text: str | None, ref: str | None = None, standing: bool = False
) -> list[Memory]:
    return [Memory(f"{label}: {text.strip()}", ref, standing)] if text and text.strip() else []


def _within(memories: list[Memory], chars: int) -> Iterator[Memory]:
    """Yield memories up to `chars` characters in all. 0 is no limit."""
    for memory in memories:
        if chars and len(memory.text) >= chars:
            yield Memory(shortened(memory.text, chars), memory.ref, memory.standing)
            return
        chars -= len(memory.text) if chars else 0
        yield memory
