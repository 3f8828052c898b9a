"""Recall by meaning. Workers hold the embedding model and the vectors, and agents ask them."""

from dataclasses import dataclass

TEXT_VERSION = 1
"""Raise it with each change of `text_to_embed`, so that journals are embedded again."""


@dataclass(frozen=True)
class Similar:
    """What is nearest to a query. Each score is a cosine, scaled so that unrelated texts get 0."""

    passages: dict[int, float]
    """By the id of a passage that the asker may see, best first."""
    memories: dict[int, float]
    """By the id of a memory in the asker's copy of the provider's."""


def text_to_embed(passage: str) -> str:
    """Return what stands for a passage: its words, without the speaker's label."""
    return passage.partition(": ")[2].strip() or passage
