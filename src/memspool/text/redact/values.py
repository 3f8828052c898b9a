"""Judges a value by its looks: whether it could be a secret, or only stands for one."""

import re

_IS_REFERENCE = re.compile(
    r"""
      \$[{(] | \$(?:[A-Z_]+\d?|[a-z][A-Za-z_]*\d?|\d)$ | \$env:      # a shell's variable
    | \{[{%] | \{[\w.]*(?:$|[}\[(:]|![rs]) | [\#%]\{ | <%            # a template's field
    | %(?:\(\w|[a-z]\b|\w+%$) | <[^<>]*+> | \[[^\[\]]*+\] | [<\[][A-Za-z_ -]*$
    | \([A-Za-z_ ]*+(?:[),.]|$) | [*•.…_-]+$ | (?i:x{3,}$)           # a remark or a mask
    | (?i:your[A-Za-z_ -]*$|(?:none|null|nil|undefined|true|false|str|string)$)
    | [A-Za-z_]++(?:(?:\??\.|::|->)[A-Za-z_]++)++!?$                 # an attribute
    | [a-z_]{2,}+\d?(?:\.[A-Za-z_]++\d?)*\.[A-Za-z_]++$ | process\.env\.
    | \w+:// | (?:~|\.\.?)/ | /[a-z._-]+/ | [\w.-]+/[\w./-]+\.[a-z]{2,4}$   # a URL or a path
    """,
    re.VERBOSE,
).match
# Algorithms, encodings, types and versions, whose digits are no sign of a secret.
_TECHNICAL_TERM = re.compile(
    r"""
    (?:(?<![A-Za-z0-9])|(?<=[a-z0-9])(?=[A-Z]))
    (?i:
        (?:aes|sha3?|rsa|dsa|[ehpr]s|p|a|nistp|secp|prime|ripemd|camellia|blake2[bs]|ml-?kem)
            [-_]?(?:128|160|192|224|256|384|512|521|768|1024|2048|3072|4096)(?:[krv]1)?
      | (?:[iuf]|u?int|float|bytes?|utf-?|base|b|char|win)(?:8|16|32|58|64|128|256)
      | (?:ed|x|curve)(?:25519|448) | x?(?:chacha|salsa)20 | poly1305 | x\.?509 | pkcs\#?\d\d?
      | argon2(?:id|i|d)? | pbkdf2 | md[45] | sha-?[123] | blake[23][bs]? | rc4 | 3des | crc32
      | oauth-?[12] | auth0 | [2m]fa | fido2 | wpa[23] | ipv[46] | s3 | ec2 | k8s | i18n | e2e
      | 1password | erc-?\d{2,4} | n?varchar2 | (?<=[a-z]-)(?:128|192|256|384|512)
      | v\d(?:\.\d\d?){0,2} | (?:128|192|256|512|1024|2048|4096)-?bits?
    )
    (?:(?![a-z0-9])|(?<=\d)(?=gcm|cbc|ctr))
    """,
    re.VERBOSE,
)
# Words joined as programmers join them. Each may end in one digit, as in `db2_password`.
_IS_VARIABLE = re.compile(
    r"_{0,2}[a-z]++\d?(?:_[a-z]++\d?|_\d|[A-Z][a-z]++\d?|[A-Z]{2,4}$)++"
    r"|_{0,2}[A-Z]++\d?(?:_[A-Z]++\d?|_\d)++|_[a-z]++"
).fullmatch
_CALL = re.compile(r"[&*]?(?:[A-Za-z_$][\w$]*+(?:\??\.|::|->)?)*+!?([(\[<])").match
_CLOSING = {"(": ")", "[": "]", "<": ">"}
_IS_WORDS = re.compile(r"(?:[A-Z]?[a-z]{2,}+[_.]?)++\d?").fullmatch
_CHANGES_OF_CLASS = re.compile(r"(?<=[a-z])[A-Z]|(?<=[A-Za-z])\d|(?<=\d)[A-Za-z]")
_RANDOM_CHANGES = 5
_LONG_RUN = re.compile(r"[A-Za-z0-9]{24}")
_DIGIT = re.compile(r"\d")
_SYMBOL = re.compile(r"[^\W_][!@#$%^&*+?]{1,9}\w|\d[!@#$%^&*]|^[!@#$%^&*]\w*\d")
_IS_SOMETHING_ELSE = re.compile(
    r"""
      [\d.,:/+-]++(?:[A-Za-z]{1,3}|[a-z]{4,}+(?:-[a-z]++)*+)?$     # a quantity or a date
    | [\w.+-]++@[\w-]++\.[a-z.]++$ | [\w.-]+\.[a-z]{2,4}$          # an address or a file
    | [A-Z]++-\d++$                                                # a ticket
    | [\w.]*+(?:[(\[{]|<(?![^\W_]++$)) | .*[=/] | -                # code, a path or a flag
    """,
    re.VERBOSE,
).match

