"""`memspool setup supermemory`. It writes what Hermes's own adapter reads."""

import os
from pathlib import Path

from memspool.config.editing import update_env, update_json
from memspool.config.sources import HomeFiles
from memspool.providers.contract import Answers, Question, yes_or_no
from memspool.providers.supermemory.settings import FILE, PREFIX, load_settings

_SWITCHES = {
    "auto_capture": "Send each turn, and each change to MEMORY.md and USER.md",
    "auto_recall": "Recall before each turn",
}
_TAG = f"{PREFIX}CONTAINER_TAG"


def questions(files: HomeFiles) -> list[Question]:
    now = load_settings(files)
    return [
        Question(key="api_key", prompt="API key", default=now.api_key, secret=True, required=True),
        Question(
            key="base_url", prompt="The service's URL, or your server's", default=now.base_url
        ),
        Question(
            key="container_tag",
            prompt="Container ({identity} stands for the profile's name)",
            default=now.container_tag,
        ),
        *(yes_or_no(key, prompt, getattr(now, key)) for key, prompt in _SWITCHES.items()),
    ]


def save(files: HomeFiles, answers: Answers) -> list[Path]:
    """Write the answers that change something, so that other variables stay in effect."""
    now = load_settings(files)
    given: dict[str, object] = {
        k: answers[k] for k in ("base_url", "container_tag") if k in answers
    }
    given |= {key: answers[key] == "true" for key in _SWITCHES if key in answers}
    changes = {key: value for key, value in given.items() if value != getattr(now, key)}
    variables: dict[str, str | None] = {}
    if "api_key" in answers:
        variables[f"{PREFIX}API_KEY"] = answers["api_key"]
    if "container_tag" in changes:  # only .env can beat the environment
        variables[_TAG] = answers["container_tag"] if os.environ.get(_TAG) else None
    return update_json(files.home / FILE, changes) + update_env(files.home / ".env", variables)
