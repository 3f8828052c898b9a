"""Logging for Memspool's own processes: lines for a terminal, JSON for anything else."""

import json
import logging
import os
import sys
from datetime import UTC, datetime
from pathlib import Path

from memspool.errors import describe
from memspool.text.redact import redact
from memspool.text.safe import printable

_LARGEST_LOG = 5 * 1024 * 1024
_FIELDS = ("profile", "provider", "job", "event")


class JsonLines(logging.Formatter):
    """Formats a record as one line of JSON."""

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC)
        return json.dumps(
            {
                "time": moment.isoformat(timespec="milliseconds"),
                "level": record.levelname.lower(),
                "pid": record.process,
                "logger": record.name,
                "message": _message(record),
                **_fields(record),
            },
            default=str,
        )


class PlainLines(logging.Formatter):
    """Formats a record as text that is safe to show on a terminal."""

    def format(self, record: logging.LogRecord) -> str:
        start = f"{self.formatTime(record)} [{record.process}] {record.levelname}"
        fields = (f"{name}={value}" for name, value in _fields(record).items())
        return printable(" ".join((start, _message(record), *fields)))


def configure(level: int = logging.INFO) -> None:
    """Send this process's logs to standard error."""
    handler = logging.StreamHandler()
    handler.setFormatter(PlainLines() if sys.stderr.isatty() else JsonLines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    # Only ours: at INFO, httpx logs each URL, and Celery each task.
    logging.getLogger("memspool").setLevel(level)


def trim(path: Path) -> None:
    """Cut a large log down to its end, in place, as several processes have it open."""
    if path.exists() and path.stat().st_size > _LARGEST_LOG:
        with path.open("rb") as log:
            log.seek(-_LARGEST_LOG // 5, os.SEEK_END)
            recent = log.read()
        path.write_bytes(recent.partition(b"\n")[2])


def _message(record: logging.LogRecord) -> str:
    """Build the message, with other libraries' secrets redacted and without a traceback."""
    message = record.getMessage()
    if not record.name.startswith("memspool"):
        message = redact(message)
    if record.exc_info and record.exc_info[1]:
        message += f": {describe(record.exc_info[1])}"
    return message


def _fields(record: logging.LogRecord) -> dict[str, object]:
    return {name: value for name in _FIELDS if (value := getattr(record, name, None)) is not None}
