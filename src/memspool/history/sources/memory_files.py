"""Reads MEMORY.md and USER.md."""

import re
from pathlib import Path

from memspool.client.runtime import Runtime
from memspool.config.files import read_text
from memspool.events import Target

TARGETS: tuple[Target, ...] = ("memory", "user")

_BETWEEN_ENTRIES = re.compile(r"^[ \t]*§[ \t]*$", re.MULTILINE)


def path_of(runtime: Runtime, target: Target) -> Path:
    return runtime.profile.home / "memories" / f"{target.upper()}.md"


def entries_in(runtime: Runtime, target: Target, path: Path | None = None) -> list[str]:
    """As the journal would store them. The file is the home's own, unless `path` is given."""
    parts = _BETWEEN_ENTRIES.split(read_text(path or path_of(runtime, target)))
    texts = (runtime.cleaner.text(part).strip() for part in parts)
    return [text for text in dict.fromkeys(texts) if text]
