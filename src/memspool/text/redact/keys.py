"""Finds keys and tokens by the names that introduce them."""

import re

from memspool.text.redact import rule
from memspool.text.redact.rule import ASSIGNED, QUOTE, Span, span_of, value_of
from memspool.text.redact.values import callee, is_mixed, is_random, is_variable

_KEY_NAMES = r"(?:api|access|secret|private|auth|signing|encryption)[ _-]?key|secret|token"
_KEY_STARTS = ("api", "access", "secret", "private", "auth", "signing", "encryption", "token")
_VAGUE_NAMES = r"key|secret|token|credential|auth(?:orization)?|cookie|pass(?:word|wd|phrase)"
_VAGUE_STARTS = ("key", "secret", "token", "cred", "auth", "cookie", "pass")
_IS_KEY_NAME = re.compile(rf"(?:{_KEY_NAMES})$", re.IGNORECASE).search
_IS_VAGUE_NAME = re.compile(rf"(?:{_VAGUE_NAMES})s?(?![a-z])", re.IGNORECASE).search
# What a key is called when it opens nothing.
_HARMLESS = r"cache|foreign|idempotency|object|partition|primary|public|pub|sort|row|mon|hot|tur"
_IS_HARMLESS_NAME = re.compile(rf"(?:{_HARMLESS})[ _-]?key", re.IGNORECASE).search

# A UUID under a name such as `key` or `itemKey` identifies a record, unless the name says more.
_IS_UUID = re.compile(
    r"(?:[a-z]{1,20}[:/_-]){0,3}[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE
).fullmatch
_SAYS_MORE_THAN_KEY = re.compile(
    rf"{_KEY_NAMES}|credential|auth|cookie|pass|(?-i:_KEY)|[?&]key"
    r"|\b(?:my|our|app|client|licen[cs]e|master|service|subscription)[ _-]?key",
    re.IGNORECASE,
).search

_SCHEME = re.compile(
    r"""(?:authorization\\{0,3}["']?[ ]?[:=][ ]?\\{0,3}["']?(?:basic|token)"""
    r"|\bbearer(?=[ ]\S{12}))[ ](?P<value>[\w+/~.=-]{8,}+)",
    re.IGNORECASE | re.ASCII,
)
# Between a name and its value there may be markup, space and a few small words.
_NEAR_A_NAME = re.compile(
    rf"(?P<name>(?:{_VAGUE_NAMES})s?(?![a-z]))(?:[_-][a-z0-9]{{1,12}}+(?![a-z0-9])){{0,2}}"
    r"(?:[ ]for(?:[ ](?:the|my|our))?[ ][a-z]{2,20}+)?"
    r"""(?:[\s:=,*|>`"'\[\]]|\\[nrt"]|\\|\b(?:is|was|now|to|b|str|string|value|session|sid)\b){1,50}+"""
    r"""(?P<value>(?:(?![\s"'`\\<>,;|])(?!&\w+=)[!-~]){16,}+)""",
    re.IGNORECASE | re.ASCII,
)
_ASSIGNED_KEY = re.compile(
    rf"(?:{_KEY_NAMES})(?:\*\*)?{ASSIGNED}(?:\*\*[ ])?(?P<quote>{QUOTE})?"
    r"(?P<value>[\w+/~.=!@#$%^-]{8,}+)",
    re.IGNORECASE | re.ASCII,
)
_IS_TYPE = re.compile(r"[A-Z][A-Za-z]{1,40}(?:Key|Token)\d{0,4}").fullmatch
_STARTS_A_PARAMETER = re.compile(r"\S[?&]\w{0,20}$").search
_STARTS_AS_CODE = re.compile(
    r"[A-Za-z_][\w.]{0,200}+[(\[]|[a-z_]{2,40}\.(?!\d)[\w.]{1,200}+$"
).match


def is_key(name: str, value: str) -> bool:
    """Whether a field or variable of this name, holding this value, is a key."""
    if " " in value or not _IS_VAGUE_NAME(name) or _opens_nothing(name, value):
        return False
    if _is_code(value):
        return False
    return is_random(value) or bool(_IS_KEY_NAME(name) and len(value) >= 8 and is_mixed(value))


def _opens_nothing(name: str, value: str) -> bool:
    return bool(_IS_HARMLESS_NAME(name) or (_IS_UUID(value) and not _SAYS_MORE_THAN_KEY(name)))


def _is_code(value: str) -> bool:
    """Whether it starts with a call, an index or an attribute, and has no random part."""
    parts = re.split(r"\W", value) if _STARTS_AS_CODE(value) else None
    return parts is not None and not any(is_random(part) and is_mixed(part) for part in parts)


def _is_token(value: str) -> bool:
    return is_mixed(value) or is_random(value) or "=" in value


def _near_a_name(match: re.Match[str]) -> Span | None:
    value = value_of(match)
    name = match.string[max(match.start() - 14, 0) : match.end("name")]
    if not is_random(value) or _opens_nothing(name, value) or is_variable(value):
        return None
    return None if _is_code(value) else span_of(match)


def _assigned(match: re.Match[str]) -> Span | None:
    value = value_of(match)
    if not is_mixed(value):
        return None
    if not match["quote"]:
        called = callee(rule.line_after(match.string, match.start("value"))) is not None
        in_environment = match[0][0].isupper() and " " not in match[0]
        in_query = _STARTS_A_PARAMETER(rule.line_before(match.string, match.start()))
        named = (is_variable(value) or _IS_TYPE(value)) and not (in_environment or in_query)
        if called or named or _is_code(value):
            return None
    return span_of(match)


RULES = (
    rule.matching(("authorization", "bearer"), _SCHEME, rule.where(_is_token)),
    rule.starting_at(_VAGUE_STARTS, _NEAR_A_NAME, _near_a_name),
    rule.starting_at(_KEY_STARTS, _ASSIGNED_KEY, _assigned),
)
