"""Merges settings from several places into one typed model, remembering where each came from."""

import difflib
import math
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

from memspool.config import files
from memspool.config.keywords import Keywords, outer_home
from memspool.errors import SettingsError


class Model(BaseModel):
    """The base of every group of settings."""

    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, hide_input_in_errors=True
    )


M = TypeVar("M", bound=Model)


@dataclass(frozen=True)
class Source:
    """Values by lower-case key, and how a user would find one of them."""

    values: Mapping[str, Any]
    place: str
    prefix: str = ""

    def label(self, key: str) -> str:
        """Say where a key is set, for an error message."""
        return f"{self.place}: {self.prefix}{key.upper() if self.prefix.isupper() else key}"

    def only(self, *keys: str) -> Self:
        """Return this source with only the given keys."""
        return replace(self, values={key: self.values[key] for key in self.values if key in keys})


@dataclass(frozen=True)
class HomeFiles:
    """A home's `config.yaml` and `.env`, as read at one moment, and the keywords over them."""

    home: Path
    config: Mapping[str, Any]
    env: Mapping[str, str]
    unfinished_lines: tuple[bytes, ...] = ()
    """What follows the last line break of each file."""
    keywords: Keywords = field(default_factory=Keywords)

    @classmethod
    def read(cls, home: Path, keywords: Keywords | None = None) -> "HomeFiles":
        """Read both files. A missing one counts as empty."""
        config, env = outer_home(home) / "config.yaml", outer_home(home) / ".env"
        keywords = keywords or Keywords.of(home)
        with files.reading_once():
            ends = tuple(files.read_bytes(path).rpartition(b"\n")[2] for path in (config, env))
            return cls(home, files.read_yaml(config), files.read_env(env), ends, keywords)

    @property
    def outer(self) -> Path:
        """The folder that has the settings files. It is `home`, unless keywords have made that."""
        return outer_home(self.home)

    def provider_settings(self, provider: str, known: Collection[str]) -> Source:
        """Return what keywords give to this provider, or raise for a key that is not `known`."""
        is_meant = self.keywords.settings.get("provider") == provider
        source = Source(self.keywords.provider_settings if is_meant else {}, "provider_settings")
        refuse_unknown_keys(known, source)
        return source

    def ends_in(self, value: str) -> bool:
        """Return whether a file stops right after this value, which may then be half-written."""
        end = (value or "=").encode(errors="backslashreplace")
        return any(line.rstrip().endswith(end) for line in self.unfinished_lines)

    def section(self, *keys: str) -> Source:
        """Return a section of `config.yaml`, with `${NAME}` filled in as Hermes does."""
        path = self.outer / "config.yaml"
        values = self.config
        for depth, key in enumerate(keys, 1):
            values = files.as_mapping(values.get(key), f"{path}: {'.'.join(keys[:depth])}")
        filled = {key: self._fill(value) for key, value in values.items()}
        return Source(filled, str(path), ".".join(keys) + ".")

    def dotenv(self, prefix: str) -> Source:
        """Return the variables of `.env` that have this prefix."""
        return Source(_with_prefix(self.env, prefix), str(self.outer / ".env"), prefix)

    def variables(self, prefix: str) -> tuple[Source, Source]:
        """Return the environment's variables and then those of `.env`, which win inside Hermes."""
        return environment(prefix), self.dotenv(prefix)

    @property
    def hermes_provider(self) -> str:
        """The provider that Hermes itself is set to use, in lower case."""
        return str(self.section("memory").values.get("provider") or "").strip().lower()

    def json(self, name: str) -> Source:
        """Read a JSON file in the home."""
        return Source(files.read_json(self.outer / name), str(self.outer / name))

    def _fill(self, value: object) -> object:
        if not isinstance(value, str) or "${" not in value:
            return value
        names = {**os.environ, **self.env, "HERMES_HOME": str(self.home)}
        return re.sub(r"\$\{(\w+)\}", lambda match: names.get(match[1], match[0]), value)


def environment(prefix: str) -> Source:
    """Return this process's variables that have this prefix."""
    return Source(_with_prefix(os.environ, prefix), "the environment", prefix)


def clamped(least: float, most: float = math.inf, kind: type | None = None) -> AfterValidator:
    """Make a validator that moves a number to the nearest one in its range, as Hermes does."""
    return AfterValidator(lambda value: (kind or type(value))(min(max(value, least), most)))


def parse(model: type[M], *sources: Source) -> M:
    """Build `model` from `sources`. A later source wins; null and empty values count as unset."""
    values: dict[str, Any] = {}
    labels: dict[str, str] = {}
    for source in sources:
        for key, raw in source.values.items():
            value = raw.strip() if isinstance(raw, str) else raw
            if key in model.model_fields and value not in (None, ""):
                values[key], labels[key] = value, source.label(key)
                if isinstance(value, bool) and model.model_fields[key].annotation in (int, float):
                    values[key] = str(value)  # pydantic would take `true` for 1
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problems = (
            f"{labels[str(problem['loc'][0])]} {_complaint(problem['msg'])}"
            for problem in error.errors()
        )
        raise SettingsError("; ".join(problems)) from None


def refuse_unknown_keys(known: Collection[str], source: Source) -> None:
    """Raise if `source` has a key that is not `known`, and suggest the closest one."""
    for key in source.values:
        if key not in known:
            close = difflib.get_close_matches(key, known, n=1)
            hint = f"; did you mean {close[0]}?" if close else ""
            raise SettingsError(f"{source.label(key)} is not a setting{hint}")


def _with_prefix(variables: Mapping[str, str], prefix: str) -> dict[str, str]:
    return {
        name[len(prefix) :].lower(): value
        for name, value in variables.items()
        if name.upper().startswith(prefix)
    }


def _complaint(message: str) -> str:
    message = message.removeprefix("Value error, ").removeprefix("Input ")
    return message.split(", unable to")[0]
