"""`memspool setup memori`. It writes what the vendor's Hermes plugin reads."""

import os
from pathlib import Path

from memspool.config.editing import update_env, update_json
from memspool.config.sources import HomeFiles
from memspool.providers.contract import Answers, Question, yes_or_no
from memspool.providers.memori.settings import FILE, FILE_KEYS, PREFIX, load_settings


def questions(files: HomeFiles) -> list[Question]:
    now = load_settings(files)
    return [
        Question(key="api_key", prompt="API key", default=now.api_key, secret=True, required=True),
        Question(
            key="entity_id",
            prompt="Entity id: a lasting name for you, or for the workspace",
            default=now.entity_id,
            required=True,
        ),
        Question(key="project_id", prompt="Project, if not hermes", default=now.project_id),
        yes_or_no(
            "auto_recall",
            "Recall before each turn, which counts against the quota",
            now.auto_recall,
        ),
    ]


def save(files: HomeFiles, answers: Answers) -> list[Path]:
    now = load_settings(files)
    changes: dict[str, object] = {}
    variables: dict[str, str | None] = {}
    for field, answer in answers.items():
        name = PREFIX + field.upper()
        value = answer == "true" if field == "auto_recall" else answer
        if field == "api_key":
            changes[FILE_KEYS[field]], variables[name] = None, answer
        elif value != getattr(now, field):  # only .env can beat the environment
            changes[FILE_KEYS[field]] = value
            variables[name] = answer if os.environ.get(name) else None
    return update_json(files.home / FILE, changes) + update_env(files.home / ".env", variables)
