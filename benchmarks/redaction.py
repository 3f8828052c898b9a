"""The share of ordinary lines that redaction changes.

    python benchmarks/redaction.py [--conversations FILE.json] [--code FOLDER ...] [--show]

It always reads the standard library of the Python that runs it. `docs/benchmarks.md` gives the
method and the figures.
"""

import argparse
import json
import sysconfig
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from pathlib import Path

from memspool.text.redact import redact


def sources(folder: Path, suffixes: list[str]) -> Iterator[str]:
    """The text of each source file, leaving out packages that are installed below the folder."""
    for path in sorted(folder.rglob("*")):
        installed = "site-packages" in path.relative_to(folder).parts
        if path.suffix in suffixes and path.is_file() and not installed:
            # A few of the standard library's tests are in other encodings on purpose.
            yield path.read_text(encoding="utf-8", errors="replace")


def messages(path: Path) -> Iterator[str]:
    """Each message of a list of `{sessions: [{turns: [{user, assistant}]}]}`."""
    for conversation in json.loads(path.read_bytes()):
        for session in conversation["sessions"]:
            for turn in session["turns"]:
                yield from (turn["user"], turn["assistant"])


def changed_lines(text: str) -> list[str]:
    """The text is redacted whole, since a name on one line may introduce a value on the next."""
    before, after = text.split("\n"), redact(text).split("\n")
    if len(before) == len(after):
        return [old for old, new in zip(before, after, strict=True) if old != new]
    edits = SequenceMatcher(None, before, after).get_opcodes()
    return [line for kind, start, end, *_ in edits if kind != "equal" for line in before[start:end]]


def report(name: str, texts: Iterable[str], *, show: bool) -> None:
    total = changed = 0
    for text in texts:
        total += sum(bool(line.strip()) for line in text.split("\n"))
        for line in filter(str.strip, changed_lines(text)):
            changed += 1
            if show:
                print(f"    {line.strip()[:200]!r}")
    if not total:
        raise SystemExit(f"{name} has no lines to measure")
    share = f", 1 in {total // changed:,}" if changed else ""
    print(f"{name}: {changed:,} of {total:,} lines changed{share}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--conversations", type=Path, help="a JSON file of conversations")
    parser.add_argument("--code", type=Path, nargs="+", default=[], help="other source folders")
    parser.add_argument("--suffixes", nargs="+", default=[".py"], help="of the files in --code")
    parser.add_argument("--show", action="store_true", help="print each line that is changed")
    options = parser.parse_args()
    library = Path(sysconfig.get_path("stdlib"))
    report("The standard library", sources(library, [".py"]), show=options.show)
    for folder in options.code:
        report(str(folder), sources(folder, options.suffixes), show=options.show)
    if options.conversations:
        report(options.conversations.name, messages(options.conversations), show=options.show)


if __name__ == "__main__":
    main()
