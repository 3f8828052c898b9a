"""`memspool setup byterover`. It writes what Hermes's own adapter reads."""

from pathlib import Path

from memspool.config.editing import update_yaml
from memspool.config.sources import HomeFiles
from memspool.providers.byterover.settings import load_settings
from memspool.providers.contract import Answers, Question, yes_or_no


def questions(files: HomeFiles) -> list[Question]:
    """List the one question, with the present setting as its default."""
    prompt = "Curate turns, compressions and memory edits without being asked"
    return [yes_or_no("auto_extract", prompt, load_settings(files).auto_extract)]


def save(files: HomeFiles, answers: Answers) -> list[Path]:
    """Write the answer to config.yaml, and return the changed files."""
    change = {"memory.byterover.auto_extract": answers["auto_extract"] == "true"}
    return update_yaml(files.home / "config.yaml", change)
