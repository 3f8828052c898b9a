"""Works out which embedding model a profile's settings choose, without loading anything."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from memspool.config.files import expand_user
from memspool.config.installation import extra_command
from memspool.config.profile import Profile
from memspool.config.settings import EMBEDDING_KEY
from memspool.errors import MemspoolError
from memspool.providers.network import Network

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"


class ModelError(MemspoolError):
    """The embedding model cannot be loaded, or does not answer."""


@dataclass(frozen=True)
class Choice:
    """A model, and how to reach it. Profiles whose choices are equal share one loaded model."""

    name: str
    folder: Path | None = None
    url: str | None = None
    access: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    """For an endpoint, its key and the home's proxies."""
    download_variables: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)


@cache
def how_to_install() -> str:
    """Say how to get the packages that a local model needs."""
    return f"run `{extra_command('semantic')}`, and then `memspool down`"


def why_no_model(profile: Profile) -> str | None:
    """Say why a profile has no model to load, or return None if it has one."""
    name, url = profile.settings.embedding_model, profile.settings.embedding_url
    if name and name.lower() == "none":
        return "embedding_model is none"
    if not profile.settings.recall_chars:
        return "recall_chars is 0"
    if not (name or url or _has_fastembed()):
        return f"the extra `semantic` is not installed; {how_to_install()}"
    return None


def choose(profile: Profile) -> Choice:
    """Return the choice of a profile that has a model."""
    name, url = profile.settings.embedding_model, profile.settings.embedding_url
    network, dotenv = Network.of(profile.files).variables, profile.files.env
    if url:
        key = (dotenv.get(EMBEDDING_KEY) or os.environ.get(EMBEDDING_KEY, "")).strip()
        return Choice(name or "", url=url, access=(*network.items(), (EMBEDDING_KEY, key)))
    if name:
        folder = profile.home / expand_user(name, "embedding_model")
        if name.startswith(("/", "~", ".")) or os.path.isdir(folder):  # noqa: PTH112 - never raises
            return Choice(folder.name, folder=folder)
    of_hub = {variable: value for variable, value in dotenv.items() if variable.startswith("HF_")}
    return Choice(name or DEFAULT_MODEL, download_variables={**network, **of_hub})


def models_folder() -> Path:
    """Return the folder in which downloaded models are kept, for all profiles."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "memspool" / "models"


@cache
def _has_fastembed() -> bool:
    return find_spec("fastembed") is not None
