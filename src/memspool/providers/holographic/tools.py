"""Holographic's two tools, with the names and parameters that Hermes gives them."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from memspool.providers.tools import AnyCase, Arguments, Names, Tool, Write

_NEEDS = {
    "add": "content",
    "search": "query",
    "probe": "entity",
    "related": "entity",
    "reason": "entities",
    "update": "fact_id",
    "remove": "fact_id",
}

Action = Literal[
    "add", "search", "probe", "related", "reason", "contradict", "update", "remove", "list"
]
Category = Literal["user_pref", "project", "tool", "general"]
FactId = Annotated[int, Field(ge=0, lt=2**63)]
Tags = Annotated[
    str, BeforeValidator(lambda tags: ",".join(map(str, tags)) if isinstance(tags, list) else tags)
]


class FactStore(Arguments):
    """The arguments of `fact_store`."""

    action: Annotated[Action, AnyCase]
    content: str | None = Field(None, description="add, update: the fact, as one sentence.")
    query: str | None = Field(None, description="search: words to look for.")
    entity: str | None = Field(None, description="probe, related: a name.")
    entities: Names | None = Field(None, description="reason: two or more names.")
    fact_id: FactId | None = Field(
        None, description="update, remove: an id from an earlier answer."
    )
    category: Annotated[Category, AnyCase] | None = Field(
        None, description="Files a fact, or narrows a look-up."
    )
    tags: Tags | None = Field(None, description="add, update: labels, separated by commas.")
    trust_delta: float | None = Field(None, description="update: added to the trust, from 0 to 1.")
    min_trust: float | None = Field(None, description="Leaves out facts that are trusted less.")
    limit: int = Field(10, ge=1, lt=2**31, description="How many to return; 10 if not given.")

    @model_validator(mode="after")
    def _has_what_it_needs(self) -> Self:
        needed = _NEEDS.get(self.action)
        if needed and getattr(self, needed) in (None, []):
            raise ValueError(f"{self.action} needs {needed}")
        return self

    def write(self) -> Write | None:
        """Describe what the call changes, or return None if it only reads."""
        if self.action == "add":
            return Write(remembers=self.content or "")
        if self.action == "remove":
            return Write(ref=str(self.fact_id), retracts=True)
        if self.action == "update":
            return Write(self.content or "", str(self.fact_id), retracts=bool(self.content))
        return None


class FactFeedback(Arguments):
    """The arguments of `fact_feedback`."""

    action: Annotated[Literal["helpful", "unhelpful"], AnyCase]
    fact_id: FactId = Field(description="An id from fact_store.")


FACT_STORE = Tool(
    "fact_store",
    "Read and change the store of long-term facts. "
    "add saves a fact, update changes one and remove erases one. "
    "search finds facts by their words, and list gives the most trusted. "
    "probe gives the facts about one name, related adds those about its associates, "
    "and reason gives the facts that involve several names at once. "
    "contradict pairs facts that say different things about the same names, for you to judge.",
    FactStore,
    FactStore.write,
)
FACT_FEEDBACK = Tool(
    "fact_feedback",
    "Report whether a stored fact was of use. Its trust, and so its rank, follows your reports.",
    FactFeedback,
    lambda _: Write(),
)

TOOLS = (FACT_STORE, FACT_FEEDBACK)
