"""Lists the files of a folder or a zip, and chooses those that may hold history."""

import os
import re
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePath
from typing import BinaryIO, NamedTuple, cast
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from memspool.errors import InvalidInput
from memspool.history.importing.formats import markdown

ZIP_STARTS = (b"PK\x03\x04", b"PK\x05\x06")
ZIP_LIMIT = 2 * 2**30
"""The most bytes to which the files that are read from one zip may unpack."""

_MOST_GROWTH, _ANY_GROWTH_BELOW = 500, 100 * 2**20  # real history grows about tenfold
_MEMORY_FILES = ("memory.md", "user.md")
_CONVERSATIONS = re.compile(r"conversations(-\d+)?\.json")
_OF_AN_ACCOUNT = {"chat.html", "export_manifest.json", "user.json", "users.json"}
_NOT_THE_USERS = ("node_modules", "__pycache__")
_UNPACK = "unpack it, and import the folder"


class File(NamedTuple):
    """A file in a folder or a zip."""

    path: PurePath
    open: Callable[[], BinaryIO]
    modified: float | None = None
    size: int = 0


class Contents(NamedTuple):
    """The files to read, and the names of the others."""

    chosen: list[File]
    skipped: list[str]


def of_folder(folder: Path, on_error: Callable[[OSError], None]) -> Contents:
    """List a folder, and the folders below it. Hidden ones and links to folders are passed over."""
    files: list[File] = []
    for parent, folders, names in os.walk(folder, onerror=on_error):
        folders[:] = [name for name in folders if not _is_hidden(name)]
        paths = (Path(parent, name) for name in names if not _is_hidden(name))
        files += [on_disk(path) for path in paths if path.is_file()]
    return _choose(files, folder)


def on_disk(path: Path) -> File:
    """Describe a file without opening it."""
    return File(path, lambda: path.open("rb"), path.stat().st_mtime)


@contextmanager
def of_zip(file: BinaryIO, name: str) -> Iterator[Contents]:
    """List a zip. Nothing is unpacked to disk, and no file is read past the size that it states."""
    try:
        archive = ZipFile(file)
    except (BadZipFile, ValueError, NotImplementedError):
        raise InvalidInput("this zip is damaged or cut short; download it again") from None
    with archive:
        files = []
        for member in archive.infolist():
            parts = [part for part in re.split(r"[/\\]", member.filename) if part not in ("", ".")]
            is_hidden = parts[:1] == ["__MACOSX"] or any(map(_is_hidden, parts[1:] or parts))
            if parts and not member.is_dir() and not is_hidden:  # the top folder may be `.codex`
                opener = partial(_open_member, archive, member)
                modified = time.mktime((*member.date_time, 0, 0, -1))
                files.append(File(PurePath(name, *parts), opener, modified, member.file_size))
        contents = _choose(files, PurePath(name))
        limit = min(ZIP_LIMIT, max(_MOST_GROWTH * file.seek(0, os.SEEK_END), _ANY_GROWTH_BELOW))
        if (size := sum(each.size for each in contents.chosen)) > limit:
            raise InvalidInput(
                f"its history would unpack to {size:,} bytes, and the limit for this zip is "
                f"{limit:,}; if you trust it, {_UNPACK}"
            )
        yield contents


@contextmanager
def reading() -> Iterator[None]:
    """Turn a failure to read a file, on disk or in a zip, into `InvalidInput`."""
    try:
        yield
    except OSError as error:
        raise InvalidInput(f"it cannot be read ({error.strerror or error})") from None
    except (BadZipFile, zlib.error, EOFError):
        raise InvalidInput("the zip is damaged here; download it again") from None


def _choose(files: list[File], root: PurePath) -> Contents:
    """Choose JSON files and Markdown memory, but not those that lie among an export or a workspace.

    An account's export also has the files that were uploaded to it, and an agent's workspace has
    the projects that it works on. Either might pass for history.
    """
    names: dict[PurePath, set[str]] = {}
    for each in files:
        names.setdefault(each.path.parent, set()).add(each.path.name.lower())
    exports = {
        folder
        for folder, held in names.items()
        if held & _OF_AN_ACCOUNT and any(map(_CONVERSATIONS.fullmatch, held))
    }
    workspaces = {folder for folder, held in names.items() if held.intersection(_MEMORY_FILES)}

    def is_history(path: PurePath) -> bool:
        name = path.name.lower()
        if exports.intersection(path.parents):
            return bool(_CONVERSATIONS.fullmatch(name))
        if name.endswith((".md", ".markdown")) and markdown.is_note(path):
            below = (root.name, *path.relative_to(root).parts)
            return path.parent == root or "memory" in map(str.lower, below)
        if workspaces.intersection(path.parents[1:]):
            return False
        return name in _MEMORY_FILES or name.endswith((".json", ".jsonl", ".ndjson"))

    contents = Contents([], [])
    for each in sorted(files, key=lambda each: each.path):
        if is_history(each.path):
            contents.chosen.append(each)
        else:
            contents.skipped.append(str(each.path))
    return contents


def _open_member(archive: ZipFile, member: ZipInfo) -> BinaryIO:
    if member.flag_bits & 1:
        raise InvalidInput(f"the zip has a password; {_UNPACK}")
    if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # Python sets others no bound
        raise InvalidInput(f"the zip is compressed in an unusual way; {_UNPACK}")
    try:
        return cast(BinaryIO, archive.open(member))
    except (ValueError, NotImplementedError) as error:  # its header makes no sense
        raise BadZipFile from error


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _NOT_THE_USERS
