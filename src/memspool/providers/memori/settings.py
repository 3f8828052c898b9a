"""Memori's settings, where its plugin has them: `.env` over the environment over `memori.json`."""

from pydantic import Field

from memspool.config.sources import HomeFiles, Model, Source, parse

FILE = "memori.json"
PREFIX = "MEMORI_"
FILE_KEYS = {
    "api_key": "apiKey",
    "entity_id": "entityId",
    "project_id": "projectId",
    "process_id": "processId",
    "api_url_base": "baseUrl",
    "auto_recall": "autoRecall",
}
LONGEST_ID = 100
USUAL_PROJECT = "hermes"
"""What Hermes calls its workspace. Other callers use it too, to find the same memories."""


class MemoriSettings(Model):
    api_key: str | None = Field(None, repr=False)
    entity_id: str | None = Field(None, max_length=LONGEST_ID)
    project_id: str | None = None
    process_id: str | None = Field(None, max_length=LONGEST_ID)
    api_url_base: str | None = None
    auto_recall: bool = True


class _File(Source):
    def label(self, key: str) -> str:
        return super().label(FILE_KEYS[key])


def load_settings(files: HomeFiles) -> MemoriSettings:
    file = files.json(FILE)
    values = {field: file.values.get(key.lower()) for field, key in FILE_KEYS.items()}
    given = files.provider_settings("memori", MemoriSettings.model_fields)
    return parse(MemoriSettings, _File(values, file.place), *files.variables(PREFIX), given)


def where(field: str) -> str:
    """Say where a setting can be set, for an error message."""
    return f"{PREFIX}{field.upper()} in .env or {FILE_KEYS[field]} in {FILE}"
