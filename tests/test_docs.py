"""The docs' links resolve, and their reference is the code's."""

import re
import runpy
from collections import Counter
from functools import cache
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

from memspool.config.settings import Settings

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md")])


@cache
def parsed(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def anchors(page):
    """Return the anchors that GitHub gives to a page's headings."""
    found, seen, tokens = set(), Counter(), parsed(page)
    for opening, heading in pairwise(tokens):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            anchor = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            found.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
            seen[anchor] += 1
    return found


def links(page):
    """Yield the file and the anchor of each relative link and picture."""
    for token in parsed(page):
        for child in token.children or ():
            address = child.attrGet("href") or child.attrGet("src")
            if address and not (url := urlsplit(address)).scheme:
                file = page.parent / unquote(url.path) if url.path else page
                yield file.resolve(), unquote(url.fragment)


def resolves(file, anchor):
    return file.exists() and (not anchor or anchor in anchors(file))


def test_every_link_and_anchor_resolves():
    found = [(page, *link) for page in PAGES for link in links(page)]
    assert found
    assert [
        f"{page.relative_to(ROOT)} links to {file.name}#{anchor}"
        for page, file, anchor in found
        if not resolves(file, anchor)
    ] == []


def test_every_page_that_the_code_names_exists():
    files = [*ROOT.glob("src/**/*.py"), *ROOT.glob("benchmarks/**/*.py"), *ROOT.glob("deploy/*.*")]
    mention = re.compile(r"(?<![\w/])(docs/[\w/-]+\.md)(?:#([\w-]+))?")
    found = [(file, *each) for file in files for each in mention.findall(file.read_text("utf-8"))]
    assert found
    assert [each for each in found if not resolves(ROOT / each[1], each[2])] == []


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    listed = {file for file, _ in links(index)}
    assert set(DOCS.glob("*.md")) - listed == {index}


def test_the_reference_is_up_to_date():
    assert [name for name, field in Settings.model_fields.items() if not field.description] == []
    for page, text in runpy.run_path(str(ROOT / "scripts/reference.py"))["pages"]().items():
        assert page.read_text(encoding="utf-8") == text, "run scripts/reference.py"
