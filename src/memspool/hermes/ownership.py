"""Gives what root has written into another user's home to that user, as in a container."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_OURS = ("memspool", "plugins/memspool")
_BESIDE = ("plugins", "config.yaml", ".env", "*.json", "memory_store*.db*")


def left_by_root(home: Path) -> Iterator[Path]:
    """Yield what Memspool may have written, and is root's although the home is not."""
    if not home.is_dir() or home.stat().st_uid == 0:
        return
    paths = [path for pattern in _BESIDE for path in home.glob(pattern)]
    for folder in (home / name for name in _OURS):
        paths += [folder, *folder.rglob("*")]
    for path in paths:
        try:
            status = path.lstat()
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            continue  # a running stack has just removed it, or its folder is root's too
        # Through a link of either kind, the home's owner could be given any file of root's.
        is_plain = stat.S_ISDIR(status.st_mode) or status.st_nlink == 1
        if status.st_uid == 0 and is_plain and path.resolve() == path:
            yield path


def hand_over(home: Path) -> None:
    """If this process is root's, give those files to the home's owner."""
    for path in left_by_root(home) if os.geteuid() == 0 else ():
        owner = home.stat()
        with suppress(FileNotFoundError):
            os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)
