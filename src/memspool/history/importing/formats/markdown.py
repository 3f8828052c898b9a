"""Reads memory that is kept in Markdown: MEMORY.md, USER.md and notes, such as OpenClaw's.

Hermes parts its entries with lines that hold `§`. In any other file, each bullet or paragraph is
an entry, and takes its headings with it.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import PurePath

from markdown_it import MarkdownIt

from memspool.errors import InvalidInput
from memspool.events import Target
from memspool.history.importing.fields import Fact, Item, LeftOut
from memspool.history.importing.memory_files import BETWEEN_ENTRIES, TARGETS

_NAME = re.compile(r"\.(md|markdown)(\W|$)", re.IGNORECASE)
_DAY = re.compile(r"(\d{4})-(\d\d)-(\d\d)(?!\d)")
_LINE_ENDS = re.compile(r"(?<![ \t])[ \t]+\n")
_CONTROLS = re.compile(r"[\x00-\x08\x0e-\x1f]")
_JSON = re.compile(r'[\s\[]*\{\s*"')
_FRONT_MATTER = re.compile(r"\A---\n[\w-]+:.*?\n---\n", re.DOTALL)
# Text that is copied from a web page may have a no-break space after a bullet or a heading's mark.
_PASTED_MARK = re.compile(r"^( *(?:[-*+]|#+|\d+[.)]))\xa0", re.MULTILINE)
_BULLET = re.compile(r"\s*(?:[-*+]|\d+[.)])\s*")
_BOLD = re.compile(r"(?<![\w*/`])\*\*(?![\s/])([^*\n]+)\*\*")
_LONGEST_LABEL = 20
_COLONS = ":\uff1a"
_EMPTY = LeftOut("headings and labels with nothing under them")


def is_markdown(path: PurePath) -> bool:
    """Say whether a file is named as Markdown."""
    return bool(_NAME.search(path.name))


def is_note(path: PurePath) -> bool:
    """Say whether a Markdown file is a note: one named for its day, or in a folder `memory`."""
    return day_of(path) is not None or path.parent.name.lower() == "memory"


def day_of(path: PurePath) -> datetime | None:
    """Return noon on the day in a note's name, which is that day in most time zones."""
    if match := _DAY.match(path.name):
        with suppress(ValueError):
            return datetime(int(match[1]), int(match[2]), int(match[3]), 12).astimezone()
    return None


def target_of(path: PurePath) -> Target | None:
    """Say whether a file's entries are about the user or the agent's own, if it has any."""
    if is_note(path) and path.name.lower() != "user.md":
        return "memory"
    named = [target for target in TARGETS if target in path.name.lower()]
    return named[0] if len(named) == 1 else None


def checked(content: str) -> str:
    """Refuse what is no Markdown, as any file would pass for that. Drop spaces at lines' ends."""
    if len(_CONTROLS.findall(content.rstrip("\0"))) > 2 + len(content) // 20:
        raise InvalidInput("this is not text; save it as UTF-8")
    if _JSON.match(content) and "\n§" not in content:
        raise InvalidInput("this is JSON, not memory entries; give it a name that ends in .json")
    return _LINE_ENDS.sub("\n", content)


def read_hermes(content: str, target: Target, at: float | None) -> Iterator[Item]:
    """Yield the entries of a file of Hermes's, as they are written."""
    for number, text in enumerate(BETWEEN_ENTRIES.split(content), 1):
        yield Fact(f"entry {number}", text, at, target)


def read(content: str, path: PurePath, target: Target, at: float | None) -> Iterator[Item]:
    """Yield each bullet and paragraph. A daily note's are dated by its name, in their text too."""
    day = day_of(path)
    dated = f" (dated {day:%Y-%m-%d})" if day else ""
    blocks = list(_blocks(content))
    titles = [block for block in blocks if block[0] == "h1"]
    is_topic = is_note(path) and not day and path.stem.lower() not in TARGETS
    if titles == blocks[:1] and not is_topic:
        blocks = blocks[1:]  # a title such as "Long-term notes" says nothing about an entry
    headings: dict[str, str] = {}
    label = ""
    for (kind, line, text), following in zip(blocks, [*blocks[1:], ("", 0, "")], strict=False):
        label = label if kind in ("li", "code") else ""
        is_label = text.endswith(tuple(_COLONS))
        if _is_heading(kind):
            headings = {level: words for level, words in headings.items() if level < kind}
            headings[kind] = text.rstrip(_COLONS)
            if not following[0] or (_is_heading(following[0]) and following[0] <= kind):
                yield _EMPTY
        elif kind == "p" and is_label and following[0] in ("li", "code"):
            label = text.rstrip(_COLONS)
        elif not text or (is_label and len(text) <= _LONGEST_LABEL):
            yield _EMPTY
        else:
            words = ": ".join(filter(None, [*headings.values(), label, text]))
            yield Fact(f"line {line}", words + dated, day.timestamp() if day else at, target)


def _blocks(content: str) -> Iterator[tuple[str, int, str]]:
    """Yield the HTML tag, the line and the text of each outermost block, or bullet of a list."""
    content = _FRONT_MATTER.sub(lambda found: "\n" * found[0].count("\n"), content)
    content = _PASTED_MARK.sub(r"\1 ", content)
    lines = content.split("\n")
    # People put `---` right under a paragraph to end it, and not to make it a heading.
    tokens = MarkdownIt().disable(["inline", "lheading"]).parse(content)
    for index, token in enumerate(tokens):
        is_outermost = token.level == (token.tag == "li") and token.tag not in ("ul", "ol", "hr")
        if not token.map or not is_outermost:
            continue
        text = "\n".join(lines[slice(*token.map)]).strip()
        if _is_heading(token.tag):
            text = tokens[index + 1].content
        elif token.tag == "li":
            text = _BULLET.sub("", text, count=1)
        if not (text.startswith("<!--") and text.endswith("-->")):
            text = text if token.tag == "code" else _BOLD.sub(r"\1", text)
            yield token.tag or "p", token.map[0] + 1, text


def _is_heading(tag: str) -> bool:
    return tag.startswith("h")
