"""Finds credentials in text and replaces them with a marker.

A value is a credential when it has a well-known shape, when a credential's name introduces it, or
when it is one of the caller's own keys. The vaguer the name, the more random the value must look.

Redaction takes linear time, because every pattern keeps one rule: a repetition either has an upper
bound, or nothing after it can fail and send the search back over the same text.
"""

from collections.abc import Iterable

from memspool.text.redact import commands, keys, passwords, shapes
from memspool.text.redact.rule import is_password_name
from memspool.text.redact.values import is_mixed, is_reference

__all__ = ["REDACTED", "is_credential", "is_mixed", "redact"]

REDACTED = "[redacted]"

_RULES = (*shapes.RULES, *commands.RULES, *passwords.RULES, *keys.RULES)
_HINTS = {hint for rule in _RULES for hint in rule.hints}
# A hint that holds a shorter one is looked for only in a text that has the shorter.
_LONGER = {
    hint: [other for other in _HINTS if hint in other]
    for hint in _HINTS
    if hint and not any(other in hint for other in _HINTS - {hint, ""})
}


def redact(text: str, known: Iterable[str] = ()) -> str:
    """Replace each credential in `text`. `known` values are replaced wherever they stand."""
    for secret in known:
        text = text.replace(secret, REDACTED)
    lowered = text.replace("İ", "i").lower()  # the one letter that would become two
    found = filter(lowered.__contains__, _LONGER)
    present = {"", *(hint for short in found for hint in _LONGER[short] if hint in lowered)}
    rules = (rule for rule in _RULES if not present.isdisjoint(rule.hints))
    kept = []
    position = 0
    for start, end in sorted(span for rule in rules for span in rule.find(text, lowered)):
        if start >= position:
            kept.append(text[position:start])
        position = max(position, end)
    return REDACTED.join([*kept, text[position:]])


def is_credential(name: str, value: str) -> bool:
    """Whether a field or variable of this name, holding this value, is a credential."""
    if is_password_name(name):
        return bool(value) and not is_reference(value)
    return keys.is_key(name, value)
