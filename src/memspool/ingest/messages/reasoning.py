"""Removes the reasoning that some models write into a reply, between tags such as `<think>`."""

import re

_NAMES = "think|thinking|thought|reasoning|reasoning_scratchpad"
_TOKEN = re.compile(rf"```|<(/?)({_NAMES})>", re.IGNORECASE)
_AFTER_A_SENTENCE = re.compile(r"(?:\A|[\n.!?])[ \t]*\Z")
_LOOK_BACK = 40


def without_reasoning(reply: str) -> str:
    """Return a reply less its reasoning. A tag in code or in mid-sentence is left alone."""
    if "<" not in reply:
        return reply
    kept: list[str] = []
    position, in_code, is_first = 0, False, True
    opening: re.Match[str] | None = None
    for token in _TOKEN.finditer(reply):
        closes, name = token.groups()
        if opening:
            if closes and name.lower() == opening[2].lower():
                kept.append(reply[position : opening.start()])
                position, opening = token.end(), None
        elif not name:
            in_code = not in_code
        elif not in_code and not closes and _opens(reply, position, token):
            opening = token
        elif not in_code and closes and is_first and _ends_its_line(reply, token):
            # The opening tag was in the model's prompt, so the reply began inside the reasoning.
            kept.append("")
            position = token.end()
        is_first = is_first and not name
    rest = reply[position:]
    if opening and not reply[position : opening.start()].strip():  # the model was cut off
        return "\n\n".join(filter(None, map(str.strip, kept)))
    return "\n\n".join(filter(None, map(str.strip, [*kept, rest]))) if kept else reply


def _opens(reply: str, position: int, token: re.Match[str]) -> bool:
    """Say whether an opening tag stands where a sentence could begin, and is not its subject."""
    before = reply[max(position, token.start() - _LOOK_BACK) : token.start()]
    is_subject = reply.startswith((" is ", " tag", " and ", " block"), token.end())
    return bool(_AFTER_A_SENTENCE.search(before)) and not is_subject


def _ends_its_line(reply: str, token: re.Match[str]) -> bool:
    follows_text = not reply.endswith((" ", "`"), 0, token.start())
    return token[2] == "think" and follows_text and reply.startswith(("\n", "\r"), token.end())