# What follows a credential's name in a declaration, a form or a sentence about it.
_ORDINARY_WORDS = """
any array bool boolean buffer byte bytes char dict int integer list number object text unknown
varchar bcrypt scrypt hash hashed encrypted encoded plain plaintext hidden masked redacted omitted
required optional empty blank unset missing invalid incorrect wrong expired changed unchanged
updated same set yes no not on off enabled disabled default todo tbd n/a
password passwd passphrase pass pwd value input field flag option argument parameter
and or the is are to for with if in as
"""
_ORDINARY = frozenset(_ORDINARY_WORDS.split())


def is_reference(value: str) -> bool:
    """Whether a value only stands for a secret: a placeholder, a variable, a URL or a path."""
    return bool(_IS_REFERENCE(value))


def is_ordinary_word(value: str) -> bool:
    """Whether a value is a word that often follows a credential's name, such as `required`."""
    return value.lower() in _ORDINARY


def is_variable(value: str) -> bool:
    """Whether a value is a name of several words, such as `db_pw` or `oauth2Token`."""
    return bool(_IS_VARIABLE(_TECHNICAL_TERM.sub(_as_word, value)))


def callee(code: str) -> str | None:
    """Return the name before the bracket, if this code starts with a call, an index or a type."""
    if not (call := _CALL(code)):
        return None
    rest = code[call.end() :].rstrip()
    goes_on = not rest or rest.endswith((",", "(", "[", "{", "\\"))
    return code[: call.start(1)] if goes_on or _CLOSING[call[1]] in rest else None


def is_mixed(value: str) -> bool:
    """Whether a value has letters and digits together, as most passwords do and few words."""
    if not _DIGIT.search(value) or not any(map(str.isalpha, value)) or is_reference(value):
        return False
    return bool(_DIGIT.search(_TECHNICAL_TERM.sub("", value)))


def has_symbol(value: str) -> bool:
    """Whether a value has a sign such as `!` or `@` where a word would not."""
    return bool(_SYMBOL.search(value))


def is_likely_password(value: str, shortest: int = 6) -> bool:
    """Whether a value is one word of letters and digits, and nothing else that has both."""
    if len(value) < shortest or " " in value:
        return False
    return is_mixed(value) and not _IS_SOMETHING_ELSE(value)


def is_scrambled(value: str) -> bool:
    """Whether a value changes between capitals, small letters and digits more than names do."""
    return len(_CHANGES_OF_CLASS.findall(value)) >= _RANDOM_CHANGES


def is_random(value: str) -> bool:
    """Whether a value is long, and looks as if a machine had drawn it."""
    if len(value) < 16 or is_reference(value):
        return False
    words = _TECHNICAL_TERM.sub(_as_word, value)
    if _IS_WORDS(words) and not value.islower():
        return False
    return is_scrambled(value) or bool(_LONG_RUN.search(value))


def _as_word(term: re.Match[str]) -> str:
    return "Term" if term[0][0].isupper() and term.start() else "term"
