"""`memspool setup holographic`. It writes what Hermes's own adapter reads."""

from pathlib import Path

from memspool.config.editing import update_yaml
from memspool.config.sources import HomeFiles
from memspool.providers.contract import Answers, Question, yes_or_no
from memspool.providers.holographic.settings import load_settings


def questions(files: HomeFiles) -> list[Question]:
    """List the questions, with the present settings as their defaults."""
    now = load_settings(files)
    return [
        Question(key="db_path", prompt="The store's file", default=now.db_path),
        yes_or_no("auto_extract", "Draw facts from each session when it ends", now.auto_extract),
    ]


def save(files: HomeFiles, answers: Answers) -> list[Path]:
    """Write the answers that differ from the present settings, and return the changed files."""
    now = load_settings(files)
    wanted = {"db_path": answers["db_path"], "auto_extract": answers["auto_extract"] == "true"}
    changes = {
        f"plugins.hermes-memory-store.{key}": value
        for key, value in wanted.items()
        if value != getattr(now, key)
    }
    return update_yaml(files.home / "config.yaml", changes)
