"""Finds credentials in text and replaces them with a marker.

A value is a credential when it has a well-known shape, when a credential's name introduces it, or
when it is one of the caller's own keys. The vaguer the name, the more random the value must look.
Every pattern runs in linear time.
"""

import re
from collections.abc import Callable, Iterable
from functools import partial

REDACTED = "[redacted]"

_KEY_NAMES = r"(?:api|access|secret|private|auth|signing|encryption)[ _-]?key|secret|token"
_PASSWORD_NAMES = r"pass(?:word|wd|phrase)|_pass|_pwd|(?-i:\bPASS|\bPwd)"
_VAGUE_NAMES = r"key|secret|token|credential|auth(?:orization)?|cookie|pass(?:word|wd|phrase)"
_IS_KEY_NAME = re.compile(rf"(?:{_KEY_NAMES})$", re.IGNORECASE).search
_IS_PASSWORD_NAME = re.compile(rf"(?:{_PASSWORD_NAMES})$", re.IGNORECASE).search
_IS_VAGUE_NAME = re.compile(rf"(?:{_VAGUE_NAMES})s?(?![a-z])", re.IGNORECASE).search
# What a key is called when it opens nothing.
_HARMLESS = r"cache|foreign|idempotency|object|partition|primary|public|pub|sort|row|mon|hot|tur"
_IS_HARMLESS_NAME = re.compile(rf"(?:{_HARMLESS})[ _-]?key", re.IGNORECASE).search

# A word starts after a non-word character, or after a line break that JSON has escaped.
_START = r"(?:(?<![\w-])|(?<=\\[nrt]))"
# The backslashes in these are those of JSON inside JSON.
_ASSIGNED = r"""\\{0,3}["']?\]?[ \t]{0,40}(?:=>|:=|:|=(?!=))[ \t]{0,40}"""
_QUOTE = r"""(?P<quote>\\{0,3}["'`])"""

_SHAPES = re.compile(
    _START + r"(?:"
    r"(?P<value>(?:sk|m0|hch|glpat|xox[abeprs]|xapp|pypi(?=-Ag))-[\w-]{20,})"
    r"|(?:gh[opsur]|github_pat|[rs]k_(?:live|test)|whsec)_\w{20,}"
    r"|(?:hf|npm|gsk)_[A-Za-z0-9]{30,}"
    r"|A[KS]IA[0-9A-Z]{16}\b"
    r"|AIza[\w-]{35}"
    r"|eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]*"
    r")",
    re.ASCII,
)
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:(?:[^-]|-(?!----))*+-----END [A-Z ]{0,40}-----|(?:(?:\s|\\[nr])++[\w+/=]{16,})+)"
)
_LOGIN = re.compile(
    r"""(?:://[^\s/:@?#]{0,100}:|(?<=\s)(?:-u|--user)[ ]['"]?[\w.@-]{1,100}:(?P<flag>))"""
    r"""(?P<value>(?(flag)[^\s"'\\]{4,200}|[^\s/?#"']{1,200}(?=@)))"""
)
_TOKEN_AS_USER = re.compile(r"://(?P<value>[\w-]{16,200})(?=@)", re.ASCII)
_SCHEME = re.compile(
    r"""(?:authorization\\{0,3}["']?[ ]?[:=][ ]?\\{0,3}["']?(?:basic|token)"""
    r"|\bbearer(?=[ ]\S{12}))[ ](?P<value>[\w+/~.=-]{8,}+)",
    re.IGNORECASE | re.ASCII,
)
# Between a name and its value there may be markup, space and a few small words.
_NEAR_A_NAME = re.compile(
    rf"(?:{_VAGUE_NAMES})s?(?![a-z])(?:[_-][a-z0-9]{{1,12}}+(?![a-z0-9])){{0,2}}"
    r"(?:[ ]for[ ][a-z]{2,20}+)?"
    r"""(?:[\s:=,*|>`"'\[\]]|\\[nrt"]|\\|\b(?:is|was|now|to|b|str|string|value|session|sid)\b){1,50}+"""
    r"""(?P<value>(?:(?![\s"'`\\<>,;|])(?!&\w+=)[!-~]){16,}+)""",
    re.IGNORECASE | re.ASCII,
)
_ASSIGNED_KEY = re.compile(
    rf"(?:{_KEY_NAMES}){_ASSIGNED}{_QUOTE}?(?P<value>[\w+/~.=-]{{8,}}+)(?![(\[])",
    re.IGNORECASE | re.ASCII,
)
_PASSWORD = re.compile(
    rf"(?:{_PASSWORD_NAMES})(?P<joint>{_ASSIGNED}|[ ]is:?[ ]|[ ]){_QUOTE}?"
    r"""(?P<value>(?(quote)[^"'`\\\n]{1,200}+(?=(?P=quote))|[^\s"'`\\,;]{4,200}+))""",
    re.IGNORECASE,
)

