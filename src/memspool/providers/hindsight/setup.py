"""Asks the questions of `memspool setup hindsight`, and saves the answers."""

import json
from collections.abc import Callable
from pathlib import Path

from memspool.config.editing import update_env, update_json
from memspool.config.files import read_text
from memspool.config.sources import HomeFiles, Source, parse
from memspool.providers.contract import Answers, Question
from memspool.providers.hindsight.settings import (
    CLOUD_URL,
    LOCAL_URL,
    OPENROUTER_URL,
    HindsightSettings,
    config_files,
    config_in_force,
    sources,
)

_MODEL_PROVIDERS = (
    *("openai", "anthropic", "gemini", "groq", "openrouter", "minimax"),
    *("ollama", "lmstudio", "openai_compatible"),
)
_KEYLESS = ("ollama", "lmstudio", "openai_compatible")
# Each key's variable, and the names in the file that would beat it.
_SECRETS = {
    "api_key": ("HINDSIGHT_API_KEY", ("apikey", "api_key")),
    "llm_api_key": ("HINDSIGHT_LLM_API_KEY", ("llmapikey", "llm_api_key")),
}


def questions(files: HomeFiles) -> list[Question]:
    """List the questions, with the present settings as their defaults."""
    now = _present(files)
    mode = now.get("mode", "cloud").lower()
    mode = "local_embedded" if mode == "local" else mode
    cloud, external = _in_mode("cloud"), _in_mode("local_external")
    embedded = _in_mode("local_embedded")
    provider = _model_provider(now)
    return [
        Question(
            key="mode",
            prompt="Where Hindsight runs",
            default=mode,
            choices=("cloud", "local_external", "local_embedded"),
        ),
        Question(
            key="api_url",
            prompt="The address of Hindsight Cloud",
            default=now.get("api_url", CLOUD_URL) if mode == "cloud" else CLOUD_URL,
            when=cloud,
        ),
        Question(
            key="api_url",
            prompt="The address of your Hindsight server",
            default=now.get("api_url", LOCAL_URL) if mode == "local_external" else LOCAL_URL,
            when=external,
        ),
        Question(
            key="api_key",
            prompt="Its API key (the cloud needs one)",
            default=now.get("apikey") or now.get("api_key"),
            secret=True,
            when=lambda answers: not embedded(answers),
        ),
        Question(
            key="llm_provider",
            prompt="Whose language model draws the facts",
            default=provider,
            choices=tuple(dict.fromkeys((*_MODEL_PROVIDERS, provider))),
            when=embedded,
        ),
        Question(
            key="llm_base_url",
            prompt="That model's address, usually ending in /v1",
            default=now.get("llm_base_url") or now.get("api_llm_base_url"),
            required=True,
            when=lambda answers: answers.get("llm_provider") == "openai_compatible",
        ),
        Question(
            key="llm_model",
            prompt="The model's name",
            default=now.get("llm_model"),
            when=lambda answers: answers.get("llm_provider") == provider,
        ),
        Question(
            key="llm_model",
            prompt="The model's name",
            when=lambda answers: embedded(answers) and answers.get("llm_provider") != provider,
        ),
        Question(
            key="llm_api_key",
            prompt=f"The model's API key (optional for {', '.join(_KEYLESS)})",
            default=now.get("llmapikey") or now.get("llm_api_key"),
            secret=True,
            when=embedded,
        ),
        Question(
            key="bank_id",
            prompt="The memory bank: a name, or a template such as hermes-{user}",
            default=now.get("bank_id_template")
            or now.get("bank_id")
            or now.get("bankid", "hermes"),
        ),
        Question(
            key="recall_budget",
            prompt="How hard a recall searches",
            default=(now.get("recall_budget") or now.get("budget", "mid")).lower(),
            choices=("low", "mid", "high"),
        ),
        Question(
            key="memory_mode",
            prompt="Recall before each turn (context), by tools alone (tools), or both (hybrid)",
            default=now.get("memory_mode", "hybrid").lower(),
            choices=("hybrid", "context", "tools"),
        ),
    ]


def save(files: HomeFiles, answers: Answers) -> list[Path]:
    """Write the answers to the home's file and the keys to `.env`, and return the changed files."""
    own, _ = config_files(files.home)
    now = _present(files)
    changes: dict[str, object] = {k: v for k, v in answers.items() if k not in _SECRETS}
    if "{" in answers.get("bank_id", ""):
        changes["bank_id_template"] = changes.pop("bank_id")
    elif "bank_id" in answers:
        changes["bank_id_template"] = None
    if answers.get("llm_provider") not in (None, _model_provider(now)):
        changes = {"llm_base_url": None, "llm_model": None} | changes
    if answers.get("llm_provider") == "openrouter":  # Hermes runs it as OpenAI at this address
        changes["llm_base_url"] = OPENROUTER_URL
    parse(HindsightSettings, Source(changes, "the answers"))

    variables: dict[str, str | None] = {}
    hidden = _hidden_by(own, files, now)
    for key, (variable, names) in _SECRETS.items():
        in_file = (hidden.pop(k) for k in list(hidden) if k.lower() in names)
        moved = next(filter(None, list(in_file)), None)
        if key in answers or moved:
            variables[variable] = answers.get(key, str(moved))
            changes |= dict.fromkeys(names)
    key_now = variables.get("HINDSIGHT_LLM_API_KEY", now.get("llmapikey") or now.get("llm_api_key"))
    if answers.get("llm_provider") == "openai_compatible" and not (key_now or _daemons_key(files)):
        variables["HINDSIGHT_LLM_API_KEY"] = "none"  # the daemon insists on one
    in_env = update_env(files.home / ".env", variables)
    inherited = update_json(own, hidden)
    return (update_json(own, changes) or inherited) + in_env


def _daemons_key(files: HomeFiles) -> bool:
    return any(source.values.get("llm_api_key") for source in files.variables("HINDSIGHT_API_"))


def _hidden_by(own: Path, files: HomeFiles, now: dict[str, str]) -> dict[str, object]:
    """Return the settings that would stop counting once the home has a file of its own."""
    in_force = config_in_force(files.home)
    if in_force is None:
        return {key: now[key] for key in ("mode", "bank_id", "budget") if key in now}
    return {} if in_force == own else dict(json.loads(read_text(in_force)) or {})


def _present(files: HomeFiles) -> dict[str, str]:
    """Read the settings without checking them, as setup is how a wrong value gets fixed."""
    return {
        key: text
        for source in sources(files)
        for key, value in source.values.items()
        if value is not None and (text := str(value).strip())
    }


def _model_provider(now: dict[str, str]) -> str:
    return now.get("llm_provider", "openai").lower()


def _in_mode(mode: str) -> Callable[[Answers], bool]:
    return lambda answers: answers.get("mode") == mode
