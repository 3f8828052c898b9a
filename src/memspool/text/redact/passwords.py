"""Finds passwords by the word that introduces them, in assignments, sentences and tables.

People choose passwords, so one may look like any word. Where the value stands decides how unusual
it has to be: a bare word is a password in a `.env` file, and a variable in a call. In a
sentence or a table, only its looks tell a password from other words.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from memspool.text.redact import rule, values
from memspool.text.redact.rule import ASSIGNED, NAME, STARTS, VALUE, Rule, Span, span_of, value_of

_MARKUP = r"(?:[*_`]{1,3}|</?(?:b|i|em|strong|code)>)"
# An environment variable of such a name holds a secret, even one that looks like a word.
_KEY_VARIABLE = r"(?-i:SECRET|(?:SECRET|API|ACCESS)_?KEY|(?:API|AUTH|ACCESS|BOT)_TOKEN)"
_KEY_STARTS = ("secret", "api_", "apikey", "access_", "accesskey", "auth_token", "bot_token")
_ASSIGNMENT = re.compile(
    rf"""
    (?P<name>{NAME.replace(" ", "[ ]")}|(?P<key>{_KEY_VARIABLE}))
    (?=
        (?:_?\d|(?P<suffix>(?-i:_[A-Z]{{2,12}})))? {_MARKUP}?
        (?P<joint>
            {ASSIGNED} | [ ]?：[ ]?
          | >(?=[^<\s]{{1,200}}</)                     # an XML element
          | \r?\n[ ]{{1,40}}value:[ ]                  # a variable in a Kubernetes manifest
        )
        (?:{_MARKUP}[ ])? (?:\*\*|(?-i:[bruN])(?=["']))? {VALUE}
    )
    """,
    re.IGNORECASE | re.VERBOSE,
)
_START_OF_NAME = re.compile(r"(?<![\w.])[\w.]*+$")
_NAMES_AN_ACCOUNT = re.compile(
    r"user|usuario|login|admin|root|auth|db|sql|smtp|mail|ftp|redis|wifi|proxy", re.IGNORECASE
).search
_IS_CODE_AFTER_A_STRING = re.compile(r"[\s),;+\]}%.<>/]").match
_IS_END_OF_LINE = re.compile(r"[ \t]*(?:$|(?<=\s)#)").match
_IS_LEFT_MARGIN = re.compile(r"[\s>*_`-]*+(?:\w++[ -])?").fullmatch
_IS_SHORT_VARIABLE = re.compile(r"(?:pw|pwd|pass|passwd|password|arg)\d?").fullmatch
_IS_TYPE = re.compile(r"[A-Z][A-Za-z]*(?:Str|String|Bytes|Type)").fullmatch

_MENTION = re.compile(rf"""(?:{NAME})(?![a-z=.\[]|_[a-z]|\((?!["']))""", re.IGNORECASE)
# The rest of the sentence. After a heading or a label, that is a word alone on the next line.
_SENTENCE = re.compile(
    r"(?:[*_`:：]{0,4}[ ]?\r?\n\s{0,9}(?:```\w{0,9}\n)?(?=\S{1,200}+[ \t]{0,9}(?:\r?\n|$)))?"
    r"(?P<words>(?:(?![.!?;]\s|\\n)[^\n。]){0,80}+)"
)
_LONGEST_WORD = 200
_DIGIT_OR_QUOTE = re.compile(r"""[\d"'`]""")
_WORD = re.compile(
    rf"""(?<![!#-&+\-./0-9;?@A-Z^_a-z~])(?:\*\*|value=(?=["']))?(?=[!-~])(?<![<])(?![:|<>*(]|``){VALUE}"""
)
# What links a name to its value: "is", in the languages that have a word for a password.
_LINKS = (
    r"\b(?:is|was|be|to|now|ist|lautet|war|est|es|è|é|er|är|jest|je|este|adalah|là|это|теперь"
    r"|είναι|היא|هي)|[是为為はが는은]"
)
_ENDS_IN_A_LINK = re.compile(rf"(?:{_LINKS}|\s[-–—]|[:：→]|->)[\s:*_`«“„‘「]*+$", re.I).search
_IS_A_LINK = re.compile(rf"[ ]?(?:{_LINKS}|on|'s):?[ ]?", re.IGNORECASE).fullmatch
_IS_ONLY_MARKUP = re.compile(r"""(?:[\s*_`"'|(]|</?\w{1,9}>)*+""").fullmatch
_BEFORE_ITS_NAME = re.compile(
    r"(?<!\S)(?P<value>\S{6,64}+)[ ](?:is|as)[ ](?:my|the|your)[ ](?:\w{1,20}[ ])?password\b"
)
_TABLE = re.compile(
    r"^(?P<head>\|[^\n]{1,400}+)\n\|[-:| ]{3,400}+\r?\n(?P<rows>(?:\|[^\n]*+\n?)+)", re.MULTILINE
)
_CELL = re.compile(r"\|[ *`]*+(?P<value>[^|\s`]*+)[^|\n]*+|\n")


@dataclass(frozen=True)
class _Assignment:
    """One line, as `before`, `name`, `joint`, `value` and `after`."""

    before: str
    name: str
    joint: str
    value: str
    after: str

    @property
    def is_argument(self) -> bool:
        """Whether the assignment stands in a call, or on a line of its own in one."""
        return (
            self.before.rstrip().endswith("(")
            or self.before.endswith(", ")
            or (self.before.isspace() and self.after.startswith((",", ")")))
            or (self.before.endswith(",") and self.after.startswith(")"))
        )

    @property
    def is_code(self) -> bool:
        """Whether this is code, which unlike settings has spaces around `=` outside a call."""
        if self.joint == "=":
            return self.is_argument or self.name.startswith(("self.", "this."))
        return "=" in self.joint

    @property
    def ends_line(self) -> bool:
        return bool(_IS_END_OF_LINE(self.after.lstrip("*")))


def _in_assignment(match: re.Match[str]) -> Span | None:
    line, value = rule.line_before(match.string, match.start()), value_of(match)
    before = _START_OF_NAME.sub("", line)
    after = rule.line_after(match.string, match.start("value") + len(value))
    found = _Assignment(before, line[len(before) :] + match["name"], match["joint"], value, after)
    if match["key"] and (match["suffix"] or found.is_code):  # such a constant often holds a label
        is_secret = False
    elif match["suffix"]:
        is_secret = values.is_likely_password(value)
    elif rule.is_ambiguous(match["name"]) and not _means_password(found, match):
        is_secret = _is_password_by_looks(found)
    elif match["quote"]:
        is_secret = _is_quoted_password(found, match["quote"], match["name"])
    else:
        is_secret = not values.is_reference(match["value"]) and _is_bare_password(found)
    return span_of(match) if is_secret else None


def _means_password(found: _Assignment, match: re.Match[str]) -> bool:
    """Whether a word such as `pass` is used for a password here."""
    name = found.name
    if name.endswith(("_PASS", "_PW")) or name.lower().endswith("_pwd") or name == "Pwd":
        return True
    if name == "PASS" and "=" in found.joint:
        return not found.value.isdigit()
    nearby = match.string[max(match.start() - 40, 0) : match.start()]
    is_test_result = name == "PASS" and not _NAMES_AN_ACCOUNT(found.before)
    return bool(_NAMES_AN_ACCOUNT(nearby)) and not is_test_result and name != "PWD"


def _is_password_by_looks(found: _Assignment) -> bool:
    if found.name == "PASS":
        is_test_result = "---" in found.before or "test" in found.value.lower()
        if is_test_result and not values.has_symbol(found.value):
            return False
    return values.is_likely_password(found.value) and not _is_variable(found.value)


def _is_quoted_password(found: _Assignment, quote: str, word: str) -> bool:
    value = found.value
    # In `input("Password: "); input("Name: ")`, the quote closes a string.
    if quote in found.before and quote not in found.joint and _IS_CODE_AFTER_A_STRING(value):
        return False
    if values.is_reference(value):
        return values.is_scrambled(value) and not value.startswith(("${", "{", "<"))
    is_message = " " in value and word.lower() in value.lower().split()
    return bool(value.strip()) and not is_message


def _is_bare_password(found: _Assignment) -> bool:
    name, value = found.name, found.value
    if len(value) < 4 or values.is_reference(value):
        return False
    function = values.callee(value + found.after)
    if function is not None and (found.is_code or not values.is_mixed(function)):
        return False
    if found.is_code:
        return not _is_variable(value) and _is_unusual(value)
    if found.joint == ">" or (found.joint == "=" and not found.before.isspace()):
        return name.isupper() or value.lower() != name.lower()
    if name.isupper() and (found.joint == "=" or found.ends_line):
        return value == "password" or not (values.is_ordinary_word(value) or _IS_TYPE(value))
    if _is_variable(value) and (found.joint == "=" or found.after.rstrip() in (",", ";")):
        return False
    return _is_unusual(value) or _is_lone_word(found)


def _is_variable(value: str) -> bool:
    return values.is_variable(value) or bool(_IS_SHORT_VARIABLE(value))


def _is_unusual(value: str) -> bool:
    return values.is_mixed(value) or value.isdigit() or values.has_symbol(value)


def _is_lone_word(found: _Assignment) -> bool:
    """Whether a plain word is all that a line of settings says. A type would have a capital."""
    value = found.value
    is_word = value.isalpha() and value.isascii() and (value.islower() or found.name.istitle())
    is_alone = found.ends_line and bool(_IS_LEFT_MARGIN(found.before))
    return is_alone and is_word and len(value) >= 5 and not values.is_ordinary_word(value)


def _in_sentence(mention: re.Match[str]) -> Span | None:
    """Find the first word after the mention that looks like a password."""
    text = mention.string
    sentence = _SENTENCE.match(text, mention.end())
    assert sentence, "every part of the pattern is optional"
    position, end = sentence.span("words")
    if not _DIGIT_OR_QUOTE.search(text, position, end + _LONGEST_WORD):
        return None
    while (word := _WORD.search(text, position, end + _LONGEST_WORD)) and word.start() < end:
        between = text[mention.end() : word.start()]
        if _is_password(mention[0], between, value_of(word), quoted=bool(word["quote"])):
            return span_of(word)
        position = word.end()
    return None


def _is_password(name: str, between: str, value: str, *, quoted: bool) -> bool:
    """The closer the word is tied to the name, the less unusual it has to be."""
    if _IS_A_LINK(between):
        if not rule.is_ambiguous(name) and (quoted or (value.isdigit() and len(value) >= 4)):
            is_code = value.startswith((" ", "'", '"', ",", ")"))  # the quote closed a string
            return not (is_code or values.is_reference(value) or values.is_ordinary_word(value))
        return values.is_likely_password(value, shortest=4)
    if not values.is_likely_password(value) or values.is_variable(value):
        return False
    if rule.is_ambiguous(name):
        return between == " " and values.has_symbol(value)
    return bool(_ENDS_IN_A_LINK(between) or _IS_ONLY_MARKUP(between)) or values.has_symbol(value)


def _in_tables(text: str, _lowered: str) -> Iterator[Span]:
    """Find the passwords in a column of a Markdown table that is headed by the word for one."""
    for table in _TABLE.finditer(text):
        headings = table["head"].split("|")
        columns = {i for i, each in enumerate(headings) if rule.is_password_name(each.strip(" *`"))}
        column = 0
        for cell in _CELL.finditer(text, *table.span("rows")) if columns else ():
            column = 0 if cell[0] == "\n" else column + 1
            if column and column in columns and values.is_likely_password(value_of(cell)):
                yield from filter(None, [span_of(cell)])


RULES = (
    rule.starting_at((*STARTS, *_KEY_STARTS), _ASSIGNMENT, _in_assignment),
    rule.starting_at(STARTS, _MENTION, _in_sentence),
    rule.matching(("password",), _BEFORE_ITS_NAME, rule.where(values.is_likely_password)),
    Rule(("\n|",), _in_tables),
)
