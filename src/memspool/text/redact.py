"""Finds credentials in text and replaces them with a marker.

A value is a credential when it has a well-known shape, when a credential's name introduces it, or
when it is one of the caller's own keys. Every pattern runs in linear time.
"""

import re
from collections.abc import Callable, Iterable

REDACTED = "[redacted]"

_KEY_NAMES = (
    r"(?:api|access|secret|private|auth|account|signing|encryption|master|license)[ _-]?key"
    r"|secret|token|credentials?"
)
_PASSWORD_NAMES = r"pass(?:word|wd|phrase)|[_-]pass|[_-]pwd"
_SECRET_NAME = re.compile(
    rf"(?:{_KEY_NAMES}|{_PASSWORD_NAMES}|authorization|cookie|_key)$", re.IGNORECASE
)
_PASSWORD_NAME = re.compile(rf"(?:{_PASSWORD_NAMES})$", re.IGNORECASE)

# What stands between a name and its value: `: `, `=`, ` is `, or the space after a flag. The
# backslashes are those of JSON inside JSON.
_JOINT = r"""(?P<joint>\\{0,3}["']?\]?[ \t]{0,9}(?:=>|:=|[:=])[ \t]{0,9}|[ ]is:?[ ]|[ ])"""
_QUOTE = r"""(?P<quote>\\{0,3}["'`])"""
_NAMED_KEY = re.compile(
    rf"(?P<name>{_KEY_NAMES}|(?-i:_KEY)){_JOINT}{_QUOTE}?(?P<value>[\w+/~.=-]{{8,}}+)(?![(\[])",
    re.IGNORECASE | re.ASCII,
)
_NAMED_PASSWORD = re.compile(
    rf"(?P<name>{_PASSWORD_NAMES}){_JOINT}{_QUOTE}?"
    r"""(?P<value>(?(quote)[^"'`\\\n]{1,200}+(?=(?P=quote))|[^\s"'`\\,;]{4,200}+))""",
    re.IGNORECASE,
)
_SHAPES = re.compile(
    r"(?<![\w-])(?:"
    r"(?:sk|m0|hch|glpat|xox[abeprs]|xapp|pypi)-(?=[\w-]{0,64}[0-9A-Z])[\w-]{20,}"
    r"|(?:gh[opsur]|github_pat|[rs]k_(?:live|test)|whsec)_\w{20,}"
    r"|(?:hf|npm|gsk)_[A-Za-z0-9]{30,}"
    r"|A[KS]IA[0-9A-Z]{16}\b"
    r"|AIza[\w-]{35}"
    r"|eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]*"
    r")",
    re.ASCII,
)
_AUTHORIZATION = re.compile(
    r"""(?P<name>authorization\\{0,3}["']?[ ]?[:=][ ]?\\{0,3}["']?(?:(?:bearer|basic|token)[ ])"""
    r"|\bbearer[ ](?=[\w+/~.=-]{0,64}[0-9]))[\w+/~.=-]{8,}",
    re.IGNORECASE | re.ASCII,
)
_URL_PASSWORD = re.compile(r"(?P<name>://[^\s/:@]{0,100}:)[^\s/@\"']{1,200}(?=@)")
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:(?:[^-]|-(?!----))*+-----END [A-Z ]{0,40}-----|(?:(?:\s|\\[nr])++[\w+/=]{16,})+)"
)
_REFERENCE = re.compile(r"[$<{%*\[]|[\w.]+[(\[]|(?:none|null|true|false|str|string)$", re.I)
_IDENTIFIER = re.compile(r"[a-z_./~-]+|[A-Z_]+|(?:[A-Z]?[a-z]{2,}[_.]?)++")


def redact(text: str, known: Iterable[str] = ()) -> str:
    """Replace each credential in `text`. `known` values are replaced wherever they stand."""
    for secret in known:
        text = text.replace(secret, REDACTED)
    lowered = text.lower()
    for hints, pattern, replacement in _RULES:
        if any(hint in lowered for hint in hints):
            text = pattern.sub(replacement, text)
    return text


def is_credential(name: str, value: str) -> bool:
    """Whether a field or variable of this name, holding this value, is a credential."""
    if _PASSWORD_NAME.search(name):
        return bool(value)
    return bool(_SECRET_NAME.search(name)) and " " not in value and _looks_random(value, 8)


def _looks_random(value: str, shortest: int) -> bool:
    if len(value) < shortest or value.startswith(("/", "~/", "./")):
        return False
    if value.isalpha() and len(value) >= 24 and value.isascii():
        return True
    return not _IDENTIFIER.fullmatch(value) and not (value.isdigit() and len(value) < 16)


def _hide_value(match: re.Match[str], value: str) -> str:
    before = match.string[match.start() : match.start("value")]
    return before + REDACTED + match["value"][len(value) :]


def _is_prose(match: re.Match[str]) -> bool:
    return match["joint"].strip() in ("", "is", "is:")


def _hide_key(match: re.Match[str]) -> str:
    value = match["value"].rstrip(".")
    secret = _looks_random(value, 16 if _is_prose(match) else 8)
    return _hide_value(match, value) if secret else match[0]


def _hide_password(match: re.Match[str]) -> str:
    value = match["value"] if match["quote"] else match["value"].rstrip(".)}?")
    before = match.string[max(match.start() - 2, 0) : match.start()]
    if not value or _REFERENCE.match(value):
        secret = False
    elif match["joint"] == " ":
        secret = before == "--" and not value.startswith("-")
    elif match["quote"] or (match["joint"] == "=" and not _PASSWORD_NAME.search(value)):
        secret = True
    else:
        secret = not _IDENTIFIER.fullmatch(value.rstrip("!:")) and value.isascii()
    return _hide_value(match, value) if secret else match[0]


_KEEP_NAME = rf"\g<name>{REDACTED}"
_RULES: tuple[
    tuple[tuple[str, ...], re.Pattern[str], str | Callable[[re.Match[str]], str]], ...
] = (
    (("private key",), _PRIVATE_KEY, REDACTED),
    (("-", "_", "akia", "asia", "aiza", "eyj"), _SHAPES, REDACTED),
    (("authorization", "bearer"), _AUTHORIZATION, _KEEP_NAME),
    (("://",), _URL_PASSWORD, _KEEP_NAME),
    (("key", "secret", "token", "credential"), _NAMED_KEY, _hide_key),
    (("pass", "pwd"), _NAMED_PASSWORD, _hide_password),
)
