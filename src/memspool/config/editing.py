"""Changes settings files: atomically, keeping their comments, layout, mode and links.

Each `update_` takes changes by key, where None removes the key, and lists the file if it changed.
A key that is present in another letter case is the same key. A file that cannot be parsed is left
as it is, with an error.
"""

import codecs
import io
import json
import os
import re
import stat
import tempfile
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream

from memspool.config.files import read_json, read_text, read_yaml
from memspool.errors import SettingsError

_PRIVATE = 0o600


def update_yaml(path: Path, changes: Mapping[str, object]) -> list[Path]:
    """Set scalars in a YAML file. Keys are dotted paths, such as `memory.provider`."""
    text = edited_yaml(path, changes)
    return _written(path, text) if text != read_text(path) else []


def edited_yaml(path: Path, changes: Mapping[str, object]) -> str:
    """Return the text that `update_yaml` would write."""
    from memspool.config.yaml_editing import with_value  # only an edit needs ruamel.yaml

    read_yaml(path)
    text = read_text(path)
    for key, value in changes.items():
        text = with_value(text, key.split("."), value, str(path))
    return text


def update_json(path: Path, changes: Mapping[str, object]) -> list[Path]:
    """Set values in a JSON file. A mapping among them is merged into the one in the file."""
    read_json(path)
    text = read_text(path).strip() or "{}"
    before, content = json.loads(text) or {}, json.loads(text) or {}
    _merge(content, changes)
    if content == before:
        return []
    return _written(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def update_env(path: Path, changes: Mapping[str, str | None]) -> list[Path]:
    """Set variables in a `.env` file, and make it private, as it holds keys."""
    before = read_text(path)
    left = dict(changes)
    text = ""
    for binding in parse_stream(io.StringIO(before)):
        name, original = (binding.key or "").upper(), binding.original.string
        if name not in changes:
            text += original
            continue
        value = left.pop(name, None)  # a second assignment to it is dropped
        if value is not None and (binding.key, binding.value) == (name, value):
            text += original
        else:
            text += original[: len(original) - len(original.lstrip())] + _assignment(name, value)
    if added := "".join(_assignment(name, value) for name, value in left.items()):
        text += ("\n" if text and not text.endswith("\n") else "") + added
    return _written(path, text, _PRIVATE) if text != before else []


@contextmanager
def restored_on_error(paths: Iterable[Path]) -> Iterator[None]:
    """Put these files back as they were if the block raises."""
    before = {path: path.read_bytes() if path.exists() else None for path in paths}
    try:
        yield
    except BaseException:
        for path, data in before.items():
            if data is None:
                path.unlink(missing_ok=True)
            elif path.read_bytes() != data:
                write_atomically(path, data)
        raise


def write_atomically(path: Path, text: str | bytes, *, mode: int | None = None) -> None:
    """Replace a file, keeping its owner, BOM and line ends. A new one is private by default."""
    path = path.resolve()
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        old = path.stat() if path.exists() else None
        data = text if isinstance(text, bytes) else _like(path.read_bytes() if old else b"", text)
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                os.fchmod(descriptor, mode or (stat.S_IMODE(old.st_mode) if old else _PRIVATE))
                if old:
                    with suppress(PermissionError):  # only root can, and only root needs to
                        os.fchown(descriptor, old.st_uid, old.st_gid)
                os.fsync(descriptor)
            Path(draft).replace(path)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise SettingsError(f"{path} cannot be written: {error.strerror}") from None


def _written(path: Path, text: str, mode: int | None = None) -> list[Path]:
    write_atomically(path, text, mode=mode)
    return [path]


def _like(old: bytes, text: str) -> bytes:
    data = (text.replace("\n", "\r\n") if b"\r\n" in old else text).encode()
    return codecs.BOM_UTF8 + data if old.startswith(codecs.BOM_UTF8) else data


def _merge(content: MutableMapping[str, Any], changes: Mapping[str, object]) -> None:
    for key, value in changes.items():
        name = next((k for k in content if k.strip().lower() == key.lower()), key)
        if value is None:
            content.pop(name, None)
        elif isinstance(value, Mapping):
            if not isinstance(content.get(name), dict):
                content[name] = {}
            _merge(content[name], value)
        else:
            content[name] = value


def _assignment(name: str, value: str | None) -> str:
    if value is None:
        return ""
    if not value.isprintable() or "${" in value:
        raise SettingsError(f"the value of {name} holds a line break, a control character or ${{")
    if not re.fullmatch(r"[\w@%+=:,./-]*", value):
        value = '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
    return f"{name}={value}\n"
