"""Reads settings files as people really save them. Errors never quote a file's content."""

import codecs
import io
import json
import logging
import os
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from dotenv import dotenv_values
from dotenv.parser import parse_stream

from memspool.errors import SettingsError

log = logging.getLogger(__name__)


def encoding_of(start: bytes) -> str:
    """The encoding that a file's first bytes announce. Either one drops the byte order mark."""
    return "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"


def expand_user(path: str | os.PathLike[str], setting: str) -> Path:
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise SettingsError(f"{setting} starts with ~ and the name of no user") from None


def read_text(path: Path) -> str:
    """The file's text, or the empty string if there is no such file."""
    try:
        data = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        raise SettingsError(f"{path} cannot be read: {error.strerror}") from None
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.safe_load(read_text(path))
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        raise SettingsError(f"{path}{where}: not valid YAML") from None
    return as_mapping(content, str(path))


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path).rstrip() or "{}")
    except json.JSONDecodeError as error:
        raise SettingsError(f"{path}, line {error.lineno}: not valid JSON ({error.msg})") from None
    return as_mapping(content, str(path))


def read_env(path: Path) -> dict[str, str]:
    """A line that is no assignment is passed over, as Hermes does."""
    readable = ""
    for binding in parse_stream(io.StringIO(read_text(path))):
        text, line = binding.original
        if binding.error:
            _report_once(path, line + text[: len(text) - len(text.lstrip())].count("\n"))
        else:
            readable += text
    values = dotenv_values(stream=io.StringIO(readable))
    return {name: value for name, value in values.items() if value is not None}


@cache
def _report_once(path: Path, line: int) -> None:
    log.warning("%s, line %d is not NAME=VALUE, and is ignored", path, line)


def as_mapping(content: object, where: str) -> dict[str, Any]:
    """`content` with its keys in lower case."""
    if content is None or content == "":
        return {}
    if not isinstance(content, dict):
        raise SettingsError(f"{where} must hold keys and values, not a {type(content).__name__}")
    return {str(key).strip().lower(): value for key, value in content.items()}
