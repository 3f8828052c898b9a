"""Reads and locks a home's files, as people really save them. Errors never quote their content."""

import codecs
import fcntl
import io
import json
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path, PurePath
from typing import Any

import yaml
from dotenv import dotenv_values
from dotenv.parser import parse_stream

from memspool.errors import SettingsError

log = logging.getLogger(__name__)

# UTF-16 without a byte order mark can be valid UTF-8. Unlike a stray NUL, its NULs open the file,
# alternate with other bytes, or stand next but one to a control character.
_NUL_OF_UTF16 = re.compile(rb"\A.?\0|\0[^\0][\0-\x08]|[\x01-\x08][^\0]\0", re.DOTALL)

_already_read: ContextVar[dict[Path, bytes] | None] = ContextVar("already_read", default=None)


def expand_user(path: str | os.PathLike[str], setting: str) -> Path:
    """Expand `~` in a path, or raise an error that names the setting."""
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise SettingsError(f"{setting} starts with ~ and the name of no user") from None


@contextmanager
def reading_once() -> Iterator[None]:
    """Give every read of a file in this block the same content, even if it is being rewritten."""
    token = _already_read.set({})
    try:
        yield
    finally:
        _already_read.reset(token)


def read_bytes(path: Path) -> bytes:
    """Return the file's content, which is empty if there is no such file."""
    try:
        data = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        data = b""
    except OSError as error:
        raise SettingsError(f"{path} cannot be read: {error.strerror}") from None
    earlier = _already_read.get()
    return data if earlier is None else earlier.setdefault(path, data)


def read_text(path: Path) -> str:
    """Return the text of a UTF-8 file, which is empty if there is no such file."""
    return decode_text(read_bytes(path), path)


def is_blank(data: bytes) -> bool:
    """Return whether a file's content is only white space and a byte order mark."""
    return not data.removeprefix(codecs.BOM_UTF8).strip()


def read_yaml(path: Path) -> dict[str, Any]:
    """Return a YAML file's mapping, with its top-level keys in lower case."""
    data = read_bytes(path)
    try:
        content = yaml.safe_load(data)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        decode_text(data, path)  # raises if the encoding is at fault
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        raise SettingsError(f"{path}{where}: not valid YAML") from None
    return as_mapping(content, str(path))


def read_json(path: Path) -> dict[str, Any]:
    """Return a JSON file's object, with its top-level keys in lower case."""
    data = read_bytes(path)
    try:
        content = None if is_blank(data) else json.loads(data)
    except (ValueError, RecursionError) as error:
        text = decode_text(data, path)  # raises if the encoding is at fault
        if not isinstance(error, json.JSONDecodeError):
            raise SettingsError(f"{path}: nested too deep, or a number is too long") from None
        line = min(error.lineno, text.rstrip().count("\n") + 1)
        raise SettingsError(f"{path}, line {line}: not valid JSON ({error.msg})") from None
    return as_mapping(content, str(path))


def read_env(path: Path) -> dict[str, str]:
    """Return a `.env` file's variables. Like Hermes, skip a line that is no assignment."""
    readable = ""
    for binding in parse_stream(io.StringIO(read_text(path))):
        text, line = binding.original
        if binding.error:
            _report_once(path, line + text[: len(text) - len(text.lstrip())].count("\n"))
        else:
            readable += text
    values = dotenv_values(stream=io.StringIO(readable))
    return {name: value for name, value in values.items() if value is not None}


def decode_text(data: bytes, path: PurePath) -> str:
    """Decode UTF-8, or raise an error that names the line."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        before = error.object[: error.start]
    else:
        if not (nul := _NUL_OF_UTF16.search(data)):
            return text.replace("\r\n", "\n").replace("\r", "\n")
        before = data[: nul.start()]
    line = len((before + b".").splitlines())
    raise SettingsError(f"{path}, line {line}: not text in UTF-8; save it as UTF-8")


@cache
def _report_once(path: Path, line: int) -> None:
    log.warning("%s, line %d is not NAME=VALUE, and is ignored", path, line)


def as_mapping(content: object, where: str) -> dict[str, Any]:
    """Return `content` with its keys in lower case, or raise if it is not a mapping."""
    if content is None or content == "":
        return {}
    if not isinstance(content, dict):
        raise SettingsError(f"{where} must hold keys and values, not a {type(content).__name__}")
    return {str(key).strip().lower(): value for key, value in content.items()}


def try_lock(descriptor: int) -> bool:
    """Take an exclusive lock on an open file without waiting. Return whether that worked."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def privately(path: str, flags: int) -> int:
    """Open a file so that a new one is for its owner alone. This is an `opener` for `open`."""
    return os.open(path, flags, 0o600)
