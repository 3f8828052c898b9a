"""Describes the tools that a model can call: their schemas, and what a call does to memory."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Generic, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from memspool.errors import InvalidInput
from memspool.results import ToolSchema


class Arguments(BaseModel):
    """The base of every tool's parameters. Null and empty values count as not given."""

    model_config = ConfigDict(
        frozen=True, str_strip_whitespace=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_blanks(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {
            name: value
            for name, value in values.items()
            if value is not None and not (isinstance(value, str) and not value.strip())
        }


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _as_list(value: object) -> object:
    if not isinstance(value, str):
        return value
    return json.loads(value) if value.lstrip().startswith("[") else value.split(",")


AnyCase = BeforeValidator(_lower)
Names = Annotated[list[str], BeforeValidator(_as_list)]

A = TypeVar("A", bound=Arguments)


@dataclass(frozen=True)
class Write:
    """What a tool call changes. A write is journaled before it is sent."""

    remembers: str = ""
    """Text that recall should find while the write waits."""
    ref: str | None = None
    """The memory that it changes."""
    retracts: bool = False
    """The memory's present text is being removed or replaced."""
    upload: str | None = None
    """A local path or `file:` URL. The agent reads it; the adapter gets `ToolUse.file_bytes`."""


@dataclass(frozen=True)
class Tool(Generic[A]):
    """One tool: its name, its parameters, and the write that a call makes, if any."""

    name: str
    description: str
    arguments: type[A]
    write: Callable[[A], Write | None] = lambda _: None
    """None for a call that only reads."""
    seconds: float = 0
    """How long a slow tool is waited for, unless the user has set `tool_wait`."""

    def parse(self, values: dict[str, Any]) -> A:
        """Validate a call's arguments, or raise `InvalidInput` with what is wrong."""
        try:
            return self.arguments.model_validate(values)
        except ValidationError as error:
            problems = (
                ": ".join([*map(str, e["loc"][:1]), e["msg"].removeprefix("Value error, ")])
                for e in error.errors()
            )
            raise InvalidInput(f"{self.name}: {'; '.join(problems)}") from None

    def schema(self) -> ToolSchema:
        """Return the OpenAI function schema, without the unions that some model APIs refuse."""
        model = self.arguments.model_json_schema()
        parameters = {
            "type": "object",
            "properties": {name: _plain(field) for name, field in model["properties"].items()},
            "required": model.get("required", []),
        }
        return {"name": self.name, "description": self.description, "parameters": parameters}


def _plain(field: dict[str, Any]) -> dict[str, Any]:
    merged = {**field.get("anyOf", [{}])[0], **field}
    return {key: merged[key] for key in ("type", "enum", "items", "description") if key in merged}
