"""Reads what a tool uploads, on the agent's side. A worker gets the bytes, and opens no path."""

import base64
import io
import os
import stat
import zipfile
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any, NoReturn
from urllib.parse import unquote, urlsplit

from memspool.errors import InvalidInput
from memspool.events import Origin, ToolUse
from memspool.ingest.cleaning import size_of
from memspool.ingest.credential_files import CredentialFiles, named_as_credential
from memspool.ingest.runtime import Runtime
from memspool.text.safe import storable

_MOST_ENTRIES = 10_000
_MOST_NAMED = 20
_OVERHEAD = 512  # for the file's name and the fields around it
_UNPACKED_TIMES = 10


def attach(
    runtime: Runtime, origin: Origin, use: ToolUse, source: str
) -> tuple[ToolUse, dict[str, Any]]:
    """Return the call with its file, and a note for the model of what was left out."""
    profile = runtime.profile
    settings = runtime.provider.settings_files(profile) if runtime.provider else ()
    reader = _Reader(
        CredentialFiles(profile.home, settings, runtime.cleaner.secrets),
        limit=max(runtime.cleaner.limit - size_of(use) - _OVERHEAD, 0) * 3 // 4,
    )
    try:
        path = _path(source, origin.cwd)
        if reader.credentials.covers(path):
            _refuse()
        zipped = path.is_dir()
        content = reader.directory(path.resolve()) if zipped else reader.file(path.resolve())
    except (OSError, RuntimeError, ValueError) as error:  # also a loop of links, or a NUL
        reason = getattr(error, "strerror", None) or str(error)
        raise InvalidInput(f"{runtime.cleaner.text(source)} was not uploaded: {reason}") from None
    name = _text(Path(os.path.normpath(path)).name) or "upload"
    encoded = base64.b64encode(content).decode()
    left_out = reader.left_out[:_MOST_NAMED]
    if more := len(reader.left_out) - len(left_out):
        left_out.append(f"and {more} more")
    use = replace(use, file_name=name, file_base64=encoded, zipped=zipped or None)
    return use, {"left_out": left_out} if left_out else {}


def _path(source: str, cwd: str | None) -> Path:
    if source.lower().startswith("file:"):
        url = urlsplit(source)
        if url.netloc.lower() not in ("", "localhost"):
            raise InvalidInput("a file: URL must name a file on this machine")
        source = unquote(url.path, errors="surrogateescape")
    return (Path(cwd or "") / Path(source).expanduser()).absolute()


@dataclass
class _Reader:
    credentials: CredentialFiles
    limit: int
    left_out: list[str] = field(default_factory=list)

    def file(self, path: Path) -> bytes:
        content = self._read(path, self.limit)
        if self._holds_credentials(content):
            _refuse()
        return content

    def directory(self, root: Path) -> bytes:
        """Zip a directory. Links are not followed, so nothing from outside gets in."""
        packed = io.BytesIO()
        room = self.limit * _UNPACKED_TIMES
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
            for path in self._files(root):
                name = _text(path.relative_to(root).as_posix())
                content = self._read(path, room)
                room -= len(content)
                if self._holds_credentials(content):
                    self.left_out.append(f"{name} (credentials)")
                    continue
                archive.writestr(name, content)
                self._check_size(packed.tell(), self.limit)
            if not archive.namelist():
                raise InvalidInput("the directory has no file that may be uploaded")
        self._check_size(packed.tell(), self.limit)
        return packed.getvalue()

    def _files(self, root: Path) -> list[Path]:
        files: list[Path] = []
        waiting, seen = [root], 0
        while waiting:
            for path in sorted(waiting.pop().iterdir()):
                if (seen := seen + 1) > _MOST_ENTRIES:
                    raise InvalidInput(f"it has over {_MOST_ENTRIES:,} files; upload a part of it")
                name, mode = _text(path.relative_to(root).as_posix()), path.lstat().st_mode
                if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
                    self.left_out.append(f"{name} (a link or a special file)")
                elif self.credentials.covers(path):
                    self.left_out.append(f"{name} (credentials)")
                else:
                    (waiting if stat.S_ISDIR(mode) else files).append(path)
        return files

    def _read(self, path: Path, room: int) -> bytes:
        if not stat.S_ISREG(path.lstat().st_mode):
            raise InvalidInput("it is neither a regular file nor a directory")
        # These flags hold even if a link or a pipe has just taken the file's place.
        flags = os.O_NOFOLLOW | os.O_NONBLOCK
        with open(path, "rb", opener=lambda name, usual: os.open(name, usual | flags)) as file:
            self._check_size(os.fstat(file.fileno()).st_size, room)
            content = file.read(room + 1)
        self._check_size(len(content), room)
        return content

    def _holds_credentials(self, content: bytes) -> bool:
        return self.credentials.found_in(content) or any(
            named_as_credential(PurePosixPath(name.replace("\\", "/")))
            for name in _members(content)
        )

    def _check_size(self, size: int, room: int) -> None:
        if size > room:
            raise InvalidInput(
                f"it is over the limit of {self.limit:,} bytes, which max_event_bytes sets"
            )


def _members(content: bytes) -> list[str]:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return archive.namelist()
    except zipfile.BadZipFile:  # any other kind of file
        return []


def _refuse() -> NoReturn:
    raise InvalidInput("it holds credentials, or lies where they are kept")


def _text(name: str) -> str:
    return storable(name)[:1000]
