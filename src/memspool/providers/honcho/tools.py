"""Honcho's five tools, with the names and parameters that Hermes gives them."""

import json
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from memspool.providers.honcho.settings import Level
from memspool.providers.tools import Arguments, Tool, Write

MOST_TOKENS = 2000
REASONING_SECONDS = 120


def _lines(value: object) -> object:
    if not isinstance(value, str):
        return value
    return json.loads(value) if value.lstrip().startswith("[") else value.splitlines()


class OfPeer(Arguments):
    peer: str = Field(
        "user", description="Whom it concerns: user (the default), ai for yourself, or a peer's id."
    )


class Card(OfPeer):
    card: Annotated[list[str] | None, BeforeValidator(_lines)] = Field(
        None, description="All the facts that the card should hold from now on, one an item."
    )

    @property
    def facts(self) -> list[str]:
        return [fact for fact in self.card or () if fact]


class Search(OfPeer):
    query: str = Field(description="Words or a question that the messages should match.")
    max_tokens: int = Field(
        800, ge=1, description=f"The length of the answer: 800 tokens, or up to {MOST_TOKENS}."
    )


class Reasoning(OfPeer):
    query: str = Field(description="The question, in full sentences.")
    reasoning_level: Level | None = Field(
        None,
        description="How hard to think. Each step is slower and dearer; minimal suits one fact.",
    )


class Conclude(OfPeer):
    conclusion: str | None = Field(None, description="To add: one self-contained fact.")
    delete_id: str | None = Field(
        None, max_length=500, description="To erase: an id that listing has shown."
    )
    list: bool = Field(False, description="True to see the stored facts, with their ids.")
    query: str | None = Field(None, description="With list: the closest facts, not the newest.")

    @model_validator(mode="after")
    def _one_action(self) -> Self:
        if sum(map(bool, (self.conclusion, self.delete_id, self.list))) != 1:
            raise ValueError("give one of conclusion, delete_id and list, and only one")
        if self.query and not self.list:
            raise ValueError("query goes only with list")
        return self


def _card_write(call: Card) -> Write | None:
    return Write(ref=f"card:{call.peer.lower()}", retracts=True) if call.facts else None


def _conclude_write(call: Conclude) -> Write | None:
    if call.delete_id:
        return Write(ref=call.delete_id, retracts=True)
    return Write(remembers=call.conclusion) if call.conclusion else None


PROFILE = Tool(
    "honcho_profile",
    "Show the card of someone's key facts, or, given a card, put that in its place. It is quick.",
    Card,
    _card_write,
)
SEARCH = Tool(
    "honcho_search",
    "Find what someone said, and what you answered, in any earlier conversation, word for word.",
    Search,
)
REASONING = Tool(
    "honcho_reasoning",
    "Have Honcho's own model answer a question about someone from all it knows of them. It takes "
    "seconds and costs money, so try honcho_search first for a plain fact.",
    Reasoning,
    seconds=REASONING_SECONDS,
)
CONTEXT = Tool(
    "honcho_context",
    "Get this session's summary and last messages, with all that Honcho has learnt about someone.",
    OfPeer,
)
CONCLUDE = Tool(
    "honcho_conclude",
    "Add a lasting fact about someone, list such facts, or erase one. A call does one of these.",
    Conclude,
    _conclude_write,
)

TOOLS = (PROFILE, SEARCH, REASONING, CONTEXT, CONCLUDE)
