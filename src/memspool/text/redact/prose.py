"""Finds passwords in sentences and tables, where only their looks tell them from other words."""

import re
from collections.abc import Iterator

from memspool.text.redact import values
from memspool.text.redact.rule import (
    NAME,
    STARTS,
    VALUE,
    Rule,
    Span,
    is_ambiguous,
    is_password_name,
    rule,
    rule_at,
    span_of,
    value_of,
    where,
)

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
        if not is_ambiguous(name) and (quoted or (value.isdigit() and len(value) >= 4)):
            is_code = value.startswith((" ", "'", '"', ",", ")"))  # the quote closed a string
            return not (is_code or values.is_reference(value) or values.is_ordinary_word(value))
        return values.is_likely_password(value, shortest=4)
    if not values.is_likely_password(value) or values.is_variable(value):
        return False
    if is_ambiguous(name):
        return between == " " and values.has_symbol(value)
    return bool(_ENDS_IN_A_LINK(between) or _IS_ONLY_MARKUP(between)) or values.has_symbol(value)


def _in_tables(text: str, _lowered: str) -> Iterator[Span]:
    """Find the passwords in a column of a Markdown table that is headed by the word for one."""
    for table in _TABLE.finditer(text):
        headings = table["head"].split("|")
        columns = {i for i, each in enumerate(headings) if is_password_name(each.strip(" *`"))}
        column = 0
        for cell in _CELL.finditer(text, *table.span("rows")) if columns else ():
            column = 0 if cell[0] == "\n" else column + 1
            if column and column in columns and values.is_likely_password(value_of(cell)):
                yield from filter(None, [span_of(cell)])


RULES = (
    rule_at(STARTS, _MENTION, _in_sentence),
    rule(("password",), _BEFORE_ITS_NAME, where(values.is_likely_password)),
    Rule(("\n|",), _in_tables),
)
