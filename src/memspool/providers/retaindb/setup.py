"""`memspool setup retaindb`. It writes what Hermes's own adapter reads."""

from pathlib import Path

from memspool.config.editing import update_env
from memspool.config.sources import HomeFiles
from memspool.providers.contract import Answers, Question
from memspool.providers.retaindb.settings import PREFIX, load_settings


def questions(files: HomeFiles) -> list[Question]:
    """List the questions, with the present settings as their defaults."""
    now = load_settings(files)
    return [
        Question(key="api_key", prompt="API key", default=now.api_key, secret=True, required=True),
        Question(key="base_url", prompt="The API's URL", default=now.base_url),
        Question(key="project", prompt="Project", default=now.project),
    ]


def save(files: HomeFiles, answers: Answers) -> list[Path]:
    """Write the answers to `.env`, less a default project, so that a clone gets its own."""
    changes, now = dict(answers), load_settings(files)
    if not now.names_project and changes.get("project") == now.project:
        del changes["project"]
    variables = {PREFIX + key.upper(): value for key, value in changes.items()}
    return update_env(files.home / ".env", variables)
