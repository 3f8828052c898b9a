"""Recall by meaning. Workers hold the embedding model and the vectors, and agents ask them."""

import re
from dataclasses import dataclass

OTHER_SCRIPT = re.compile(r"[^\W\d\x00-\u024f\u1e00-\u1eff]{2,}")
"""Matches words that are not in Latin letters, which an English model cannot read."""
TEXT_VERSION = 1
"""Raise it with each change of `text_to_embed`, so that journals are embedded again."""


@dataclass(frozen=True)
class Similar:
    """What is nearest to a query. Each score is a cosine, on the default model's scale."""

    passages: dict[int, float]
    """By the id of a passage that the asker may see, best first."""
    memories: dict[int, float]
    """By the id of a memory in the asker's copy of the provider's."""


def text_to_embed(passage: str) -> str:
    """Return what stands for a passage: its words, without the speaker's label."""
    return passage.partition(": ")[2].strip() or passage
