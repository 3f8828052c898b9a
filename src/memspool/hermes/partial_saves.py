"""Tells a memory file that is still being saved from one whose entries were removed."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

_SAVE_SECONDS = 10

_inodes: dict[Path, int] = {}
"""The inode that each file had when this process last found it whole."""


def note_whole(path: Path) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        _inodes[path] = path.stat().st_ino


def may_be_partial(path: Path, before: Sequence[str], now: Sequence[str]) -> bool:
    """Whether a file that was just read has lost its end, and was written only a moment ago.

    Neither of Hermes's own ways counts: a reset deletes the file, and the memory tool moves a whole
    new file into place.
    """
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    if not before or before[-1] in now:
        _inodes[path] = status.st_ino
        return False
    was_replaced = _inodes.get(path, status.st_ino) != status.st_ino
    is_recent = abs(time.time() - status.st_mtime) < _SAVE_SECONDS
    if not is_recent or (was_replaced and list(now) == list(before[:-1])):
        return False
    return len(now) < len(before) or before[-1].startswith(now[-1].rstrip("\0"))
