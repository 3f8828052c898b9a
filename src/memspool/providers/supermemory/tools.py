"""Supermemory's four tools, with the names, aliases and parameters that Hermes gives them."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, create_model, model_validator

from memspool.providers.supermemory.settings import as_tag
from memspool.providers.tools import Arguments, Tool, Write

MOST_RESULTS = 20


def _decoded(value: object) -> object:
    return json.loads(value) if isinstance(value, str) else value


class Store(Arguments):
    content: str = Field(description="One self-contained fact, preference or decision.")
    metadata: Annotated[dict[str, Any], BeforeValidator(_decoded)] = Field(
        default_factory=dict, description="Labels to keep with it, such as a `type`."
    )


class Search(Arguments):
    query: str = Field(description="The question or topic, in plain words.")
    limit: int = Field(5, description=f"How many to return: 5, or up to {MOST_RESULTS}.")


class Forget(Arguments):
    id: str | None = Field(None, max_length=255, description="An id from a search or a store.")
    query: str | None = Field(None, description="Without an id: words of the one memory to drop.")

    @model_validator(mode="after")
    def _names_one(self) -> Self:
        if not (self.id or self.query):
            raise ValueError("give an id or a query")
        return self


class Describe(Arguments):
    query: str | None = Field(None, description="A topic on which to list memories as well.")


STORE = Tool(
    "supermemory_store",
    "Keep a note in long-term memory.",
    Store,
    lambda call: Write(remembers=call.content),
)
SEARCH = Tool(
    "supermemory_search", "Find the memories and passages closest in meaning to a query.", Search
)
FORGET = Tool(
    "supermemory_forget",
    "Drop one memory or note that is wrong or unwanted.",
    Forget,
    lambda call: Write(ref=call.id, retracts=True),
)
PROFILE = Tool(
    "supermemory_profile", "Read what is known of the user: for good, and of late.", Describe
)

_ALIASES: dict[str, Tool[Any]] = {
    "supermemory-save": STORE,
    "supermemory-search": SEARCH,
    "supermemory-forget": FORGET,
    "supermemory-profile": PROFILE,
}
TOOLS: Sequence[Tool[Any]] = (
    *_ALIASES.values(),
    *(
        replace(t, name=alias, description=f"The same as {t.name}.")
        for alias, t in _ALIASES.items()
    ),
)


def is_call_of(tool: Tool[Any], name: str) -> bool:
    return name == tool.name or _ALIASES.get(name) is tool


def with_containers(allowed: Sequence[str]) -> list[Tool[Any]]:
    """Return the tools with a `container_tag` parameter. The first container is the default."""

    def among_allowed(name: str) -> str:
        if as_tag(name) not in allowed:
            raise ValueError(f"should be one of {', '.join(allowed)}")
        return as_tag(name)

    field = (
        Annotated[str, AfterValidator(among_allowed)],
        Field(allowed[0], description=f"One of {', '.join(allowed)}. The first is the default."),
    )
    models = {
        tool.arguments: create_model(tool.name, __base__=tool.arguments, container_tag=field)
        for tool in _ALIASES.values()
    }
    return [replace(tool, arguments=models[tool.arguments]) for tool in TOOLS]
