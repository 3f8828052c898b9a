"""Memori's six tools, with the names and parameters that its Hermes plugin gives them."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from memspool.providers.tools import AnyCase, Arguments, Tool, Write

Signal = Literal[
    "commit", "discovery", "failure", "inference", "pattern", "result", "update", "verification"
]
Source = Literal[
    "constraint",
    "decision",
    "execution",
    "fact",
    "insight",
    "instruction",
    "status",
    "strategy",
    "task",
]
_PAIRS = {
    "constraint": "discovery",
    "decision": "commit",
    "execution": "failure",
    "fact": "verification",
    "insight": "inference",
    "instruction": "discovery",
    "status": "update",
    "strategy": "pattern",
    "task": "result",
}
_PAIRS_IN_WORDS = ", ".join(f"{source}/{signal}" for source, signal in _PAIRS.items())


def _iso_date(value: str) -> str:
    try:
        datetime.fromisoformat(value)
    except ValueError:
        raise ValueError("should be a date in ISO 8601, such as 2026-05-01T00:00:00Z") from None
    return value


Date = Annotated[str, AfterValidator(_iso_date)]


class Scope(Arguments):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)

    project_id: str | None = Field(None, description="Another project, if the user names one.")
    session_id: str | None = Field(None, description="Only this session of the project.")

    def parameters(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)


class Period(Scope):
    date_start: Date | None = Field(None, description="Nothing older than this: ISO 8601, UTC.")
    date_end: Date | None = Field(None, description="Nothing newer than this: ISO 8601, UTC.")


class Recall(Period):
    query: str = Field(description="The question or topic, in plain words.")
    source: Annotated[Source | None, AnyCase] = Field(
        None, description=f"A kind of memory. Each has its signal: {_PAIRS_IN_WORDS}."
    )
    signal: Annotated[Signal | None, AnyCase] = Field(None, description="The source's signal.")

    @model_validator(mode="after")
    def _is_one_pair(self) -> Self:
        if (self.source or self.signal) and len(self._pairs()) != 1:
            raise ValueError(f"source and signal should make one of the pairs {_PAIRS_IN_WORDS}")
        return self

    def parameters(self) -> dict[str, Any]:
        """Return the query's parameters. Memori takes source and signal only as a pair."""
        return super().parameters() | (self._pairs()[0] if self.source or self.signal else {})

    def _pairs(self) -> list[dict[str, str]]:
        return [
            {"source": source, "signal": signal}
            for source, signal in _PAIRS.items()
            if self.source in (None, source) and self.signal in (None, signal)
        ]


class Compaction(Scope):
    num_messages: int | None = Field(
        None, ge=1, description="How many of the last messages to add."
    )


class SignUp(Arguments):
    email: str = Field(
        max_length=320, pattern=r"^[^@\s]+@[^@\s]+$", description="The address that the user gave."
    )


class Feedback(Arguments):
    content: str = Field(max_length=100_000, description="What went wrong, or would help.")


RECALL = Tool("memori_recall", "Find remembered facts, decisions and outcomes.", Recall)
SUMMARY = Tool("memori_recall_summary", "Read summaries of earlier sessions.", Period)
COMPACTION = Tool(
    "memori_compaction",
    "Get a brief of the work in hand, to carry on after the context was compressed.",
    Compaction,
    seconds=30,
)
QUOTA = Tool("memori_quota", "See how much of the Memori account's allowance is used.", Arguments)
SIGN_UP = Tool(
    "memori_signup",
    "Have Memori send a sign-up email. Only at the user's request.",
    SignUp,
    lambda _: Write(),
)
FEEDBACK = Tool(
    "memori_feedback", "Send a remark to the makers of Memori.", Feedback, lambda _: Write()
)

TOOLS = (RECALL, SUMMARY, COMPACTION, QUOTA, SIGN_UP, FEEDBACK)
