"""Logging for Memspool's own processes."""

import logging
import os
from pathlib import Path

_LARGEST_LOG = 5 * 1024 * 1024


def configure() -> None:
    logging.basicConfig(
        level=logging.WARNING,
        format="%(asctime)s [%(process)d] %(levelname)s %(message)s",
        force=True,
    )
    # Only ours: at INFO, httpx logs each URL, and Celery each task.
    logging.getLogger("memspool").setLevel(logging.INFO)


def trim(path: Path) -> None:
    """Keep a log bounded. It is emptied in place, as several processes have it open."""
    if path.exists() and path.stat().st_size > _LARGEST_LOG:
        with path.open("rb") as log:
            log.seek(-_LARGEST_LOG // 5, os.SEEK_END)
            recent = log.read()
        path.write_bytes(recent.partition(b"\n")[2])
