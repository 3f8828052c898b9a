"""What a check reports."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "skipped", "warning", "problem"]
    message: str
    cure: str | None = None


def ok(message: str) -> Finding:
    return Finding("ok", message)


def skipped(reason: str) -> Finding:
    return Finding("skipped", f"Not checked, as {reason}.")


def warning(message: str, cure: str) -> Finding:
    """For what may be meant."""
    return Finding("warning", message, cure)


def problem(message: str, cure: str) -> Finding:
    return Finding("problem", message, cure)


def command(*words: str | Path) -> str:
    """Ready to paste into a shell."""
    return f"`{shlex.join(map(str, words))}`"
