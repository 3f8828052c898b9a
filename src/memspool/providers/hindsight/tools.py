"""Hindsight's three tools, with the names and parameters that Hermes gives them."""

from dataclasses import replace
from typing import Any

from pydantic import Field

from memspool.providers.tools import Arguments, Names, Tool, Write


class Retain(Arguments):
    content: str = Field(description="What to remember, worded to make sense by itself.")
    context: str | None = Field(None, description="A few words on what kind of thing it is.")
    tags: Names = Field([], description="Labels to file it under, besides the usual ones.")


class Recall(Arguments):
    query: str = Field(description="The topic or question, in plain words.")


class Reflect(Arguments):
    query: str = Field(description="The question to be thought through.")


RETAIN = Tool(
    "hindsight_retain",
    "Hand Hindsight something to remember. It draws the facts from the text.",
    Retain,
    lambda call: Write(remembers=call.content),
)
RECALL = Tool("hindsight_recall", "List the remembered facts that bear on a query.", Recall)
REFLECT = Tool(
    "hindsight_reflect",
    "Have Hindsight weigh what it remembers and write an answer. Slower than hindsight_recall.",
    Reflect,
)


def tools_within(seconds: float) -> tuple[Tool[Any], ...]:
    """Return the tools, with this timeout on the reads. A slow write is answered as queued."""
    return RETAIN, replace(RECALL, seconds=seconds), replace(REFLECT, seconds=seconds)
