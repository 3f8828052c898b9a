"""Finds the sessions in Hermes's `state.db` that still hold forgotten text.

Hermes keeps each message as it was sent to the model, recalled context included. So resuming a
session can show the model words that were said, and forgotten, in another.
"""

from pathlib import Path

from memspool.history.forget.choice import Choice, values_in
from memspool.history.forget.eraser import Tally
from memspool.history.importing import state_db
from memspool.history.importing.items import Chat, Said

_SENT_TO_THE_MODEL = ("content", "api_content", "tool_calls")


def holding(state: Path, choice: Choice, erased: Tally) -> list[str]:
    """List those in which it was said, and those into which recall or a memory file put it."""
    found: dict[str, None] = {}
    for item in state_db.items_in(state):
        if (
            isinstance(item, Chat | Said)
            and item.chat not in found
            and _holds(item, choice, erased)
        ):
            found[item.chat] = None
    return list(found)


def _holds(item: Chat | Said, choice: Choice, erased: Tally) -> bool:
    if isinstance(item, Chat):
        # The rest of a system prompt is Hermes's own words, among which a short text is found too.
        prompt = str(item.fields.get("system_prompt") or "")
        return item.chat in erased.sessions or any(text in prompt for text in erased.texts if text)
    texts = values_in([item.fields.get(name) for name in _SENT_TO_THE_MODEL])
    recalled = str(item.fields.get("api_content") or "").splitlines()
    return any(map(choice.is_in, texts)) or not erased.quotable.isdisjoint(recalled)
