"""Mem0's settings, where Hermes has them: `mem0.json` over `.env` over the environment."""

from typing import Annotated, Literal

from pydantic import Field

from memspool.config.sources import HomeFiles, Model, parse
from memspool.events import Origin
from memspool.providers.tools import AnyCase

FILE = "mem0.json"
_ANONYMOUS = "hermes-user"

# Mem0 states no limit, but it embeds what it is sent, and common embedders stop at 8,192 tokens,
# which can be as few characters.
PART_CHARS = 8000


class Mem0Settings(Model):
    mode: Annotated[str, AnyCase] = "platform"
    host: str | None = None
    platform_url: str = "https://api.mem0.ai"
    api_key: str | None = Field(None, repr=False)
    user_id: str = _ANONYMOUS
    agent_id: str = "hermes"
    rerank: bool = False

    @property
    def backend(self) -> Literal["platform", "server", "oss"]:
        if self.mode == "oss":
            return "oss"
        return "server" if self.host else "platform"

    def user_for(self, origin: Origin) -> str:
        """A configured user stands for everyone. Otherwise each gateway user has their own."""
        return self.user_id if self.user_id != _ANONYMOUS else origin.user_id or _ANONYMOUS


def load_settings(files: HomeFiles) -> Mem0Settings:
    return parse(Mem0Settings, *files.variables("MEM0_"), files.json(FILE))
