"""RetainDB's settings, where Hermes has them: `.env` over the environment."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from memspool.config.sources import HomeFiles, Model, Source, parse

PREFIX = "RETAINDB_"
CLOUD = "https://api.retaindb.com"
ANONYMOUS = "default"
AGENT = "hermes"


def _bare_key(key: str) -> str:
    scheme, _, rest = key.partition(" ")
    return rest.strip() if scheme.lower() == "bearer" else key


class _Place(Model):
    base_url: Annotated[str, AfterValidator(lambda url: url.rstrip("/"))] = CLOUD
    project: str = ""


class _Variables(_Place):
    api_key: Annotated[str, AfterValidator(_bare_key)] | None = Field(None, repr=False)


class RetainDBSettings(_Variables):
    """The server's address, the key and the project."""

    names_project: bool
    """False if the project is named after the home."""
    unused_project: str
    """An answer to Hermes's set-up that neither Hermes nor Memspool goes by."""


def load_settings(files: HomeFiles) -> RetainDBSettings:
    """Read the settings from `.env` and the environment, and in one case from `config.yaml`.

    Hermes's set-up puts a URL and a project there, and Hermes never reads them. They count only if
    they name a server that it so never reached; otherwise the memories are in the project it used.
    """
    section = files.section("memory", "retaindb")
    answered = parse(_Place, section)
    given = files.provider_settings("retaindb", _Variables.model_fields)
    variables = (*files.variables(PREFIX), given)
    settings = parse(_Variables, *variables)
    if answered.base_url != CLOUD and "base_url" not in settings.model_fields_set:
        settings = parse(_Variables, Source(vars(answered), section.place), *variables)
    project = settings.project or _project_of(files.home)
    return RetainDBSettings(
        **vars(settings) | {"project": project},
        names_project=bool(settings.project),
        unused_project="" if settings.project or answered.project == project else answered.project,
    )


def _project_of(home: Path) -> str:
    """Name the project as Hermes does: after the home's path as spelled, links unresolved."""
    usual = Path("~/.hermes").expanduser()
    spellings = (usual, *sorted(usual.glob("profiles/*")))
    name = next((path for path in spellings if path.resolve() == home), home).name
    return "default" if name in ("", ".hermes") else f"hermes-{name}"
