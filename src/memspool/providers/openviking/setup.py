"""What `memspool setup openviking` asks, and where the answers go."""

from pathlib import Path

from memspool.config.editing import update_env, update_yaml
from memspool.config.files import expand_user, read_json
from memspool.config.sources import HomeFiles, Source, environment, parse
from memspool.errors import SettingsError
from memspool.providers.contract import Answers, Question
from memspool.providers.openviking.settings import (
    DEFAULT_CLI_FILE,
    DEFAULT_ENDPOINT,
    PREFIX,
    Connection,
    linked_file,
    load_connection,
)

_LINKED = "memory.openviking.use_ovcli_config"
_OVERRIDES = (*Connection.model_fields, "cli_config_file")


def questions(files: HomeFiles) -> list[Question]:
    linked, now = linked_file(files), load_connection(files)
    return [
        Question(
            key="source",
            prompt="Keep the connection in this home's .env, or use OpenViking's ovcli.conf",
            default="ovcli" if linked else "env",
            choices=("env", "ovcli"),
        ),
        Question(
            key="ovcli_config_path",
            prompt="Path of ovcli.conf",
            default=str(linked or DEFAULT_CLI_FILE),
            required=True,
            when=_links,
        ),
        _own("endpoint", "The server's URL", now.endpoint or DEFAULT_ENDPOINT),
        _own("api_key", "API key, if the server asks for one", now.api_key),
        _own("account", "Account", now.account),
        _own("user", "User", now.user),
        _own("agent", "The agent's peer id", now.agent),
    ]


def save(files: HomeFiles, answers: Answers) -> list[Path]:
    variables: dict[str, str | None]
    settings: dict[str, object]
    if _links(answers):
        path = _cli_file(files, answers.get("ovcli_config_path", DEFAULT_CLI_FILE))
        variables = dict.fromkeys(_OVERRIDES)
        settings = {_LINKED: True, "memory.openviking.ovcli_config_path": str(path)}
    else:
        # What was not answered stays as it is, also if it came from the link that now goes.
        present = Source(load_connection(files).model_dump(exclude_unset=True), "the settings")
        chosen = parse(Connection, present, Source(answers, "the answers"))
        variables = chosen.model_dump(exclude_unset=True)
        if answers.get("api_key") == "":
            variables["api_key"] = None
        settings = {_LINKED: False} if linked_file(files) else {}
    named = {PREFIX + key.upper(): value for key, value in variables.items()}
    in_env = update_env(files.home / ".env", named)
    return in_env + update_yaml(files.home / "config.yaml", settings)


def _own(key: str, prompt: str, default: str | None) -> Question:
    return Question(
        key=key,
        prompt=prompt,
        default=default,
        secret=key == "api_key",
        required=key == "endpoint",
        when=lambda answers: not _links(answers),
    )


def _links(answers: Answers) -> bool:
    return answers.get("source") == "ovcli"


def _cli_file(files: HomeFiles, answer: str) -> Path:
    path = expand_user(answer, "ovcli_config_path").absolute()
    if not read_json(path):
        raise SettingsError(f"{path} is missing or empty; name another file, or set source=env")
    own = files.dotenv(PREFIX).values
    for key, value in environment(PREFIX).values.items():
        if key in _OVERRIDES and own.get(key) != value:
            raise SettingsError(f"{PREFIX}{key.upper()} would override {path}; unset it first")
    return path
