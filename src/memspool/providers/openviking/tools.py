"""OpenViking's six tools, with the names and parameters that Hermes gives them."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from memspool.providers.openviking.uris import ROOT, is_memory_file
from memspool.providers.tools import AnyCase, Arguments, Names, Tool, Write
from memspool.text.redact import REDACTED

MOST_RESULTS = 100
MOST_READ = 3
LONGEST_WAIT = 100
DIRECTORIES = {
    "preference": "preferences",
    "entity": "entities",
    "event": "events",
    "case": "cases",
    "pattern": "patterns",
}
_REMOTE = re.compile(r"git@|(?!file:)[a-z][a-z0-9+.-]+://", re.IGNORECASE)


def _uri(value: str) -> str:
    if not value.startswith(ROOT) or not value.isprintable() or len(value) > 2000:
        raise ValueError(f"should be one URI that starts with {ROOT}")
    return value


def _memory_file(value: str) -> str:
    if not is_memory_file(value):
        raise ValueError("should be the exact URI of one .md file under a memories directory")
    return value


Uri = Annotated[str, AfterValidator(_uri)]


class Search(Arguments):
    query: str = Field(description="The question or topic, in plain words.")
    mode: Annotated[Literal["auto", "fast", "deep"], AnyCase] = Field(
        "auto", description="deep is slower, and takes this conversation into account."
    )
    scope: Uri | None = Field(None, description="Look only below this URI.")
    limit: int = Field(10, ge=1, description=f"How many to return: 10, or up to {MOST_RESULTS}.")


class Read(Arguments):
    uri: str | None = Field(None, description="A URI from a search or a listing.")
    uris: Names = Field([], description=f"Up to {MOST_READ} URIs, in place of uri.")
    level: Annotated[Literal["abstract", "overview", "full"], AnyCase] = Field(
        "overview", description="From a line or two up to the whole text. Default: overview."
    )

    @model_validator(mode="before")
    @classmethod
    def _several_under_uri(cls, values: dict[str, Any]) -> dict[str, Any]:
        if isinstance(values.get("uri"), list):
            return {**values, "uri": None, "uris": values.get("uris") or values["uri"]}
        return values

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not [_uri(uri) for uri in self.wanted]:
            raise ValueError("give uri or uris")
        return self

    @property
    def wanted(self) -> list[str]:
        return list(dict.fromkeys(filter(None, map(str.strip, self.uris or [self.uri or ""]))))


class Browse(Arguments):
    action: Annotated[Literal["tree", "list", "stat"], AnyCase] = Field(
        description="list one directory, show the tree below it, or stat one entry."
    )
    path: Uri = Field(
        ROOT, description="Such as viking://resources or viking://~/memories. Default: the top."
    )


class Remember(Arguments):
    content: str = Field(description="One self-contained fact.")
    category: Annotated[Literal["preference", "entity", "event", "case", "pattern"], AnyCase] = (
        Field("preference", description="Where to file it. Default: preference.")
    )


class Forget(Arguments):
    uri: Annotated[Uri, AfterValidator(_memory_file)] = Field(
        description="The memory's URI as a search gave it, ending in .md."
    )


class AddResource(Arguments):
    url: str = Field(description="A public web or git address, or a local file or directory.")
    reason: str | None = Field(None, description="What it is wanted for.")
    to: Uri | None = Field(None, description="Its URI to be. What lies there is replaced.")
    parent: Uri | None = Field(None, description="The directory to put it in, in place of to.")
    instruction: str | None = Field(None, description="What its summaries should attend to.")
    wait: bool = Field(False, description="Answer only when it can be searched.")
    timeout: float = Field(60, ge=0, description=f"Seconds to wait: 60, or up to {LONGEST_WAIT}.")

    @model_validator(mode="after")
    def _can_be_sent(self) -> Self:
        if self.to and self.parent:
            raise ValueError("give to or parent, not both")
        if self.remote and REDACTED in self.url:
            raise ValueError("the url holds a credential; download the file and give its path")
        return self

    @property
    def remote(self) -> bool:
        return bool(_REMOTE.match(self.url))


SEARCH = Tool(
    "viking_search",
    "Find the memories and documents closest in meaning to a query, each with its URI.",
    Search,
    seconds=30,
)
READ = Tool("viking_read", "Open files or directories by URI, in brief or in full.", Read)
BROWSE = Tool("viking_browse", "See what lies under a URI, as in a file system.", Browse)
REMEMBER = Tool(
    "viking_remember",
    "Keep a fact exactly as you word it.",
    Remember,
    lambda call: Write(remembers=call.content),
)
FORGET = Tool(
    "viking_forget",
    "Erase one memory for good, when the user asks for that. It cannot erase anything else.",
    Forget,
    lambda call: Write(ref=call.uri, retracts=True),
)
ADD_RESOURCE = Tool(
    "viking_add_resource",
    "Have a page, a repository or local files read, summarised and made searchable.",
    AddResource,
    lambda call: Write(upload=None if call.remote else call.url),
    seconds=LONGEST_WAIT + 20,
)

READERS = (SEARCH.name, READ.name, BROWSE.name)
TOOLS = (SEARCH, READ, BROWSE, REMEMBER, FORGET, ADD_RESOURCE)
