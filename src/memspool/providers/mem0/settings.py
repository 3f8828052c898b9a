"""Mem0's settings, where Hermes has them: `mem0.json` over `.env` over the environment."""

from typing import Annotated, Literal

from pydantic import Field

from memspool.config.sources import HomeFiles, Model, parse
from memspool.providers.tools import AnyCase

FILE = "mem0.json"
OWNER = "hermes-user"
"""Hermes's name for the user of a session that names none."""

# Mem0 states no limit, but it embeds what it is sent, and common embedders stop at 8,192 tokens.
# A part in a script that takes more than a token for each character is refused, and split again.
PART_CHARS = 8000


class Mem0Settings(Model):
    mode: Annotated[str, AnyCase] = "platform"
    host: str | None = None
    platform_url: str = "https://api.mem0.ai"
    api_key: str | None = Field(None, repr=False)
    user_id: str = OWNER
    agent_id: str = "hermes"
    rerank: bool = False

    @property
    def backend(self) -> Literal["platform", "server", "oss"]:
        if self.mode == "oss":
            return "oss"
        return "server" if self.host else "platform"

    @property
    def has_one_user(self) -> bool:
        """Whether a user is configured, whose memories all sessions then share."""
        return self.user_id != OWNER


def load_settings(files: HomeFiles) -> Mem0Settings:
    return parse(Mem0Settings, *files.variables("MEM0_"), files.json(FILE))
