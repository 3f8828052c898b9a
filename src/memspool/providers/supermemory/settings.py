"""Supermemory's settings, where Hermes has them: `supermemory.json` and three variables."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from memspool.config.sources import HomeFiles, Model, clamped, parse
from memspool.errors import SettingsError
from memspool.providers.tools import AnyCase

FILE = "supermemory.json"
PREFIX = "SUPERMEMORY_"
CLOUD_URL = "https://api.supermemory.ai"

# Supermemory states no limit, and cuts a document into chunks itself.
PART_CHARS = 100_000

_USUAL_TAG = "hermes"
_LONGEST_TAG = 100
_LONGEST_CONTEXT = 1500
_CONTEXT = (
    "These documents are a person's exchanges with their AI agent, and notes that the agent chose "
    "to keep. Learn what will still be true in a later session: who the person is, what they "
    "prefer, what they work on, and what was decided. Pass over small talk and the steps of a task."
)


def as_tag(text: str) -> str:
    """Return the container's name that Hermes makes of a text."""
    return "_".join(re.findall(r"[A-Za-z0-9]+", text)) or _USUAL_TAG


def _tags(value: object) -> list[str]:
    if isinstance(value, dict | bool):
        raise ValueError("should be a list, or names with commas between them")
    names = value if isinstance(value, list) else str(value).split(",")
    tags = [as_tag(str(name)) for name in names if name and str(name).strip()]
    if any(len(tag) > _LONGEST_TAG for tag in tags):
        raise ValueError(f"should have names of at most {_LONGEST_TAG} characters")
    return list(dict.fromkeys(tags))


def _context(text: str) -> str:
    """Cut a text to the service's limit, which it counts in UTF-16 units."""
    units = text.encode("utf-16-le", "ignore")[: 2 * _LONGEST_CONTEXT]
    return units.decode("utf-16-le", "ignore")


class SupermemorySettings(Model):
    api_key: str | None = Field(None, repr=False)
    base_url: str = CLOUD_URL
    container_tag: str = _USUAL_TAG
    auto_recall: bool = True
    auto_capture: bool = True
    max_recall_results: Annotated[int, clamped(1, 20)] = 10
    profile_frequency: Annotated[int, clamped(1, 500)] = 50
    search_mode: Annotated[Literal["hybrid", "memories", "documents", "chunks"], AnyCase] = "hybrid"
    api_timeout: Annotated[float, clamped(0.5, 15)] = 5
    entity_context: Annotated[str, AfterValidator(_context)] = _CONTEXT
    enable_custom_container_tags: bool = False
    custom_containers: Annotated[list[str], BeforeValidator(_tags)] = Field(default_factory=list)
    custom_container_instructions: str = ""

    def container(self, identity: str) -> str:
        tag = as_tag(self.container_tag.replace("{identity}", identity))
        if len(tag) > _LONGEST_TAG:
            raise SettingsError(
                f"container_tag in {FILE}, or {PREFIX}CONTAINER_TAG, gives a name of more than "
                f"{_LONGEST_TAG} characters"
            )
        return tag


def load_settings(files: HomeFiles) -> SupermemorySettings:
    """Read the settings. The file has the last word on the URL, variables on the container."""
    file = files.json(FILE)
    variables = files.variables(PREFIX)
    return parse(
        SupermemorySettings,
        *(source.only("api_key", "base_url") for source in variables),
        file.only(*SupermemorySettings.model_fields.keys() - {"api_key"}),
        *(source.only("container_tag") for source in variables),
        files.provider_settings("supermemory", SupermemorySettings.model_fields),
    )