# Stands for a value without being one: a placeholder, a variable, a call, a URL or a path.
_IS_REFERENCE = re.compile(
    r"[<{%*\[(]|\$[{(]|\$[A-Z_]+$|[\w.]+[(\[]|(?i:none|null|true|false|str|string)$"
    r"|[a-z_]+\.[a-z_.]+$|\w+://|[~.]/|/[a-z._-]+/|[\w.-]+/[\w./-]+\.[a-z]{2,4}$"
).match
_IS_WORDS = re.compile(r"(?:[A-Z]?[a-z]{2,}+[_.]?)++\d?").fullmatch
_CHANGES_OF_CLASS = re.compile(r"(?<=[a-z])[A-Z]|(?<=[A-Za-z])\d|(?<=\d)[A-Za-z]")
_RANDOM_CHANGES = 5
_LONG_RUN = re.compile(r"[A-Za-z0-9]{24}")


def redact(text: str, known: Iterable[str] = ()) -> str:
    """Replace each credential in `text`. `known` values are replaced wherever they stand."""
    for secret in known:
        text = text.replace(secret, REDACTED)
    lowered = text.lower()
    for hints, pattern, is_secret in _RULES:
        if any(hint in lowered for hint in hints):
            text = pattern.sub(partial(_hide, is_secret), text)
    return text


def is_credential(name: str, value: str) -> bool:
    """Whether a field or variable of this name, holding this value, is a credential."""
    if _IS_PASSWORD_NAME(name):
        return bool(value) and not _IS_REFERENCE(value)
    if " " in value or not _IS_VAGUE_NAME(name) or _IS_HARMLESS_NAME(name):
        return False
    return _is_random(value) or bool(_IS_KEY_NAME(name) and len(value) >= 8 and is_mixed(value))


def is_mixed(value: str) -> bool:
    """Letters and digits together, as in most passwords and few words."""
    mixed = any(map(str.isdigit, value)) and any(map(str.isalpha, value))
    return mixed and not _IS_REFERENCE(value)


def _is_random(value: str) -> bool:
    if len(value) < 16 or _IS_REFERENCE(value) or (_IS_WORDS(value) and not value.islower()):
        return False
    return len(_CHANGES_OF_CLASS.findall(value)) >= _RANDOM_CHANGES or bool(_LONG_RUN.search(value))


def _hide(is_secret: Callable[[re.Match[str], str], bool], match: re.Match[str]) -> str:
    groups = match.groupdict()
    if groups.get("value") is None:
        return REDACTED
    value = match["value"] if groups.get("quote") else match["value"].rstrip(".:)]}?*")
    if not value or not is_secret(match, value):
        return match[0]
    start = match.start("value") - match.start()
    return match[0][:start] + REDACTED + match[0][start + len(value) :]


def _before(match: re.Match[str], length: int) -> str:
    return match.string[max(match.start() - length, 0) : match.start()]


def _is_named_key(match: re.Match[str], value: str) -> bool:
    return _is_random(value) and not _IS_HARMLESS_NAME(_before(match, 12) + match[0][:3])


def _is_password(match: re.Match[str], value: str) -> bool:
    if match["joint"] == " " and _before(match, 2) != "--":
        return False
    if _IS_REFERENCE(value):
        return bool(match["quote"]) and len(_CHANGES_OF_CLASS.findall(value)) >= _RANDOM_CHANGES
    if match["quote"] or (match["joint"] == "=" and not _IS_PASSWORD_NAME(value)):
        return True
    return is_mixed(value) or (value.isdigit() and len(value) >= 4)


_RULES: tuple[
    tuple[tuple[str, ...], re.Pattern[str], Callable[[re.Match[str], str], bool]], ...
] = (
    (("private key",), _PRIVATE_KEY, lambda *_: True),
    (("-", "_", "akia", "asia", "aiza", "eyj"), _SHAPES, lambda _, v: _is_random(v) or is_mixed(v)),
    (
        ("://", "-u"),
        _LOGIN,
        lambda m, v: not _IS_REFERENCE(v) and not (m["flag"] == "" and v.isdigit()),
    ),
    (("://",), _TOKEN_AS_USER, lambda _, value: _is_random(value)),
    (("authorization", "bearer"), _SCHEME, lambda _, v: is_mixed(v) or _is_random(v) or "=" in v),
    (("pass", "pwd"), _PASSWORD, _is_password),
    (("key", "secret", "token", "cred", "auth", "cookie", "pass"), _NEAR_A_NAME, _is_named_key),
    (("key", "secret", "token"), _ASSIGNED_KEY, lambda _, value: is_mixed(value)),
)
