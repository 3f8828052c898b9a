"""Builds redaction rules, and holds the patterns and the words for a password that they share."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

Span = tuple[int, int]

# The backslashes in these are those of JSON inside JSON.
ASSIGNED = r"""\\{0,3}["']?\]?[ \t]{0,40}+(?:=>|:=|:(?!:)|=(?!=))[ \t]{0,40}+"""
QUOTE = r"""\\{0,3}["'`]"""
# A quoted value, or one that runs to the next space. `span_of` says where it is.
VALUE = (
    rf"(?P<quote>{QUOTE})?"
    r"""(?P<value>(?(quote)(?:(?!(?P=quote)|\\n)[^\n]){1,200}+(?=(?P=quote))"""
    r"""|(?:(?!&\w{1,40}=|\|(?:\s|$)|[,;](?:\w{1,20}[ ]?\w{0,20}=|[\s"'\\]|$)|</)"""
    r"""(?-i:[^\s"'`\\\u3000-\u9fff\uac00-\ud7a3\uff00-\uffef»”’])){1,200}+))"""
)

_CONTEXT = 200
_PUNCTUATION = ".:,;)]}?*"
_OPENING = {")": "(", "]": "[", "}": "{"}
_LINE_BREAK = re.compile(r"[\r\n]|\\[rn]")


Judge = Callable[[re.Match[str]], Span | None]
"""Returns where the match's credential is, or None if it has none."""

# These may end a longer name, as in `dbPassword` and `WLAN-Passwort`, and may take an ending.
_WORDS = (
    *("password", "passwd", "passphrase", "passcode", "passwort", "kennwort", "wachtwoord"),
    *("mot de passe", "contraseña", "contrasena", "contrasenya", "palavra-passe", "lösenord"),
    *("passord", "adgangskode", "kodeord", "salasana", "hasło", "haslo", "heslo", "jelszó"),
    *("jelszav", "lozinka", "şifre", "kata sandi", "kata laluan", "mật khẩu", "парол", "лозинка"),
    *("κωδικός", "סיסמה", "סיסמא", "كلمة المرور", "كلمة السر", "رمز عبور", "पासवर्ड", "รหัสผ่าน"),
    *("密码", "密碼", "口令", "パスワード", "暗証番号", "비밀번호", "비번", "패스워드"),
)
# These are parts of other words too, so they count only as whole words.
_SHORT_WORDS = ("senha", "clave", "parola", "parolă", "geslo", "sifre", "mdp", "pwd", "pw", "pass")

NAME = (
    rf"(?:{'|'.join(_WORDS)})(?:[а-яa-z]{{1,2}}(?![a-z]))?"
    rf"|(?<![a-z])(?:{'|'.join(_SHORT_WORDS)})(?![a-z])"
)
STARTS = ("pass", *(word for word in (*_WORDS, *_SHORT_WORDS) if not word.startswith("pass")))

is_password_name = re.compile(
    rf"(?:{'|'.join(_WORDS)}|senha|_pass|_pwd|(?-i:\bPASS|\bPwd))$", re.IGNORECASE
).search
# These have other meanings: a test's result, a compiler's pass, a working directory, a keyword.
is_ambiguous = re.compile(r"pass|pwd?|clave|mdp|geslo", re.IGNORECASE).fullmatch


class Rule(NamedTuple):
    """One way of finding credentials."""

    hints: tuple[str, ...]
    """Lower-case words. The rule is skipped for a text that has none of them."""
    find: Callable[[str, str], Iterator[Span]]
    """Takes the text, and the same in lower case."""


def matching(hints: tuple[str, ...], pattern: re.Pattern[str] | str, judge: Judge) -> Rule:
    """Make a rule that judges each match of a pattern. A string is compiled when first needed."""
    return Rule(hints, lambda text, _: filter(None, map(judge, re.finditer(pattern, text))))


def starting_at(starts: tuple[str, ...], pattern: re.Pattern[str], judge: Judge) -> Rule:
    """Make a faster rule for a pattern whose every match begins with one of these words."""

    def find(text: str, lowered: str) -> Iterator[Span]:
        end = 0
        for position in sorted(at for word in starts for at in _positions(word, lowered)):
            if position >= end and (match := pattern.match(text, position)):
                end = match.end()
                if span := judge(match):
                    yield span

    return Rule(starts, find)


def _positions(word: str, text: str) -> Iterator[int]:
    position = -1
    while (position := text.find(word, position + 1)) >= 0:
        yield position


def where(is_secret: Callable[[str], bool]) -> Judge:
    """Make a judge that looks only at the match's `value` group."""
    return lambda match: span_of(match) if is_secret(value_of(match)) else None


def value_of(match: re.Match[str]) -> str:
    """Return the `value` group, less the punctuation of the sentence around an unquoted one."""
    value = match["value"]
    if match.groupdict().get("quote"):
        return value
    bare = value.rstrip(_PUNCTUATION)
    closing = value[len(bare) : len(bare) + 1]
    return bare + closing if closing in _OPENING and _OPENING[closing] in bare else bare


def span_of(match: re.Match[str]) -> Span | None:
    """Return where `value_of(match)` stands, or None if it is empty."""
    start, length = match.start("value"), len(value_of(match))
    return (start, start + length) if length else None


def line_before(text: str, position: int) -> str:
    """Return the line up to `position`, or only its last part if it is long."""
    return _LINE_BREAK.split(text[max(position - _CONTEXT, 0) : position])[-1]


def line_after(text: str, position: int) -> str:
    """Return the line from `position` on, or only its first part if it is long."""
    return _LINE_BREAK.split(text[position : position + _CONTEXT], maxsplit=1)[0]
