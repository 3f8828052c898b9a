"""Asks the questions of `memspool setup mem0`, and writes what Hermes's own adapter reads."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from memspool.config.editing import update_env, update_json
from memspool.config.sources import HomeFiles
from memspool.errors import SettingsError
from memspool.providers.contract import Answers, Question, yes_or_no
from memspool.providers.mem0.settings import (
    FILE,
    URL_KEYS,
    Block,
    load_library_settings,
    load_settings,
    setting_value,
)

_MODELS = {
    "llm": {"openai": "gpt-5-mini", "ollama": "llama3.1:8b"},
    "embedder": {"openai": "text-embedding-3-small", "ollama": "nomic-embed-text"},
}
_STORES = ("qdrant", "pgvector")
_POSTGRES = {"host": "localhost", "port": "5432", "dbname": "postgres", "user": "postgres"}
_NONE = Block("", {})


def questions(files: HomeFiles) -> list[Question]:
    """List the questions, with the present settings as their defaults."""
    now, blocks = load_settings(files), load_library_settings(files).blocks
    return [
        Question(
            key="mode",
            prompt="Mem0's hosted platform, your own server, or its library (oss)",
            default=now.backend,
            choices=("platform", "server", "oss"),
        ),
        Question(
            key="host",
            prompt="The server's URL",
            default=now.host,
            required=True,
            when=_if(mode="server"),
        ),
        Question(
            key="api_key",
            prompt="API key",
            default=now.api_key,
            secret=True,
            when=lambda answers: answers.get("mode") != "oss",
        ),
        replace(
            yes_or_no("rerank", "Rerank the results of mem0_search", now.rerank),
            when=_if(mode="platform"),
        ),
        *_model_questions("llm", "language model", blocks.get("llm", _NONE)),
        *_model_questions("embedder", "embedder", blocks.get("embedder", _NONE)),
        Question(
            key="embedding_dims",
            prompt="The embedder's dimensions, if not the usual ones of its name",
            when=_if(mode="oss"),
        ),
        Question(
            key="openai_api_key",
            prompt="OPENAI_API_KEY, which Hermes may use too (leave empty if none is needed)",
            default=_openai_key(files),
            secret=True,
            when=lambda answers: "openai" in (answers.get("llm"), answers.get("embedder")),
        ),
        *_store_questions(blocks.get("vector_store", _NONE), files.home),
        Question(
            key="user_id",
            prompt="One user id for everyone (hermes-user gives each gateway user their own)",
            default=now.user_id,
        ),
        Question(key="agent_id", prompt="Agent id", default=now.agent_id),
    ]


def save(files: HomeFiles, answers: Answers) -> list[Path]:
    """Write the answers to `mem0.json` and the keys to `.env`, and return the changed files."""
    mode = answers.get("mode") or load_settings(files).backend
    changes: dict[str, object] = {k: answers[k] for k in ("user_id", "agent_id") if k in answers}
    changes["mode"] = "oss" if mode == "oss" else "platform"  # to Hermes, a host means a server
    variables: dict[str, str | None] = {}
    if mode == "platform":
        if os.environ.get("MEM0_HOST", "").strip() not in ("", files.env.get("MEM0_HOST")):
            raise SettingsError("MEM0_HOST in the environment selects a server; unset it first")
        changes["host"] = variables["MEM0_HOST"] = None
    if "host" in answers:
        changes["host"] = answers["host"]
    if "rerank" in answers:
        changes["rerank"] = answers["rerank"].lower() == "true"
    if "api_key" in answers:
        changes["api_key"], variables["MEM0_API_KEY"] = None, answers["api_key"]
    if "openai_api_key" in answers:
        variables["OPENAI_API_KEY"] = answers["openai_api_key"]
    if mode == "oss":
        changes["oss"] = _oss(files, answers)
    in_env = update_env(files.home / ".env", variables)
    changed = update_json(files.home / FILE, changes) + in_env
    if answers.get("pg_password"):  # Hermes reads it from nowhere else
        (files.home / FILE).chmod(0o600)
    return changed


def _openai_key(files: HomeFiles) -> str | None:
    return files.env.get("OPENAI_API_KEY") or os.environ.get("OPENAI_API_KEY")


def _if(**expected: str) -> Callable[[Answers], bool]:
    return lambda answers: all(answers.get(key) == value for key, value in expected.items())


def _choice(section: str, prompt: str, offered: tuple[str, ...], now: Block) -> Question:
    """Ask who serves a section. A provider that was set by hand stays a choice."""
    present = now.provider or offered[0]
    choices = tuple(dict.fromkeys((*offered, present)))
    return Question(
        key=section, prompt=prompt, default=present, choices=choices, when=_if(mode="oss")
    )


def _model_questions(section: str, what: str, now: Block) -> list[Question]:
    asked = [_choice(section, f"Who serves the {what}", tuple(_MODELS[section]), now)]
    for provider, usual in _MODELS[section].items():
        config = now.config if now.provider == provider else {}
        ask = partial(Question, when=_if(**{section: provider}))
        key, url = f"{provider}_{section}", config.get(URL_KEYS[provider])
        asked += [
            ask(key=key, prompt=f"The {what}", default=str(config.get("model", usual))),
            ask(key=f"{key}_url", prompt="Its URL, if not the usual one", default=url),
        ]
    return asked


def _store_questions(now: Block, home: Path) -> list[Question]:
    qdrant, postgres = (now.config if now.provider == name else {} for name in _STORES)
    by_host = "host" in qdrant  # set by hand, and kept unless a place is given
    place = qdrant.get("url") or (
        None if by_host else qdrant.get("path", str(home / "mem0_qdrant"))
    )
    ask = partial(Question, when=_if(vector_store="pgvector"))
    return [
        _choice("vector_store", "Vector store", _STORES, now),
        Question(
            key="qdrant",
            prompt="A directory for Qdrant, or the URL of a Qdrant server",
            default=place,
            when=_if(vector_store="qdrant"),
        ),
        *(
            ask(key=f"pg_{key}", prompt=f"PostgreSQL {key}", default=str(postgres.get(key, usual)))
            for key, usual in _POSTGRES.items()
        ),
        ask(
            key="pg_password",
            prompt="PostgreSQL password",
            default=postgres.get("password"),
            secret=True,
        ),
    ]


def _oss(files: HomeFiles, answers: Answers) -> dict[str, Any]:
    blocks, oss = load_library_settings(files).blocks, {}
    for section in ("llm", "embedder", "vector_store"):
        now = blocks.get(section, _NONE)
        provider = answers.get(section, now.provider)
        if section == "vector_store":
            config = _store_config(provider, answers)
        else:
            config = _model_config(section, provider, now, answers)
            keys = answers.get("openai_api_key"), now.config.get("api_key"), _openai_key(files)
            if "openai_base_url" in config and not any(keys):
                config["api_key"] = "none"  # the client wants one, though this server may not
        if provider != now.provider:  # the former provider's settings would be refused
            config = dict.fromkeys((*now.config, "api_base")) | config
        oss[section] = {"provider": provider, "config": config}
    return oss


def _model_config(section: str, provider: str, now: Block, answers: Answers) -> dict[str, Any]:
    config: dict[str, Any] = {}
    if model := answers.get(f"{provider}_{section}"):
        config["model"] = model
        if model != now.config.get("model", model):
            config["embedding_dims"] = None
    if section == "embedder" and (size := answers.get("embedding_dims")):
        config["embedding_dims"] = setting_value("embedding_dims", size, "embedding_dims")
    if url := answers.get(f"{provider}_{section}_url"):
        config |= {URL_KEYS[provider]: url, "api_base": None}
    if provider == "openai" and "openai_api_key" in answers:
        config["api_key"] = None
    return config


def _store_config(provider: str, answers: Answers) -> dict[str, Any]:
    if provider == "pgvector":
        given = (key for key in (*_POSTGRES, "password") if f"pg_{key}" in answers)
        return {key: setting_value(key, answers[f"pg_{key}"], f"pg_{key}") for key in given}
    if provider != "qdrant" or not (place := answers.get("qdrant")):
        return {}
    if place.lower().startswith(("http://", "https://")):
        return dict.fromkeys(("path", "host", "port")) | {"url": place}
    return dict.fromkeys(("url", "host", "port", "api_key", "https")) | {"path": place}
